"""Finds the item and time columns of a long table, where only one choice is possible."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from quatkg.data.reading.cells import Table, as_text
from quatkg.data.reading.labels import words
from quatkg.data.reading.numbers import approximate, holds_labels
from quatkg.data.reading.times import holds_dates
from quatkg.errors import QuatkgError

NO_ITEM = "none"  # The `data.item_column` of a table that is one series.

# These match a name's `words`.
_TIME = r"time|date|time ?stamp|date ?time"
_TIME_OF = r".* (time|date|timestamp|datetime)|(date|time) .*"
_TIME_UNIT = r"day|week|month|quarter|year|period|step|t"
_ANY_TIME = f"{_TIME}|{_TIME_OF}|{_TIME_UNIT}"
_ITEM = (r"item", r"ticker|symbol", r"(item|series|entity)( ?(id|name))?")
_THING = (
    r"(patient|subject|participant|user|customer|account|record|stay|station|site|store|shop|sensor"
    r"|device|machine|meter|unit|product|sku|firm|company)( ?(id|no|nr|num|number|code))?"
)
_IDENTIFIER = r"name|(.* )?id"
_CALENDAR = rf"{_TIME_UNIT}|hour|minute|weekday|day of \w+|dow|season"


def is_header(row: Sequence[str], time_column: str) -> bool:
    """Whether a row of a file names a time column, and more."""
    found = _named(time_column, row) if time_column else _matching(_ANY_TIME, row)
    return sum(map(bool, row)) > 1 and bool(found)


def require(table: Table, names: Iterable[str]) -> None:
    """Raises `QuatkgError` if the table lacks one of an earlier table's columns."""
    for name in names:
        if not _named(name, table.header or []):
            raise QuatkgError(
                f"{table.name} has no {name!r} column, as the fit's table has. Add it."
            )


def named(table: Table, name: str, field: str) -> int:
    """The position of the column that a config field names, in any case."""
    return _only(table, _named(name, table.header or []), repr(name), field)


def time_position(table: Table, name: str) -> int:
    """The position of the time column."""
    header = table.header or []
    if not header and _matching(
        re.escape(words(name)) or _TIME, list(map(str, table.cells[0][1:4]))
    ):
        raise QuatkgError(
            f"{table.name} has a header of several rows. Give each column one name, in one row."
        )
    if name:
        return named(table, name, "data.time_column")
    found = [p for p in _matching(_ANY_TIME, header) if not _is_measured(table, p)]
    plain = [p for p in found if p in _matching(_TIME, header)]
    if len(plain) == 1 < len(found) and holds_dates(_first(table.cells[plain[0]])):
        found = plain  # The others are parts of this date, or the dates of something else.
    return _only(table, found, "time", "data.time_column")


def item_position(table: Table, time: int, others: Sequence[int]) -> int | None:
    """The position of the item column, or None if the table is one series.

    Unless its name settles it, it is the one of the `others`, holding text or ids, that tells
    apart the rows with equal times.
    """
    cells, header = table.cells, table.header or []
    for pattern in _ITEM:
        if found := _matching(pattern, header):
            return _only(table, found, "item", "data.item_column")
    ids = _matching(_IDENTIFIER, header)
    others = [p for p in others if (cells[p].notna() & (cells[p] != "")).all()]
    found = [p for p in others if p in ids or holds_labels(cells[p])]
    numbered = [p for p in others if p not in found and _may_number_items(table, p, time)]
    if not cells[time].duplicated().any():
        # With no time shared, what repeats could be an item, or just a weekday or a status.
        found = [p for p in found if not cells[p].is_unique]
        varied = [p for p in found if cells[p].nunique() > 1] + numbered
        if not varied:
            return next(iter([p for p in found if p in ids] or found), None)
        if not (found := [p for p in varied if p in ids]):
            raise QuatkgError(
                f"{table.name}: {', '.join(header[p] for p in varied[:12])} could name items, or"
                f" vary within one series. Set data.item_column to that column, or to {NO_ITEM}."
            )
    elif found:
        found += [p for p in numbered if p in _matching(_THING, header)]
    if len(found) > 1:
        clashes = {p: cells.duplicated([p, time]).sum() for p in found}
        # A column that differs in every row is a note or a row's number.
        found = [p for p in found if not cells[p].is_unique] or found
        found = [p for p in found if clashes[p] == min(map(clashes.__getitem__, found))]
    return _only(table, [p for p in found if p in ids] or found, "item", "data.item_column")


def _is_measured(table: Table, position: int) -> bool:
    """Whether a column such as `response_time` or `T` goes up and down as no row's time would."""
    name = words((table.header or [])[position])
    if re.fullmatch(_TIME, name) or (numbers := approximate(table.cells[position])) is None:
        return False
    if re.fullmatch(_TIME_UNIT, name) and (numbers % 1 == 0).all():
        return False
    if holds_dates(_first(table.cells[position])):
        return False
    steps = np.diff(numbers.dropna())
    return bool(min((steps > 0).sum(), (steps < 0).sum()) > len(steps) / 4 or numbers.isna().all())


def _may_number_items(table: Table, position: int, time: int) -> bool:
    """Whether a column of whole numbers repeats them as a key would."""
    name, cells = words((table.header or [])[position]), table.cells[position]
    numbers = approximate(cells.iloc[:: len(cells) // 10_000 + 1])
    if numbers is None or (numbers % 1 != 0).any() or re.fullmatch(_CALENDAR, name):
        return False
    counts = numbers.value_counts()
    if not 1 < len(counts) < len(numbers):
        return False
    if re.fullmatch(_THING, name) or (position < time and 2 * len(counts) <= len(numbers)):
        return True
    # A measurement has rare values, and a flag has only 0 and 1.
    return counts.min() >= 3 and not counts.index.isin([0, 1]).all()


def _first(cells: pd.Series) -> list[str]:
    return as_text(cells.iloc[:1]).tolist()


def _named(name: str, header: Sequence[str]) -> list[int]:
    if name.strip() in header:
        return [header.index(name.strip())]
    return [p for p, other in enumerate(header) if other.lower() == name.strip().lower()]


def _matching(pattern: str, header: Sequence[str]) -> list[int]:
    return [p for p, name in enumerate(header) if re.fullmatch(pattern, words(name))]


def _only(table: Table, found: Sequence[int], role: str, field: str) -> int:
    if len(found) == 1:
        return found[0]
    header = table.header or table.cells.iloc[0].tolist()
    problem = f"no {role} column among {header[:12]}"
    if found:
        problem = f"the columns {', '.join(header[p] for p in found)} could each be the {role}"
    raise QuatkgError(f"{table.name}: {problem}. Set {field} to a name in the table's header.")
