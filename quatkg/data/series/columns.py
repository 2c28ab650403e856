"""Finds the item and time columns of a long table."""

import re
from collections.abc import Iterable, Sequence

from quatkg.data.reading.numbers import holds_labels
from quatkg.data.reading.tables import Table
from quatkg.errors import QuatkgError

# Names that settle a role, the surest first.
_TIME = (
    r"time|date|timestamp|datetime",
    r".*[\W_](time|date|timestamp|datetime)|(date|time)[\W_].*",
    r"day|week|month|quarter|year|period|step|t",
)
_ITEM = (r"item", r"ticker|symbol", r"(item|series|entity)([\W_]?(id|name))?")
_IDENTIFIER = r"name|id|.*[\W_]id"


def is_header(row: Sequence[str], time_column: str) -> bool:
    """Whether a row of a file names a time column, and more."""
    patterns = [re.escape(time_column.strip())] if time_column else _TIME
    return sum(map(bool, row)) > 1 and any(_matching(pattern, row) for pattern in patterns)


def require(table: Table, names: Iterable[str]) -> None:
    """Raises `QuatkgError` if the table lacks one of an earlier table's columns."""
    for name in names:
        if not _matching(re.escape(name), table.header or []):
            raise QuatkgError(
                f"{table.name} has no {name!r} column, as the fit's table has. Add it."
            )


def named(table: Table, name: str, field: str) -> int:
    """The position of the column that a config field names, in any case."""
    header = table.header or []
    if name.strip() in header:
        return header.index(name.strip())
    return _only(table, _matching(re.escape(name.strip()), header), repr(name), field)


def time_position(table: Table, name: str) -> int:
    """The position of the time column."""
    if name:
        return named(table, name, "data.time_column")
    return _only(table, _first_match(_TIME, table.header or []), "time", "data.time_column")


def item_position(table: Table, time: int, others: Sequence[int]) -> int | None:
    """The position of the item column, or None if the table is one series.

    Unless its name settles it, it is the one of the `others`, holding text or ids, that tells
    apart the rows with equal times.
    """
    cells, header = table.cells, table.header or []
    if found := _first_match(_ITEM, header):
        return _only(table, found, "item", "data.item_column")
    ids = _matching(_IDENTIFIER, header)
    found = [p for p in others if (p in ids or holds_labels(cells[p])) and (cells[p] != "").all()]
    if not cells[time].duplicated().any():
        # With no time shared, text that repeats could be an item, or just a weekday or a status.
        found = [p for p in found if not cells[p].is_unique]
        varied = [p for p in found if cells[p].nunique() > 1]
        if not varied:
            return next(iter([p for p in found if p in ids] or found), None)
        found = [p for p in varied if p in ids]
    if len(found) > 1:
        clashes = {p: cells.duplicated([p, time]).sum() for p in found}
        # A column that differs in every row is a note or a row's number.
        found = [p for p in found if not cells[p].is_unique] or found
        found = [p for p in found if clashes[p] == min(map(clashes.__getitem__, found))]
    return _only(table, [p for p in found if p in ids] or found, "item", "data.item_column")


def _matching(pattern: str, header: Sequence[str]) -> list[int]:
    return [p for p, name in enumerate(header) if re.fullmatch(pattern, name, re.IGNORECASE)]


def _first_match(patterns: Sequence[str], header: Sequence[str]) -> list[int]:
    return next(filter(None, (_matching(pattern, header) for pattern in patterns)), [])


def _only(table: Table, found: Sequence[int], role: str, field: str) -> int:
    if len(found) == 1:
        return found[0]
    header = table.header or table.cells.iloc[0].tolist()
    problem = f"no {role} column among {header[:12]}"
    if found:
        problem = f"the columns {', '.join(header[p] for p in found)} could each be the {role}"
    raise QuatkgError(f"{table.name}: {problem}. Set {field} to a name in the table's header.")
