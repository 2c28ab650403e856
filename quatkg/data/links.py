"""A static graph of triples, and its links to a panel's items."""

import dataclasses
import difflib
import pathlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from quatkg.data import downloads
from quatkg.data.columns import read_triples
from quatkg.data.stockkg import read_stockkg
from quatkg.data.tables import Source
from quatkg.errors import QuatkgError

_MOST_CELLS = 2**28


@dataclasses.dataclass(frozen=True)
class ItemLinks:
    """The triples whose tail is an item.

    Attributes:
        entities: Labels by id, sorted.
        relations: Labels by id, sorted.
        triples: Distinct rows of entity, relation and item.
    """

    entities: list[str]
    relations: list[str]
    triples: np.ndarray


def load_triples(source: Source) -> pd.DataFrame:
    """The distinct `head`, `relation` and `tail` of a table, a StockKG folder or `stockkg`."""
    if not isinstance(source, pd.DataFrame):
        path = pathlib.Path(source).expanduser()
        if path.is_dir() or (source == "stockkg" and not path.exists()):
            source = read_stockkg(path if path.is_dir() else downloads.fetch("stockkg"))
    triples = read_triples(source).cells.drop_duplicates()
    return triples.sort_values(["head", "relation", "tail"], ignore_index=True)


def link(triples: pd.DataFrame, items: Sequence[str], rank: int) -> ItemLinks:
    """Numbers the triples that end in an item. Raises `QuatkgError` if none does."""
    tails = _ids(triples["tail"], items)
    if (tails < 0).all():
        raise _no_match(triples, items)
    heads, entities = pd.factorize(triples["head"][tails >= 0], sort=True)
    kinds, relations = pd.factorize(triples["relation"][tails >= 0], sort=True)
    if len(relations) * max(len(heads), len(items) * max(rank, 16)) > _MOST_CELLS:
        raise QuatkgError(
            f"{len(relations):,} relations are too many for {len(items):,} items and"
            f" {len(heads):,} links. Merge or remove the rare relations."
        )
    ids = np.stack([heads, kinds, tails[tails >= 0]], axis=1)
    return ItemLinks(entities.tolist(), relations.tolist(), ids)


def relink(
    triples: pd.DataFrame, items: Sequence[str], known: ItemLinks, same_entities: bool
) -> ItemLinks:
    """Other items' links, less those whose relation, or if asked whose entity, is not `known`."""
    heads = triples["head"][triples["tail"].isin(items)]
    entities = known.entities if same_entities else sorted(heads.unique())
    labels = zip((entities, known.relations, items), triples, strict=True)
    ids = np.stack([_ids(triples[role], names) for names, role in labels], axis=1)
    return ItemLinks(entities, known.relations, ids[(ids >= 0).all(1)])


def summary(triples: pd.DataFrame, items: Sequence[str]) -> dict[str, int]:
    """How well a graph and a panel meet."""
    tails = triples["tail"].drop_duplicates()
    linked = int(tails.isin(items).sum())
    return {
        "links": int(triples["tail"].isin(items).sum()),
        "items_without_links": len(items) - linked,
        "tails_not_in_table": len(tails) - linked,
    }


def _ids(column: pd.Series, labels: Sequence[str]) -> np.ndarray:
    return pd.Index(labels).get_indexer(pd.Index(column))


def _no_match(triples: pd.DataFrame, items: Sequence[str]) -> QuatkgError:
    tails = {tail.lower(): tail for tail in triples["tail"].unique()[:20_000]}
    close = (difflib.get_close_matches(item.lower(), tails, 1, 0) for item in items[:3])
    shown = list(dict.fromkeys(tails[found[0]] for found in close))
    remedy = "Spell them alike"
    if triples["head"].isin(items).any():
        remedy = "The items are among the heads, so swap the head and tail columns"
    return QuatkgError(
        f"No tail of data.graph is an item of the table. Items read {list(items[:3])}, and tails"
        f" {shown}. {remedy}."
    )
