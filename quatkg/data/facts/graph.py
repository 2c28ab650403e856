"""Temporal facts as arrays of ids, with their labels and splits."""

import dataclasses
import hashlib
import json
import logging
import pathlib
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from quatkg.data.facts.columns import read_quadruples, require_filled
from quatkg.data.facts.timeline import TimeError, Timeline, make_timeline
from quatkg.data.reading.tables import Source, Table
from quatkg.errors import QuatkgError

SPLITS = ("train", "valid", "test")
FactSource = Source | Mapping[str, Source]

_STEMS = {"train": ("train",), "valid": ("valid", "validation", "val", "dev"), "test": ("test",)}
_SUFFIXES = ("", "txt", "tsv", "csv", "parquet")
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Graph:
    """A temporal knowledge graph.

    Attributes:
        entities: Labels by id, sorted.
        relations: Labels by id, sorted.
        timeline: The time steps.
        splits: For `train`, `valid` and `test`, int32 rows of head, relation, tail and time step.
    """

    entities: list[str]
    relations: list[str]
    timeline: Timeline
    splits: dict[str, np.ndarray]

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of entities, relations and time steps."""
        return len(self.entities), len(self.relations), len(self.timeline.bins)

    def facts(self, *splits: str) -> np.ndarray:
        """The facts of the named splits, or of all three."""
        return np.concatenate([self.splits[split] for split in splits or SPLITS])

    def labels(self) -> dict[str, object]:
        """All but the facts, as JSON values."""
        return {
            "entities": self.entities,
            "relations": self.relations,
            "timeline": vars(self.timeline),
        }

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
        trained, tested = (pd.unique(self.splits[s][:, [0, 2]].ravel()) for s in ("train", "test"))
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
) -> Graph:
    """Reads facts.

    Args:
        source: A folder of train, valid and test files, or a mapping of those names to files or
            DataFrames, kept as given. Or one file or DataFrame, whose distinct facts are split
            80/10/10.
        seed: Decides that split.
        columns: The header's words for head, relation, tail and time, if it uses others.
        time_unit: `auto`, a unit such as `day`, or a bin's width where times are plain numbers.
        date_format: A `strftime` format, for dates that are ambiguous without one.
    """
    if not isinstance(source, pd.DataFrame | Mapping) and _folder(source).is_dir():
        source = {split: _split_file(_folder(source), split) for split in SPLITS}
    if isinstance(source, Mapping) and set(source) != set(SPLITS):
        raise QuatkgError(f"The splits must be named train, valid and test, not {list(source)}.")
    sources = [source[split] for split in SPLITS] if isinstance(source, Mapping) else [source]
    tables = [require_filled(read_quadruples(part, columns)) for part in sources]

    (heads, tails), entities = _encode(tables, "head", "tail")
    (relation_ids,), relations = _encode(tables, "relation")
    (time_ids,), times = _encode(tables, "time")
    try:
        timeline, steps = make_timeline(times, len(heads), time_unit, date_format)
    except TimeError as error:
        table = next(table for table in tables if (table.cells["time"] == error.text).any())
        raise table.error_at(table.cells["time"] == error.text, str(error)) from None
    facts = np.stack([heads, relation_ids, tails, steps[time_ids]], axis=1, dtype=np.int32)

    if len(tables) == 1:
        parts = _split(facts, (len(entities), len(relations), len(timeline.bins)), seed)
    else:
        parts = np.split(facts, np.cumsum([len(table.cells) for table in tables[:2]]))
    return Graph(entities, relations, timeline, dict(zip(SPLITS, parts, strict=True)))


def _folder(source: Source) -> pathlib.Path:
    return pathlib.Path(str(source)).expanduser()


def _split_file(folder: pathlib.Path, split: str) -> pathlib.Path:
    def fits(path: pathlib.Path) -> bool:
        stem, _, suffix = path.name.lower().removesuffix(".gz").partition(".")
        return stem in _STEMS[split] and suffix in _SUFFIXES

    found = sorted(filter(fits, folder.iterdir()))
    if len(found) != 1:
        raise QuatkgError(
            f"{folder} needs one {split} file, such as {split}.txt, and has"
            f" {', '.join(path.name for path in found) or 'none'}. To have one file of facts split"
            " for you, set data.path to that file."
        )
    return found[0]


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
