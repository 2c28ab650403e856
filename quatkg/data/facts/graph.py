"""Temporal facts as arrays of ids, with their labels and splits."""

import dataclasses
import hashlib
import json
import logging
import os
import pathlib
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from quatkg.data.facts.columns import read_quadruples, require_filled
from quatkg.data.facts.folders import SPLITS, numbered_labels, split_files
from quatkg.data.facts.queries import HEAD, TAIL, TIME
from quatkg.data.facts.timeline import Timeline, make_timeline
from quatkg.data.reading.cells import USUAL, Dialect, Table
from quatkg.data.reading.dates import TimeError
from quatkg.data.reading.labels import Vocabulary
from quatkg.data.reading.tables import Source
from quatkg.data.sources import local
from quatkg.errors import QuatkgError

FactSource = Source | Mapping[str, Source]

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Graph:
    """A temporal knowledge graph.

    Attributes:
        entities: Labels by id.
        relations: Labels by id.
        timeline: The time steps.
        splits: For `train`, `valid` and `test`, int32 `Facts`.
        given_splits: Whether the splits are the user's own, and were not drawn.
        dialect: How the files were written, and so how queries are read.
        files: The files that it was read from.
    """

    entities: Vocabulary
    relations: Vocabulary
    timeline: Timeline
    splits: dict[str, np.ndarray]
    given_splits: bool = False
    dialect: Dialect = USUAL
    files: Sequence[pathlib.Path] = ()

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of entities, relations and time steps."""
        return len(self.entities), len(self.relations), len(self.timeline.bins)

    def facts(self, *splits: str) -> np.ndarray:
        """The facts of the named splits, or of all three."""
        return np.concatenate([self.splits[split] for split in splits or SPLITS])

    def is_split_by_time(self) -> bool:
        """Whether most of the validation or the test facts come after every training fact."""
        last = self.splits["train"][:, TIME].max()
        later = ((self.splits[split][:, TIME] > last).mean() for split in ("valid", "test"))
        return self.given_splits and max(later) > 0.5

    def fingerprint(self) -> str:
        """A hash of the labels, the time steps and each split's facts, in whatever order."""
        labels = [self.entities, self.relations, self.timeline.unit, self.timeline.bins]
        digest = hashlib.sha256(json.dumps(labels).encode())
        for split in SPLITS:
            digest.update(split.encode() + np.sort(_keys(self.splits[split], self.sizes)).tobytes())
        return digest.hexdigest()

    def summary(self) -> dict[str, int]:
        """Sizes, and the counts that bear on a score: overlap and entities that train lacks."""
        train, valid, test = (pd.Series(_keys(self.splits[s], self.sizes)) for s in SPLITS)
        trained, tested = (pd.unique(self.facts(s)[:, [HEAD, TAIL]].ravel()) for s in SPLITS[::2])
        return {
            **dict(zip(("entities", "relations", "times"), self.sizes, strict=True)),
            **{split: len(self.splits[split]) for split in SPLITS},
            "valid_facts_in_train": int(valid.isin(train).sum()),
            "test_facts_in_train": int(test.isin(train).sum()),
            "test_facts_in_valid": int(test.isin(valid).sum()),
            "test_entities_not_in_train": int(np.isin(tested, trained, invert=True).sum()),
        }


def load_facts(
    source: FactSource,
    *,
    seed: int = 0,
    columns: Sequence[str] = (),
    time_unit: str = "auto",
    date_format: str = "",
    encoding: str = "utf-8",
    delimiter: str = "",
) -> Graph:
    """Reads facts.

    Args:
        source: A folder of train, valid and test files, or a mapping of those names to files or
            DataFrames, kept as given. Or one file, DataFrame or list of rows, whose distinct facts
            are split 80/10/10.
        seed: Decides that split.
        columns: The header's words for head, relation, tail and time, if it uses others.
        time_unit: `auto`, a unit such as `day`, or a bin's width where times are plain numbers.
        date_format: A `strftime` format, for dates that are ambiguous without one.
        encoding: The name of the text files' codec.
        delimiter: What separates their cells, where they leave it unclear.
    """
    dialect, folder = Dialect(encoding, delimiter, date_format=date_format), None
    if isinstance(source, str | os.PathLike) and pathlib.Path(source).expanduser().is_dir():
        folder = pathlib.Path(source).expanduser()
        source = split_files(folder)
    if isinstance(source, Mapping) and set(source) != set(SPLITS):
        raise QuatkgError(f"The splits must be named train, valid and test, not {list(source)}.")
    sources = [source[split] for split in SPLITS] if isinstance(source, Mapping) else [source]
    tables = [require_filled(read_quadruples(part, columns, dialect)) for part in sources]

    (heads, tails), entities = _encode(tables, "head", "tail")
    (relation_ids,), relations = _encode(tables, "relation")
    if folder:
        entities, ids = numbered_labels(folder, "entity", entities, dialect)
        heads, tails = ids[heads], ids[tails]
        relations, ids = numbered_labels(folder, "relation", relations, dialect)
        relation_ids = ids[relation_ids]
    (time_ids,), times = _encode(tables, "time")
    try:
        timeline, steps = make_timeline(times, len(heads), time_unit, date_format)
    except TimeError as error:
        text = next(iter(error.problems))
        table = next(table for table in tables if (table.cells["time"] == text).any())
        raise table.error_at(table.cells["time"] == text, str(error)) from None
    for table in tables:
        _log.info("Read %s%s, with times as %s.", table.name, table.separated, timeline.form)
    facts = np.stack([heads, relation_ids, tails, steps[time_ids]], axis=1, dtype=np.int32)

    if len(tables) == 1:
        parts = _split(facts, (len(entities), len(relations), len(timeline.bins)), seed)
    else:
        parts = np.split(facts, np.cumsum([len(table.cells) for table in tables[:2]]))
    splits = dict(zip(SPLITS, parts, strict=True))
    dialect = dataclasses.replace(dialect, delimiter=tables[0].delimiter or delimiter)
    files = [path.resolve() for path in local.files_of(folder or source)]
    return Graph(
        Vocabulary(entities),
        Vocabulary(relations),
        timeline,
        splits,
        len(tables) > 1,
        dialect,
        files,
    )


def _encode(tables: Sequence[Table], *roles: str) -> tuple[list[np.ndarray], list[str]]:
    """Each role's ids in one sorted vocabulary, and that vocabulary."""
    cells = pd.concat([table.cells[role] for role in roles for table in tables], ignore_index=True)
    ids, labels = pd.factorize(cells, sort=True)
    return np.split(ids, len(roles)), labels.tolist()


def _keys(facts: np.ndarray, sizes: tuple[int, int, int]) -> np.ndarray:
    """One integer for each fact. Facts differ exactly where their keys do."""
    entities, relations, times = sizes
    if entities * relations * entities * times >= 2**63:
        raise QuatkgError(
            f"{entities:,} entities, {relations:,} relations and {times:,} time steps are too many"
            " to index: entities² × relations × steps must be under 2⁶³. Widen data.time_unit."
        )
    return np.ravel_multi_index(tuple(facts.T), (entities, relations, entities, times))


def _split(facts: np.ndarray, sizes: tuple[int, int, int], seed: int) -> list[np.ndarray]:
    distinct = facts[np.unique(_keys(facts, sizes), return_index=True)[1]]
    if len(distinct) < 3:
        raise QuatkgError(
            "At least 3 distinct facts are needed: to train, to validate and to test."
        )
    if len(distinct) < len(facts):
        _log.info(
            "%d repeats of a fact within its time step were merged.", len(facts) - len(distinct)
        )
    held_out = max(len(distinct) // 10, 1)
    shuffled = distinct[np.random.default_rng(seed).permutation(len(distinct))]
    return np.split(shuffled, [len(distinct) - 2 * held_out, len(distinct) - held_out])
