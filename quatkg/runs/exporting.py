"""Writes labelled tables of numbers for pandas and for NumPy."""

import pathlib
from collections.abc import Mapping

import numpy as np
import pandas as pd

from quatkg.data.reading.writing import write_table
from quatkg.errors import QuatkgError
from quatkg.system import files

_LIST = "export.json"
_ARRAYS = "arrays.npz"


def export(tables: Mapping[str, pd.DataFrame], folder: pathlib.Path) -> None:
    """Writes a Parquet file for each table, and all as arrays. Only an export is overwritten."""
    names = [f"{name}.parquet" for name in tables] + [_ARRAYS]
    earlier = listed(folder)
    for name in {*names, _LIST}.difference(earlier):
        if (folder / name).exists():
            raise QuatkgError(f"An export would overwrite {folder / name}. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise QuatkgError(f"Cannot export to {folder}: {error.strerror}.") from error
    for name in earlier.difference(names, [_LIST]):
        (folder / name).unlink(missing_ok=True)
    files.write_json(folder / _LIST, {"quatkg": names})

    arrays = {}
    for name, table in tables.items():
        write_table(table, folder / f"{name}.parquet")
        arrays[name] = table.to_numpy()
        for level, labels in table.index.to_frame().items():
            values = labels.to_numpy()
            arrays[f"{name}.{level}"] = values.astype(str) if values.dtype == object else values
    with files.replacing(folder / _ARRAYS) as file:
        np.savez(file, allow_pickle=False, **arrays)


def listed(folder: pathlib.Path) -> set[str]:
    """The files of an earlier export in this folder."""
    listing = files.read_json(folder / _LIST) if (folder / _LIST).is_file() else None
    if not isinstance(listing, dict) or "quatkg" not in listing:
        return set()
    return {_LIST} | {path.name for path in folder.iterdir() if path.name in listing["quatkg"]}
