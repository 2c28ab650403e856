"""A table as it was read, and the settings that say how to read one."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quatkg.errors import QuatkgError

HeaderTest = Callable[[Sequence[str]], bool]

TEXT = pd.StringDtype("pyarrow")
FORMULA = r"'*[=+\-@\t\r]"
TOO_LARGE = "Remove rows or columns, or use a larger machine"

_MOST_COLUMNS = 10_000


@dataclasses.dataclass(frozen=True)
class Dialect:
    """The `data.*` fields that say how files are written. "" leaves a choice to the file."""

    encoding: str = "utf-8"
    delimiter: str = ""
    decimal: str = ""
    date_format: str = ""


USUAL = Dialect()


@dataclasses.dataclass(frozen=True)
class Table:
    """Text cells without surrounding spaces or empty rows.

    Attributes:
        name: What messages call the table.
        header: The column names, or None if the file has none.
        cells: Columns by position. The index holds each row's number, for messages.
        numbered: Whether messages give that number.
        delimiter: A text file's.
        frame: The DataFrame, Parquet table or sheet as it came, if read with `typed`.
    """

    name: str
    header: list[str] | None
    cells: pd.DataFrame
    numbered: bool = True
    delimiter: str = ""
    frame: pd.DataFrame | None = None

    @property
    def separated(self) -> str:
        """For the log: the delimiter that was chosen, if there was one to choose."""
        return self.delimiter and f", separated by {self.delimiter!r}"

    def error_at(self, rows: np.ndarray | pd.Series, message: str) -> QuatkgError:
        """An error that names the first row at which the mask `rows` is true."""
        row = f", row {self.cells.index[int(np.argmax(rows))]}" if self.numbered else ""
        return QuatkgError(f"{self.name}{row}: {message}")


def find_header(rows: Iterable[Sequence[str]], is_header: HeaderTest) -> int | None:
    """The first row that passes `is_header`, if those above it can only be titles."""
    fullest = 0
    for number, row in enumerate(rows):
        filled = sum(map(bool, row))
        if filled > fullest and is_header(row):
            return number
        fullest = max(fullest, filled)
    return None


def require_width(name: str, width: int) -> None:
    """Raises `QuatkgError` for a table with too many columns."""
    if width > _MOST_COLUMNS:
        raise QuatkgError(
            f"{name} has {width:,} columns, and the most is {_MOST_COLUMNS:,}. Give a row for each"
            " item and time, or remove columns."
        )


def is_number(column: pd.Series) -> bool:
    """Whether a column's type is one of real numbers."""
    return column.dtype.kind in "iuf"


def as_text(column: pd.Series) -> pd.Series:
    """A column as text, with "" for a blank."""
    # convert_dtypes turns the 7.0 of an integer column with blanks back into 7.
    floats = pd.api.types.infer_dtype(column) == "floating"
    return (column.convert_dtypes() if floats else column).astype(TEXT).fillna("")


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Whether the whole of each text fits a regular expression. A null does not."""
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$").fill_null(False), bool)


def key_levels(frame: pd.DataFrame) -> list[int]:
    """The levels of a table's index that stand for columns: those with names of their own."""
    return [n for n, name in enumerate(frame.index.names) if name and name not in frame.columns]
