"""Finds the head, relation, tail and time columns of facts, queries or triples."""

import dataclasses
import re
from collections.abc import Sequence

from quatkg.data.reading.cells import USUAL, Dialect, Table
from quatkg.data.reading.tables import Source, read_table
from quatkg.data.reading.times import holds_dates, looks_like_time
from quatkg.errors import QuatkgError

# The names that a header may give each role.
ROLES = {
    "head": ("head", "subject"),
    "relation": ("relation", "predicate"),
    "tail": ("tail", "object"),
    "time": ("time", "date", "timestamp", "datetime", "day", "year"),
}
_END = re.compile(
    r"(?i)(^|[\W_]|(?-i:(?<=[a-z])(?=[A-Z])))"
    r"(end(ed|s)?|until|finish(ed)?|(valid|date|time|year).?to|(to|stop)(?=.?(date|time|year)|$))"
    r"(date|time|year)?($|[\W_]|(?-i:[A-Z]))"
)
_INTERVALS = "time intervals are not supported. Give one time for each fact"


def read_quadruples(source: Source, columns: Sequence[str] = (), dialect: Dialect = USUAL) -> Table:
    """A table whose columns are `head`, `relation`, `tail` and `time`.

    Args:
        source: A file or a DataFrame. Without a header, it has just these four, in this order.
        columns: The header's own words for the four, where it does not use those in `ROLES`.
        dialect: How a text file is written.
    """
    wanted = [(name.strip().lower(),) for name in columns] if columns else ROLES.values()

    def matches(header: Sequence[str]) -> list[list[str]]:
        return [[name for name in names if name in map(str.lower, header)] for names in wanted]

    table = read_table(source, lambda row: sum(map(bool, matches(row))) >= 3, dialect)
    if table.header is None and not columns:
        positions = _positions_without_header(table)
    else:
        header = [name.lower() for name in table.header or table.cells.iloc[0]]
        if not columns and _has_an_end(table):
            raise QuatkgError(
                f"{table.name} has a column for an end, but {_INTERVALS}, or name the columns to"
                " use in data.columns."
            )
        found = zip(ROLES, matches(header), strict=True)
        positions = [_position(table, header, role, names) for role, names in found]
    cells = table.cells[positions].set_axis(list(ROLES), axis=1)
    return dataclasses.replace(table, header=list(ROLES), cells=cells)


def read_triples(source: Source, dialect: Dialect = USUAL) -> Table:
    """A table whose columns are `head`, `relation` and `tail`, with no empty cell."""
    roles = list(ROLES)[:3]

    def positions(header: Sequence[str]) -> list[int]:
        names = [name.lower() for name in header]
        return [p for role in roles for p, name in enumerate(names) if name in ROLES[role]]

    table = read_table(source, lambda row: len(positions(row)) > 1, dialect)
    used = [p for p, column in table.cells.items() if (column != "").any()]
    found = used if table.header is None else positions(table.header)
    if len(found) != 3:
        raise QuatkgError(
            f"{table.name}: {(table.header or table.cells.iloc[0].tolist())[:12]} are not the"
            " columns of a graph. Use the header head, relation, tail, with the items as tails."
        )
    cells = table.cells[found].set_axis(roles, axis=1)
    return require_filled(dataclasses.replace(table, header=roles, cells=cells))


def require_filled(table: Table) -> Table:
    """The table, unless one of its cells is empty."""
    for role, column in table.cells.items():
        if (column == "").any():
            raise table.error_at(column == "", f"the {role} is empty. Fill it or remove the row.")
    return table


def _has_an_end(table: Table) -> bool:
    """Whether a column is named as the end of an interval, and holds times."""
    ends = (table.cells[p] for p, name in enumerate(table.header or []) if _END.search(name))
    return any(looks_like_time(cell) for end in ends for cell in end[end != ""][:1000])


def _position(table: Table, header: list[str], role: str, names: list[str]) -> int:
    # A `day` or `year` beside a full date only repeats it. Any other pair may be two halves of one.
    found = [column for column in header if column in names]
    full = [column for column in found if column not in ("day", "year")]
    if 0 < len(full) < len(found) and holds_dates(
        table.cells[header.index(full[0])].iloc[:1].tolist()
    ):
        found = full
    if not found:
        raise _no_column(table.name, role, header)
    if len(found) > 1:
        raise QuatkgError(
            f"{table.name}: the columns {', '.join(found)} could each be the {role}. Merge them or"
            " remove all but one, or name the four columns in data.columns."
        )
    return header.index(found[0])


def _positions_without_header(table: Table) -> list[int]:
    first = table.cells.iloc[0].tolist()
    width = max(i for i, used in enumerate((table.cells != "").any()) if used) + 1
    if width == 5 and table.cells[4].isin(["0", "-1"]).all() and table.cells[4].nunique() == 1:
        width = 4  # The forecasting benchmarks end each row with a filler.
    if width == 4 and (first[3] == "" or looks_like_time(first[3])):
        return [0, 1, 2, 3]
    if width == 5 and all(map(looks_like_time, first[3:5])):
        raise QuatkgError(
            f"{table.name} has five columns and no header. If the last two are a start and an end:"
            f" {_INTERVALS}. If not, add the header head, relation, tail, time, other."
        )
    raise _no_column(table.name, "head, relation, tail or time", first)


def _no_column(name: str, role: str, header: Sequence[str]) -> QuatkgError:
    return QuatkgError(
        f"{name}: no {role} column among {list(header)[:12]}. Use the header head, relation, tail,"
        " time, with commas, tabs or semicolons, or name those four columns in data.columns."
    )
