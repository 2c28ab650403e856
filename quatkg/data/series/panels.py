"""A long table of items, times and features, and the order that turns it into series."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from quatkg.data.reading.cells import as_text, is_number


@dataclasses.dataclass(frozen=True)
class Schema:
    """How a table was read, so that more rows can be read the same way.

    Attributes:
        columns: All the names.
        item_column: "" if the table is one series.
        time_column: Its name.
        features: The names of the columns that are modelled.
        day_first: How the table writes dates such as 03/04/2014, if it has any.
        from_arrays: Whether the table was made from an array for each item.
        indicators: How many of the features, at the end, were computed and not read.
        time_kind: Whether the times are `dates`, `numbers` or `elapsed`.
        delimiter: A text file's.
        decimal: The decimal mark, if any number was written with one.
        units: For each feature that came as text, its currency sign, `%` or "".
    """

    columns: list[str]
    item_column: str
    time_column: str
    features: list[str]
    day_first: bool | None
    from_arrays: bool
    indicators: int = 0
    time_kind: str = ""
    delimiter: str = ""
    decimal: str = ""
    units: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Panel:
    """The user's table, and how its rows make up each item's series.

    Attributes:
        frame: The rows and columns as they came, with the features as numbers.
        schema: How it was read.
        features: The features' labels in `frame`.
        items: Labels by id.
        lengths: Each item's number of distinct rows.
        times: The time of each distinct row, by item and then by time.
        order: Where each of those lies in `frame`.
        place: Where each row of `frame` lies among those.
    """

    frame: pd.DataFrame
    schema: Schema
    features: list[Hashable]
    items: list[str]
    lengths: np.ndarray
    times: np.ndarray
    order: np.ndarray
    place: np.ndarray

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        """Item k's distinct rows are from `bounds[k]` up to `bounds[k + 1]`."""
        return np.r_[0, np.cumsum(self.lengths)]

    def item_of(self, rows: np.ndarray) -> np.ndarray:
        """The item that each of these distinct rows belongs to."""
        return np.searchsorted(self.bounds[1:], rows, "right")

    @functools.cached_property
    def draw_order(self) -> np.ndarray:
        """Each feature's number in random draws, which follows its name and not its place."""
        names = ["" if self.schema.from_arrays else name.lower() for name in self.schema.features]
        return np.argsort(np.argsort(names, kind="stable"))

    def column(self, feature: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A new float64 array of one feature, by item and then by time. NaN is a blank."""
        cells = self.frame[self.features[feature]].array[self.order[rows]]
        return cells.to_numpy(np.float64, na_value=np.nan)

    def values(self, features: slice = slice(None)) -> np.ndarray:
        """The `column` of every feature, or of some."""
        columns = [self.column(j) for j in range(len(self.features))[features]]
        return columns[0][None] if len(columns) == 1 else np.stack(columns)

    def filled(self, values: Callable[[int, np.ndarray], np.ndarray]) -> "Panel":
        """The panel with each blank taken from `values`, a function of the feature and the rows."""
        frame = self.frame.copy(deep=False)
        for j, name in enumerate(self.features):
            if (empty := frame[name].isna().to_numpy()).any():
                kind = np.float32 if frame[name].dtype == np.float32 else np.float64
                column = frame[name].to_numpy(kind, copy=True, na_value=np.nan)
                column[empty] = values(j, self.place[empty])
                frame[name] = pd.Series(column, frame.index, copy=False)
        return dataclasses.replace(self, frame=frame)

    def emptied(self, rows: Callable[[int], np.ndarray]) -> "Panel":
        """The panel with blanks in the rows that `rows`, a function of the feature, marks."""
        frame = self.frame.copy(deep=False)
        for j, name in enumerate(self.features):
            frame[name] = frame[name].mask(rows(j)[self.place])
        return dataclasses.replace(self, frame=frame)

    def as_given(self) -> Any:
        """A copy of the table, or the list of arrays."""
        if not self.schema.from_arrays:
            return self.frame.copy()
        return np.split(self.values().T, self.bounds[1:-1])

    def blank(self) -> np.ndarray:
        """For each feature, a bit for each distinct row that is set where the cell is blank."""
        return np.stack(
            [np.packbits(self.frame[f].isna().to_numpy()[self.order]) for f in self.features]
        )

    def fingerprint(self) -> str:
        """A hash of the table, and of how it was read."""
        digest = hashlib.sha256(repr([list(self.frame), self.features]).encode())
        digest.update(self.place.tobytes() + self.lengths.tobytes())
        for _, column in self.frame.items():
            if is_number(column):
                digest.update(column.to_numpy(np.float64).tobytes())
            else:
                digest.update(as_text(column).str.cat(sep="\0").encode())
        return digest.hexdigest()
