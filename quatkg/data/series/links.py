"""A static graph of triples, and its links to a panel's items."""

import dataclasses
import logging
import os
import pathlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from quatkg.data.facts.columns import read_triples
from quatkg.data.reading.cells import USUAL, Dialect
from quatkg.data.reading.labels import Vocabulary, nearest
from quatkg.data.reading.tables import Source
from quatkg.data.sources import downloads
from quatkg.data.sources.stockkg import read_stockkg
from quatkg.errors import QuatkgError

_MOST_CELLS = 2**28
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ItemLinks:
    """The triples whose tail is an item.

    Attributes:
        entities: Labels by id.
        relations: Labels by id.
        triples: Distinct rows of entity, relation and item.
    """

    entities: Vocabulary
    relations: Vocabulary
    triples: np.ndarray


def load_triples(source: Source, dialect: Dialect = USUAL) -> pd.DataFrame:
    """The distinct `head`, `relation` and `tail` of a table, a StockKG folder or `stockkg`."""
    if isinstance(source, str | os.PathLike):
        path = pathlib.Path(source).expanduser()
        if path.is_dir() or (source == "stockkg" and not path.exists()):
            source = read_stockkg(path if path.is_dir() else downloads.fetch("stockkg"))
    table = read_triples(source, dialect)
    if table.delimiter:
        _log.info("Read %s%s.", table.name, table.separated)
    triples = table.cells.drop_duplicates()
    return triples.sort_values(["head", "relation", "tail"], ignore_index=True)


def link(triples: pd.DataFrame, items: Sequence[str], rank: int) -> ItemLinks:
    """Numbers the triples that end in an item. Raises `QuatkgError` if none does."""
    if (links := extend(triples, items, rank, None)) is None:
        raise _no_match(triples, items)
    return links


def extend(
    triples: pd.DataFrame,
    items: Sequence[str],
    rank: int,
    known: ItemLinks | None,
    new_entities: bool = True,
    new_relations: bool = True,
) -> ItemLinks | None:
    """Numbers the links, if any, keeping the `known` ids. Other labels follow, or are left out."""
    triples = triples[triples["tail"].isin(items)]
    known = known or ItemLinks(Vocabulary(), Vocabulary(), np.zeros((0, 3), int))
    entities = known.entities.extended(sorted(set(triples["head"])) if new_entities else [])
    relations = known.relations.extended(sorted(set(triples["relation"])) if new_relations else [])
    if len(relations) * max(len(triples), len(items) * max(rank, 16)) > _MOST_CELLS:
        raise QuatkgError(
            f"{len(relations):,} relations are too many for {len(items):,} items and"
            f" {len(triples):,} links. Merge or remove the rare relations."
        )
    labels = zip((entities, relations, Vocabulary(items)), triples.items(), strict=True)
    ids = np.stack([names.ids(cells) for names, (_, cells) in labels], axis=1)
    ids = ids[(ids >= 0).all(1)]
    return ItemLinks(entities, relations, ids) if len(ids) else None


def summary(triples: pd.DataFrame, items: Sequence[str]) -> dict[str, int]:
    """How well a graph and a panel meet."""
    tails = triples["tail"].drop_duplicates()
    linked = int(tails.isin(items).sum())
    return {
        "links": int(triples["tail"].isin(items).sum()),
        "items_without_links": len(items) - linked,
        "tails_not_in_table": len(tails) - linked,
    }


def _no_match(triples: pd.DataFrame, items: Sequence[str]) -> QuatkgError:
    tails = triples["tail"].unique()[:20_000]
    shown = list(dict.fromkeys(nearest(item, tails)[0] for item in items[:3]))
    remedy = "Spell them alike"
    if triples["head"].isin(items).any():
        remedy = "The items are among the heads, so swap the head and tail columns"
    return QuatkgError(
        f"No tail of data.graph is an item of the table. Items read {list(items[:3])}, and tails"
        f" {shown}. {remedy}."
    )
