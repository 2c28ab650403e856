"""The one reader and writer of tables. Every cell is read as text, so no label is guessed at."""

import collections
import csv
import dataclasses
import io
import os
import pathlib
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from quatkg.errors import QuatkgError

Source = str | os.PathLike[str] | pd.DataFrame
HeaderTest = Callable[[Sequence[str]], bool]

_TEXT = pd.StringDtype("pyarrow")
_DELIMITERS = "\t;,"
_SAMPLE_BYTES = 2**16
_FORMULA = r"'*[=+\-@\t\r]"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


@dataclasses.dataclass(frozen=True)
class Table:
    """Text cells without surrounding spaces or empty rows.

    Attributes:
        name: What messages call the table.
        header: The column names, or None if the file has none.
        cells: Columns by position. The index holds each row's number, for messages.
        numbered: Whether messages give that number.
    """

    name: str
    header: list[str] | None
    cells: pd.DataFrame
    numbered: bool = True

    def error_at(self, rows: np.ndarray | pd.Series, message: str) -> QuatkgError:
        """An error that names the first row at which the mask `rows` is true."""
        row = f", row {self.cells.index[int(np.argmax(rows))]}" if self.numbered else ""
        return QuatkgError(f"{self.name}{row}: {message}")


def read_table(source: Source, is_header: HeaderTest) -> Table:
    """Reads a DataFrame, a Parquet file, or delimited UTF-8 text that may be compressed.

    A text file's header is its first row that passes `is_header`. Titles above it are skipped.
    """
    if isinstance(source, pd.DataFrame):
        return _from_frame("the DataFrame", source)
    path = pathlib.Path(source).expanduser()
    if not path.is_file():
        raise QuatkgError(f"{path}: no such file. Check the path.")
    try:
        if path.suffix.lower() == ".parquet":
            return _from_frame(str(path), pd.read_parquet(path))
        return _from_text(path, is_header)
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise QuatkgError(f"{path} cannot be read as a table: {error}") from error


def to_csv(frame: pd.DataFrame) -> str:
    """CSV in which text that a spreadsheet would run as a formula has a leading `'`."""
    frame = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        text = frame[name].astype(_TEXT)
        risky = text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER)
        frame[name] = text.mask(risky, "'" + text)
    return frame.to_csv(index=False, lineterminator="\n")


def _from_frame(name: str, frame: pd.DataFrame) -> Table:
    # convert_dtypes turns the 7.0 of an integer column with blanks back into 7.
    columns = [column.convert_dtypes().astype(_TEXT).fillna("") for _, column in frame.items()]
    cells = pd.DataFrame({i: column.array for i, column in enumerate(columns)})
    named = not isinstance(frame.columns, pd.RangeIndex)
    return _tidy(name, [str(column).strip() for column in frame.columns] if named else None, cells)


def _from_text(path: pathlib.Path, is_header: HeaderTest) -> Table:
    with pa.input_stream(str(path)) as stream:
        content = stream.read()
    try:
        sample = content.decode("utf-8-sig")[:_SAMPLE_BYTES]
    except UnicodeDecodeError as error:
        row = content.count(b"\n", 0, error.start) + 1
        raise QuatkgError(f"{path}, row {row}: not UTF-8 text. Save it as UTF-8 CSV.") from error
    delimiter, header, skip, width = _layout(path, sample, is_header)

    ragged: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    names = [str(i) for i in range(width)]
    parsed = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=skip, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char=delimiter != "\t" and '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    for row in ragged:
        if row.text.replace(delimiter, "").strip():
            raise QuatkgError(
                f"{path}, row {row.number}: {row.actual_columns} cells where {width} are expected,"
                f" in {row.text[:80]!r}. Correct or remove the row."
            )
    cells = parsed.to_pandas(types_mapper=lambda _: _TEXT).set_axis(range(width), axis=1)
    numbers = skip + 1 + np.arange(len(cells) + len(ragged))
    cells.index = np.delete(numbers, [row.number - skip - 1 for row in ragged])
    return _tidy(str(path), header, cells.apply(_unescape, tabs=delimiter == "\t"))


def _layout(
    path: pathlib.Path, sample: str, is_header: HeaderTest
) -> tuple[str, list[str] | None, int, int]:
    """The delimiter, the header, the number of lines before the data, and the width."""
    headerless = []
    for delimiter in _DELIMITERS:
        lines, quote = io.StringIO(sample, newline=""), None if delimiter == "\t" else '"'
        reader = csv.reader(lines, delimiter=delimiter, quotechar=quote)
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
    """Undoes `to_csv`'s guard, and the quoting that spreadsheets put in tab-separated files.

    Published tab-separated files hold bare quotes, so there only a wholly quoted cell is unquoted.
    """
    column = column.str.strip()
    if tabs and column.str.startswith('"').any():
        quoted = column.str.fullmatch('"([^"]|"")*"')
        column = column.mask(quoted, column.str[1:-1].str.replace('""', '"'))
    if column.str.startswith("'").any():
        column = column.mask(column.str.match("'" + _FORMULA), column.str[1:])
    return column


def _canonical(column: pd.Series) -> pd.Series:
    """Removes differences that nobody can see: outer spaces, no-break spaces and split accents."""
    column = column.str.strip()
    unusual = ~np.asarray(pyarrow.compute.string_is_ascii(pa.array(column)))
    if unusual.any():
        column[unusual] = column[unusual].str.normalize("NFC").str.replace("\xa0", " ").array
    return column


def _tidy(name: str, header: list[str] | None, cells: pd.DataFrame) -> Table:
    cells = cells.apply(_canonical)
    cells = cells[(cells != "").any(axis=1)]
    if cells.empty:
        raise QuatkgError(f"{name} has no rows. Give a table with rows in it.")
    return Table(name, header, cells)
