"""The one reader of tables. A file's cells are read as text, so no label is guessed at."""

import collections
import csv
import dataclasses
import io
import os
import pathlib
import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet

from quatkg import memory
from quatkg.errors import QuatkgError

Source = str | os.PathLike[str] | pd.DataFrame
HeaderTest = Callable[[Sequence[str]], bool]

TEXT = pd.StringDtype("pyarrow")
FORMULA = r"'*[=+\-@\t\r]"

_DELIMITERS = "\t;,"
_MOST_COLUMNS = 10_000
_BLOCK_BYTES = 2**22  # No row may be longer.
_SAMPLE = re.compile(r"(?s)\A.{0,65536}[^\r\n]*")  # It ends with a whole line, however wide.
_BYTES_PER_BYTE, _BYTES_PER_CELL = 4, 16  # What reading takes, of text and of Parquet.
_TOO_LARGE = "Remove rows or columns, or use a larger machine"


@dataclasses.dataclass(frozen=True)
class Table:
    """Text cells without surrounding spaces or empty rows.

    Attributes:
        name: What messages call the table.
        header: The column names, or None if the file has none.
        cells: Columns by position. The index holds each row's number, for messages.
        numbered: Whether messages give that number.
        delimiter: A text file's.
        frame: The DataFrame or Parquet table as it came, if read with `typed`.
    """

    name: str
    header: list[str] | None
    cells: pd.DataFrame
    numbered: bool = True
    delimiter: str | None = None
    frame: pd.DataFrame | None = None

    def error_at(self, rows: np.ndarray | pd.Series, message: str) -> QuatkgError:
        """An error that names the first row at which the mask `rows` is true."""
        row = f", row {self.cells.index[int(np.argmax(rows))]}" if self.numbered else ""
        return QuatkgError(f"{self.name}{row}: {message}")


def read_table(source: Source, is_header: HeaderTest, typed: bool = False) -> Table:
    """Reads a DataFrame, a Parquet file, or delimited UTF-8 text that may be compressed.

    A text file's header is its first row that passes `is_header`. Titles above it are skipped.
    With `typed`, columns that are already numbers stay so, and a named index counts as columns.
    """
    if isinstance(source, pd.DataFrame):
        return _from_frame("the DataFrame", source, typed)
    path = pathlib.Path(source).expanduser()
    if not path.is_file():
        raise QuatkgError(f"{path}: no such file. Check the path.")
    try:
        if path.suffix.lower() == ".parquet":
            shape = pyarrow.parquet.read_metadata(path)
            needed = _BYTES_PER_CELL * shape.num_rows * shape.num_columns
            memory.require(needed, f"Reading {path}", _TOO_LARGE)
            return _from_frame(str(path), pd.read_parquet(path), typed)
        return _from_text(path, is_header)
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise QuatkgError(f"{path} cannot be read as a table: {error}") from error


def is_number(column: pd.Series) -> bool:
    """Whether a column's type is one of real numbers."""
    return column.dtype.kind in "iuf"


def as_text(column: pd.Series) -> pd.Series:
    """A column as text, with "" for a blank."""
    # convert_dtypes turns the 7.0 of an integer column with blanks back into 7.
    return column.convert_dtypes().astype(TEXT).fillna("")


def key_levels(frame: pd.DataFrame) -> list[int]:
    """The levels of a table's index that stand for columns: those with names of their own."""
    return [n for n, name in enumerate(frame.index.names) if name and name not in frame.columns]


def _require_width(name: str, width: int) -> None:
    if width > _MOST_COLUMNS:
        raise QuatkgError(
            f"{name} has {width:,} columns, and the most is {_MOST_COLUMNS:,}. Give a row for each"
            " item and time, or remove columns."
        )


def _from_frame(name: str, frame: pd.DataFrame, typed: bool) -> Table:
    _require_width(name, frame.shape[1])
    columns = [column for _, column in frame.items()]
    if typed:
        columns = [pd.Series(frame.index.get_level_values(n)) for n in key_levels(frame)] + columns
    named = not isinstance(frame.columns, pd.RangeIndex)
    header = [str(column.name).strip() for column in columns] if named else None
    columns = [column if typed and is_number(column) else as_text(column) for column in columns]
    cells = pd.DataFrame({i: column.array for i, column in enumerate(columns)}, copy=False)
    return Table(name, header, _tidy(name, cells), frame=frame if typed else None)


def _from_text(path: pathlib.Path, is_header: HeaderTest) -> Table:
    content, most = bytearray(), memory.limit() // _BYTES_PER_BYTE
    with pa.input_stream(str(path)) as stream:
        while block := stream.read(_BLOCK_BYTES):
            content += block
            if max(len(content), path.stat().st_size) > most:
                raise QuatkgError(
                    f"{path} has over {most / 1e9:,.1f} GB of text, a quarter of the memory."
                    f" {_TOO_LARGE}."
                )
    try:
        sample = _SAMPLE.findall(content.decode("utf-8-sig")[:_BLOCK_BYTES])[0]
    except UnicodeDecodeError as error:
        row = content.count(b"\n", 0, error.start) + 1
        raise QuatkgError(f"{path}, row {row}: not UTF-8 text. Save it as UTF-8 CSV.") from error
    delimiter, header, skip, width = _layout(path, sample, is_header)
    _require_width(str(path), width)

    ragged: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    ids = [str(i) for i in range(width)]
    parsed = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(
            column_names=ids, skip_rows=skip, use_threads=False, block_size=_BLOCK_BYTES
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char=delimiter != "\t" and '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(ids, pa.string())),
    )
    for row in ragged:
        if row.text.replace(delimiter, "").strip():
            raise QuatkgError(
                f"{path}, row {row.number}: {row.actual_columns} cells where {width} are expected,"
                f" in {row.text[:80]!r}. Correct or remove the row."
            )
    cells = parsed.to_pandas(types_mapper=lambda _: TEXT).set_axis(range(width), axis=1)
    numbers = skip + 1 + np.arange(len(cells) + len(ragged))
    cells.index = np.delete(numbers, [row.number - skip - 1 for row in ragged])
    cells = _tidy(str(path), cells.apply(_unescape, tabs=delimiter == "\t"))
    names = header and _unescape(pd.Series(header, dtype=TEXT), tabs=False).tolist()
    return Table(str(path), names, cells, delimiter=delimiter)


def _layout(
    path: pathlib.Path, sample: str, is_header: HeaderTest
) -> tuple[str, list[str] | None, int, int]:
    """The delimiter, the header, the number of lines before the data, and the width."""
    headerless = []
    for delimiter in _DELIMITERS:
        lines, quote = io.StringIO(sample, newline=""), None if delimiter == "\t" else '"'
        # Under the wrong delimiter a wide row is one cell, too long for `csv`.
        short = (line if delimiter in line else line[:1000] for line in lines)
        reader = csv.reader(short, delimiter=delimiter, quotechar=quote)
        filled: list[int] = []
        widths: collections.Counter[int] = collections.Counter()
        for row in reader:
            row = [cell.strip().strip('"') for cell in row]
            # A row as full as the header is data, never a title to skip.
            if is_header(row) and max(filled, default=0) < sum(map(bool, row)):
                return delimiter, row, reader.line_num, len(row)
            if any(row):
                filled.append(sum(map(bool, row)))
                widths[len(row)] += 1
        if not widths:
            raise QuatkgError(f"{path} is empty. Give a file with rows in it.")
        votes, width = max(((n, w) for w, n in widths.items() if w > 1), default=(0, 1))
        headerless.append((votes, width, delimiter))
    _, width, delimiter = max(headerless, key=lambda layout: layout[:2])
    return delimiter, None, 0, width


def _unescape(column: pd.Series, tabs: bool) -> pd.Series:
    """Undoes the formula guard, and the quoting that spreadsheets put in tab-separated files.

    Published tab-separated files hold bare quotes, so there only a wholly quoted cell is unquoted.
    """
    column = column.str.strip()
    if tabs and column.str.startswith('"').any():
        quoted = column.str.fullmatch('"([^"]|"")*"')
        column = column.mask(quoted, column.str[1:-1].str.replace('""', '"'))
    if column.str.startswith("'").any():
        column = column.mask(column.str.match("'" + FORMULA), column.str[1:])
    return column


def _canonical(column: pd.Series) -> pd.Series:
    """Removes differences that nobody can see: outer spaces, no-break spaces and split accents."""
    column = column.str.strip()
    unusual = ~np.asarray(pyarrow.compute.string_is_ascii(pa.array(column)))
    if unusual.any():
        column[unusual] = column[unusual].str.normalize("NFC").str.replace("\xa0", " ").array
    return column


def _tidy(name: str, cells: pd.DataFrame) -> pd.DataFrame:
    used = np.zeros(len(cells), bool)
    for position, column in cells.items():
        if not is_number(column):
            cells[position] = column = _canonical(column)
        if not used.all():
            used |= np.asarray(column.notna() if is_number(column) else column != "")
    if not used.any():
        raise QuatkgError(f"{name} has no rows. Give a table with rows in it.")
    return cells if used.all() else cells[used]
