"""The one writer of tables."""

import gzip
import pathlib
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quatkg import files
from quatkg.data.reading.tables import FORMULA, TEXT, is_number, key_levels
from quatkg.threads import thread_map

_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_CHUNK_CELLS = 2**21


def write_table(frame: pd.DataFrame, path: pathlib.Path) -> None:
    """Writes Parquet, gzipped CSV or CSV, as the name's ending says, all or nothing."""
    with files.replacing(path) as file:
        if path.suffix.lower() == ".parquet":
            # Arrow holds one type in a column, and only text as its name.
            mixed = {name: TEXT for name, kind in frame.dtypes.items() if kind == "object"}
            frame = frame.astype(mixed).rename(columns=str)
            frame.to_parquet(file, compression=None, use_dictionary=False, write_statistics=False)
        elif path.suffix.lower() == ".gz":
            with gzip.open(file, "wb", compresslevel=1) as packed:
                packed.writelines(csv_chunks(frame))
        else:
            file.writelines(csv_chunks(frame))


def csv_chunks(frame: pd.DataFrame) -> Iterator[bytes]:
    """UTF-8 CSV in which text that a spreadsheet would run as a formula has a leading `'`."""
    frame = frame.reset_index(key_levels(frame))
    yield ",".join(_cells(pd.Series(frame.columns, dtype=object)).to_pylist()).encode() + b"\n"
    rows = max(_CHUNK_CELLS // frame.shape[1], 1)
    for start in range(0, len(frame), rows):
        columns = thread_map(_cells, (column for _, column in frame[start : start + rows].items()))
        lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        yield text[0].as_buffer().to_pybytes() + b"\n"


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind == "f" and (column.abs() >= 1e10).any():
        # Arrow would write 12345678901 with an exponent.
        whole = column.where((column % 1 == 0) & (column.abs() < 2**63)).astype("Int64")
        return pc.coalesce(_cells(whole), _text(column))
    if is_number(column):
        return _text(column)
    text = column.astype(TEXT).fillna("")
    text = text.mask(text.str.match(FORMULA) & ~text.str.fullmatch(_NUMBER), "'" + text)
    return _text(text.mask(text.str.contains('[,"\r\n]'), '"' + text.str.replace('"', '""') + '"'))


def _text(column: pd.Series) -> pa.Array:
    return pa.chunked_array(pa.array(column)).combine_chunks().cast(pa.string())
