"""The one writer of tables."""

import gzip
import pathlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quatkg.data.reading.cells import FORMULA, TEXT, as_text, is_number, key_levels
from quatkg.data.reading.times import NUMBER
from quatkg.errors import QuatkgError
from quatkg.system import files
from quatkg.system.threads import thread_map

_CHUNK_CELLS = 2**21
_SHEET_ROWS, _CELL_CHARACTERS, _CELL_DIGITS = 2**20 - 1, 2**15 - 1, 15  # Excel's limits.
_OTHER_FORMATS = "xls xlsm xlsb ods json jsonl zip bz2 xz zst lz4 feather arrow pq pkl npz h5"


def require_format(path: pathlib.Path) -> None:
    """Raises `QuatkgError` if the name promises a format that `write_table` does not write."""
    name = path.name.lower()
    ending = name.removesuffix(".gz").rpartition(".")[2] if "." in name else ""
    if ending in _OTHER_FORMATS.split() or name.endswith((".xlsx.gz", ".parquet.gz")):
        raise QuatkgError(
            f"Cannot write {path}. End its name in .csv, .tsv, .csv.gz, .xlsx or .parquet."
        )


def write_table(frame: pd.DataFrame, path: pathlib.Path) -> None:
    """Writes Parquet, a workbook, or text that may be gzipped, as named, all or nothing."""
    require_format(path)
    name = path.name.lower()
    delimiter = "\t" if name.removesuffix(".gz").endswith((".tsv", ".tab")) else ","
    with files.replacing(path) as file:
        if name.endswith(".parquet"):
            # Arrow holds one type in a column, and only text as its name.
            mixed = {name: TEXT for name, kind in frame.dtypes.items() if kind == "object"}
            frame = frame.astype(mixed).rename(columns=str)
            frame.to_parquet(file, compression=None, use_dictionary=False, write_statistics=False)
        elif name.endswith(".xlsx"):
            _write_workbook(frame, file)
        elif name.endswith(".gz"):
            with gzip.open(file, "wb", compresslevel=1) as packed:
                packed.writelines(csv_chunks(frame, delimiter))
        else:
            file.writelines(csv_chunks(frame, delimiter))


def csv_chunks(frame: pd.DataFrame, delimiter: str = ",") -> Iterator[bytes]:
    """UTF-8 CSV in which text that a spreadsheet would run as a formula has a leading `'`."""
    frame = frame.reset_index(key_levels(frame))
    yield (
        delimiter.join(_cells(pd.Series(frame.columns, dtype=object)).to_pylist()).encode() + b"\n"
    )
    rows = max(_CHUNK_CELLS // frame.shape[1], 1)
    for start in range(0, len(frame), rows):
        columns = thread_map(_cells, (column for _, column in frame[start : start + rows].items()))
        lines = pc.binary_join_element_wise(*columns, delimiter, null_handling="replace")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        yield text[0].as_buffer().to_pybytes() + b"\n"


def _write_workbook(frame: pd.DataFrame, file: BinaryIO) -> None:
    if len(frame) > _SHEET_ROWS:
        raise QuatkgError(
            f"A sheet holds {_SHEET_ROWS:,} rows, and there are {len(frame):,}. Write CSV instead."
        )
    frame = frame.reset_index(key_levels(frame))
    for name, column in frame.items():
        long = column.dtype.kind in "iu" and (column.abs() >= 10**_CELL_DIGITS).any()
        if long or isinstance(column.dtype, pd.DatetimeTZDtype) or column.dtype.kind == "m":
            frame[name] = as_text(column)

    def as_typed(sheet: Any, row: int, column: int, text: str, *style: Any) -> int | None:
        if len(text) > _CELL_CHARACTERS:
            raise QuatkgError(f"Row {row + 1} has more text than a cell holds. Write CSV instead.")
        return sheet.write_string(row, column, text, *style) if text else None

    with pd.ExcelWriter(file, engine="xlsxwriter") as writer:
        # Otherwise some text would become a formula or a link.
        book: Any = writer.book
        book.add_worksheet("Sheet1").add_write_handler(str, as_typed)
        frame.to_excel(writer, index=False)


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind == "f" and (column.abs() >= 1e10).any():
        # Arrow would write 12345678901 with an exponent.
        whole = column.where((column % 1 == 0) & (column.abs() < 2**63)).astype("Int64")
        return pc.coalesce(_cells(whole), _text(column))
    if is_number(column):
        return _text(column)
    text = column.astype(TEXT).fillna("")
    text = text.mask(text.str.match(FORMULA) & ~text.str.fullmatch(NUMBER), "'" + text)
    return _text(
        text.mask(text.str.contains('[,"\t\r\n]'), '"' + text.str.replace('"', '""') + '"')
    )


def _text(column: pd.Series) -> pa.Array:
    return pa.chunked_array(pa.array(column)).combine_chunks().cast(pa.string())
