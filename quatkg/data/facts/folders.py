"""A folder of splits as benchmarks publish it, whose facts may be ids with names beside them."""

import pathlib

import numpy as np
import pandas as pd

from quatkg.data.reading.cells import Dialect
from quatkg.data.reading.tables import read_table
from quatkg.errors import QuatkgError

SPLITS = ("train", "valid", "test")

_STEMS = {"train": ("train",), "valid": ("valid", "validation", "val", "dev"), "test": ("test",)}
_SUFFIXES = ("", "txt", "tsv", "csv", "parquet", "xlsx")
_ID = r"(0|[1-9]\d*)"


def split_files(folder: pathlib.Path) -> dict[str, pathlib.Path]:
    """The one file of each split."""
    found: dict[str, list[pathlib.Path]] = {split: [] for split in SPLITS}
    for path in sorted(folder.iterdir()):
        stem, _, suffix = path.name.lower().removesuffix(".gz").partition(".")
        for split in SPLITS:
            found[split] += [path] if stem in _STEMS[split] and suffix in _SUFFIXES else []
    for split in SPLITS:
        if len(found[split]) != 1:
            raise QuatkgError(
                f"{folder} needs one {split} file, such as {split}.txt, and has"
                f" {', '.join(path.name for path in found[split]) or 'none'}. To have one file of"
                " facts split for you, set data.path to that file."
            )
    return {split: paths[0] for split, paths in found.items()}


def numbered_labels(
    folder: pathlib.Path, kind: str, used: list[str], dialect: Dialect
) -> tuple[list[str], np.ndarray]:
    """Every `entity` or `relation` that the folder lists, sorted, and the place of each one used.

    Where the facts hold names, or the folder lists nothing, the labels are those used.
    """
    listing, counts = folder / f"{kind}2id.txt", folder / "stat.txt"
    numbered = pd.Series(used).str.fullmatch(_ID).all()
    if numbered and listing.is_file():
        names = _names(listing, dialect)
    elif numbered and counts.is_file():
        listing, ids = counts, pd.RangeIndex(_count(counts, kind)).astype(str)
        names = pd.Series(ids, ids)
    else:
        return used, np.arange(len(used))
    if len(missing := pd.Index(used).difference(names.index)):
        raise QuatkgError(
            f"The facts in {folder} use the {kind} {missing[0]}, which {listing.name} lacks."
        )
    names = names.sort_values()
    return names.tolist(), names.index.get_indexer(pd.Index(used))


def _names(path: pathlib.Path, dialect: Dialect) -> pd.Series:
    """Names by id. Any further columns, such as an entity's dates, are not read."""
    cells = read_table(
        path, lambda row: "id" in row[:2] and not any(map(str.isdigit, row)), dialect
    ).cells
    holds_ids = [p for p in range(cells.shape[1])[1::-1] if cells[p].str.fullmatch(_ID).all()]
    if cells.shape[1] < 2 or not holds_ids or not cells[holds_ids[0]].is_unique:
        raise QuatkgError(f"{path} must give a name and its own id in each row.")
    ids, names = cells[holds_ids[0]], cells[1 - holds_ids[0]]
    unclear = names.duplicated(keep=False) | (names == "")
    return names.mask(unclear, (names + " #" + ids).str.strip()).set_axis(pd.Index(ids))


def _count(path: pathlib.Path, kind: str) -> int:
    counts = path.read_bytes().split()[:2]
    if len(counts) < 2 or not all(count.isdigit() and len(count) < 9 for count in counts):
        raise QuatkgError(f"{path} must start with the numbers of entities and of relations.")
    return int(counts[kind == "relation"])
