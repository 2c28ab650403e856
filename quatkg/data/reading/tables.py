"""The one reader of tables: text, Parquet, workbooks, DataFrames and lists of rows."""

import csv
import dataclasses
import logging
import os
import pathlib
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from quatkg.data.reading.cells import (
    TOO_LARGE,
    USUAL,
    Dialect,
    HeaderTest,
    Table,
    as_text,
    find_header,
    is_number,
    key_levels,
    require_width,
)
from quatkg.data.reading.delimited import read_delimited
from quatkg.errors import QuatkgError
from quatkg.system import memory
from quatkg.system.threads import thread_map

Source = str | os.PathLike[str] | pd.DataFrame | Sequence[Sequence[object]]

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_BYTES_PER_CELL = 16  # The memory that reading Parquet takes.
_TITLE_ROWS = 100
_log = logging.getLogger(__name__)


def read_table(
    source: Source, is_header: HeaderTest, dialect: Dialect = USUAL, typed: bool = False
) -> Table:
    """Reads a table as text cells.

    A file's header is its first row that passes `is_header`. Titles above it are skipped.
    With `typed`, columns that are already numbers stay so, and a named index counts as columns.
    """
    if isinstance(source, pd.DataFrame):
        return _from_frame("the DataFrame", source, typed)
    if not isinstance(source, str | os.PathLike):
        try:
            return _from_frame("the list", pd.DataFrame(source, dtype=object), typed)
        except (TypeError, ValueError) as error:
            raise QuatkgError(f"Give a path, a DataFrame or a list of rows: {error}") from error
    path = pathlib.Path(source).expanduser()
    if not path.is_file():
        raise QuatkgError(f"{path}: no such file. Check the path.")
    try:
        if path.suffix.lower() == ".parquet":
            return _from_frame(str(path), _read_parquet(path), typed)
        if path.suffix.lower() in WORKBOOKS:
            sheet, first_row = _read_workbook(path, is_header)
            return _from_frame(str(path), sheet, typed, first_row)
        return _tidy(read_delimited(path, is_header, dialect))
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise QuatkgError(f"{path} cannot be read as a table: {error}") from error


def _read_parquet(path: pathlib.Path) -> pd.DataFrame:
    shape = pyarrow.parquet.read_metadata(path)
    needed = _BYTES_PER_CELL * shape.num_rows * shape.num_columns
    memory.require(needed, f"Reading {path}", TOO_LARGE)
    table = pyarrow.parquet.read_table(path)
    # Beside a blank, pandas would make floats of whole numbers, and so round long ids.
    long = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    gaps = any(column.null_count and column.type in long for column in table.columns)
    return table.to_pandas(types_mapper=long.get if gaps else None)


def _read_workbook(path: pathlib.Path, is_header: HeaderTest) -> tuple[pd.DataFrame, int]:
    """The one sheet that holds the table, and the number of its first row of data."""
    import python_calamine

    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except python_calamine.CalamineError as error:
        raise QuatkgError(f"{path} cannot be read as a workbook: {error}") from error
    sheets = {name: sheet.mask(sheet == "") for name, sheet in sheets.items() if sheet.size}
    if not sheets:
        raise QuatkgError(f"{path} is empty. Give a file with rows in it.")
    tops = {
        name: sheet[:_TITLE_ROWS].fillna("").map(lambda cell: str(cell).strip()).to_numpy().tolist()
        for name, sheet in sheets.items()
    }
    headers = {name: find_header(top, is_header) for name, top in tops.items()}
    # A sheet as wide as one with a header may hold the rest of its rows.
    widths = {sheets[name].shape[1] for name, row in headers.items() if row is not None}
    name, *others = (name for name in sheets if not widths or sheets[name].shape[1] in widths)
    if others:
        raise QuatkgError(
            f"{path}: the sheets {', '.join([name, *others])} could each be the table. Save the"
            " rows to read as one sheet, in a workbook of its own."
        )
    if len(sheets) > 1:
        _log.info("Reading the sheet %s of %s.", name, path)
    sheet, skip = sheets[name], 0
    if (row := headers[name]) is not None:
        sheet, skip = sheet[row + 1 :].set_axis(tops[name][row], axis=1), row + 1
        sheet = sheet.loc[:, (sheet.columns != "") | sheet.notna().any().to_numpy()]
    return sheet.infer_objects().reset_index(drop=True), skip + 1


def _from_frame(name: str, frame: pd.DataFrame, typed: bool, first_row: int = 0) -> Table:
    require_width(name, frame.shape[1])
    if frame.columns.nlevels > 1:
        raise QuatkgError(
            f"{name} has a header of {frame.columns.nlevels} levels, as in {frame.columns[0]}. Give"
            " each column one name. For a column of items, use pandas' `table.stack()`."
        )
    columns = [column for _, column in frame.items()]
    if typed:
        columns = [pd.Series(frame.index.get_level_values(n)) for n in key_levels(frame)] + columns
    named = not isinstance(frame.columns, pd.RangeIndex)
    header = [str(column.name).strip() for column in columns] if named else None
    columns = [column if typed and is_number(column) else as_text(column) for column in columns]
    cells = pd.DataFrame({i: column.array for i, column in enumerate(columns)}, copy=False)
    cells.index += first_row
    table = _tidy(Table(name, header, cells))
    if typed and len(table.cells) < len(frame):
        frame = frame.iloc[table.cells.index - first_row]
    return dataclasses.replace(table, frame=frame) if typed else table


def _canonical(column: pd.Series) -> pd.Series:
    """Removes differences that nobody can see: outer spaces, no-break spaces and split accents."""
    if is_number(column):
        return column
    column = column.str.strip()
    unusual = ~np.asarray(pyarrow.compute.string_is_ascii(pa.array(column)))
    if unusual.any():
        composed = column[unusual].str.normalize("NFC")
        column[unusual] = composed.str.replace("\xa0", " ").array
    return column


def _tidy(table: Table) -> Table:
    columns = thread_map(_canonical, (column for _, column in table.cells.items()))
    cells = pd.DataFrame(dict(enumerate(columns)), copy=False)
    used = np.zeros(len(cells), bool)
    for column in columns:
        used |= np.asarray(column.notna() if is_number(column) else column != "", bool)
    if not used.any():
        raise QuatkgError(f"{table.name} has no rows. Give a table with rows in it.")
    rows = used.sum()  # Where the empty rows come last, a slice saves a copy.
    return dataclasses.replace(table, cells=cells.iloc[:rows] if used[:rows].all() else cells[used])
