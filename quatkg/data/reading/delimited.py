"""Reads delimited text, as text, with a row of cells for every row of the file."""

import collections
import csv
import io
import pathlib
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from quatkg.data.reading.cells import (
    FORMULA,
    TEXT,
    TOO_LARGE,
    Dialect,
    HeaderTest,
    Table,
    find_header,
    require_width,
)
from quatkg.errors import QuatkgError
from quatkg.system import memory

_DELIMITERS = "\t;,|"
_BLOCK_BYTES = 2**22  # No row may be longer.
_SAMPLE = re.compile(r"(?s).{0,65536}[^\r\n]*")  # It ends with a whole line, however wide.
_BYTES_PER_BYTE = 4  # The memory that reading takes.


class _Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    skip: int  # The lines before the data.
    width: int
    support: tuple[bool, int, int]  # A header counts most, then rows of one width, then the width.


def read_delimited(path: pathlib.Path, is_header: HeaderTest, dialect: Dialect) -> Table:
    """The cells of a text file, which may be compressed. Rows are numbered from 1."""
    content, sample = _utf8(path, dialect.encoding)
    layout = _choose_layout(path, sample, is_header, dialect.delimiter)
    require_width(str(path), layout.width)
    tabs = layout.delimiter == "\t"
    quoted = not tabs and b'"' in content
    try:
        cells, ragged = _parse(content, layout)
    except pa.ArrowInvalid:
        if quoted:
            _require_closed_quotes(path, content, layout)
        raise
    if quoted and layout.skip + len(cells) + len(ragged) != _count_lines(content):
        _require_closed_quotes(path, content, layout)
    for row in ragged:
        if row.text.replace(layout.delimiter, "").strip():
            raise QuatkgError(
                f"{path}, row {row.number}: {row.actual_columns} cells where {layout.width} are"
                f" expected, in {row.text[:80]!r}. Correct or remove the row."
            )
    numbers = layout.skip + 1 + np.arange(len(cells) + len(ragged))
    cells.index = pd.Index(np.delete(numbers, [row.number - layout.skip - 1 for row in ragged]))
    header = layout.header and _unescape(pd.Series(layout.header, dtype=TEXT), False).tolist()
    return Table(str(path), header, cells.apply(_unescape, tabs=tabs), delimiter=layout.delimiter)


def _utf8(path: pathlib.Path, encoding: str) -> tuple[bytes, str]:
    """The text in UTF-8, ending in an empty line that an open quote would take, and its start."""
    content, most = bytearray(), memory.limit() // _BYTES_PER_BYTE
    with pa.input_stream(str(path)) as stream:
        while block := stream.read(_BLOCK_BYTES):
            content += block
            if max(len(content), path.stat().st_size) > most:
                raise QuatkgError(
                    f"{path} has over {most / 1e9:,.1f} GB of text, a quarter of the memory."
                    f" {TOO_LARGE}."
                )
    remedy = "Save it so, or train with data.encoding set to its own, such as cp1252 or utf-16."
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        row = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise QuatkgError(f"{path}, row {row}: not {encoding.upper()} text. {remedy}") from error
    del content
    sample = _SAMPLE.findall(text[:_BLOCK_BYTES])[0]
    if "\0" in sample:
        raise QuatkgError(f"{path} is not {encoding.upper()} text. {remedy}")
    text += "\n\n"
    return text.encode(), sample


def _choose_layout(path: pathlib.Path, sample: str, is_header: HeaderTest, given: str) -> _Layout:
    if not sample.strip():
        raise QuatkgError(f"{path} is empty. Give a file with rows in it.")
    given = "\t" if given == "tab" else given
    layouts = [_layout(sample, mark, is_header) for mark in dict.fromkeys(given + _DELIMITERS)]
    best = max(layout.support for layout in layouts)
    first, *rivals = (layout for layout in layouts if layout.support == best)
    # Labels hold commas, semicolons and bars, but no tabs.
    if rivals and first.delimiter not in (given, "\t"):
        raise QuatkgError(
            f"{path}: its columns could be separated by {first.delimiter!r} or by"
            f" {rivals[0].delimiter!r}. Set data.delimiter, or add a header."
        )
    return first


def _layout(sample: str, delimiter: str, is_header: HeaderTest) -> _Layout:
    # Under the wrong delimiter a wide row is one cell, too long for `csv`.
    lines = (line if delimiter in line else line[:1000] for line in io.StringIO(sample, newline=""))
    reader = csv.reader(lines, delimiter=delimiter, quotechar=None if delimiter == "\t" else '"')
    found = [([cell.strip().strip('"') for cell in row], reader.line_num) for row in reader]
    if (number := find_header((row for row, _ in found), is_header)) is not None:
        header, skip = found[number]
        return _Layout(delimiter, header, skip, len(header), (True, 0, len(header)))
    widths = collections.Counter(len(row) for row, _ in found if any(row) and len(row) > 1)
    rows, width = max(((rows, width) for width, rows in widths.items()), default=(0, 1))
    return _Layout(delimiter, None, 0, width, (False, rows, width))


def _parse(content: bytes, layout: _Layout) -> tuple[pd.DataFrame, list[pyarrow.csv.InvalidRow]]:
    """The rows of the layout's width, and the others."""
    ragged: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    ids = [str(i) for i in range(layout.width)]
    parsed = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(
            column_names=ids, skip_rows=layout.skip, use_threads=False, block_size=_BLOCK_BYTES
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char=layout.delimiter != "\t" and '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(ids, pa.string())),
    )
    cells = parsed.to_pandas(types_mapper=lambda _: TEXT)
    return cells.set_axis(range(layout.width), axis=1), ragged


def _count_lines(content: bytes) -> int:
    lone_returns = content.count(b"\r") - content.count(b"\r\n") if b"\r" in content else 0
    return content.count(b"\n") + lone_returns


def _require_closed_quotes(path: pathlib.Path, content: bytes, layout: _Layout) -> None:
    """Raises `QuatkgError` unless each quote that spans lines is a cell with line breaks in it."""
    lines = io.StringIO(content.decode(), newline="").readlines()
    reader, end = csv.reader(lines, delimiter=layout.delimiter, strict=True), 0
    while (start := end) < len(lines):
        try:
            closed = next(reader) is not None
        except csv.Error:
            closed = False
        end = reader.line_num
        filled = [line for line in lines[start:end] if line.strip()]
        # Two stray quotes make valid CSV, but then every line between them is a whole row.
        rows = sum(line.count(layout.delimiter) >= layout.width - 1 for line in filled)
        if end > start + 1 and (not closed or rows == len(filled) > 1):
            raise QuatkgError(
                f"{path}, row {start + 1}: a quote opens in {filled[0].strip()[:80]!r} and is not"
                " closed in that row, so it would take in the rows after it. Close or remove it."
            )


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
