"""Finds the head, relation, tail and time columns of a table of facts or queries."""

import dataclasses
from collections.abc import Sequence

from quatkg.data.tables import Source, Table, read_table
from quatkg.data.times import looks_like_time
from quatkg.errors import QuatkgError

# Each role's names, in order of preference.
ROLES = {
    "head": ("head", "subject"),
    "relation": ("relation", "predicate"),
    "tail": ("tail", "object"),
    "time": ("time", "date", "timestamp", "datetime", "day", "year"),
}
_INTERVALS = "time intervals are not supported. Give one time for each fact"


def read_quadruples(source: Source, columns: Sequence[str] = ()) -> Table:
    """A table whose columns are `head`, `relation`, `tail` and `time`.

    Args:
        source: A file or a DataFrame. Without a header, it has just these four, in this order.
        columns: The header's own words for the four, where it does not use those in `ROLES`.
    """
    wanted = [(name.strip().lower(),) for name in columns] if columns else ROLES.values()

    def matches(header: Sequence[str]) -> list[list[str]]:
        return [[name for name in names if name in map(str.lower, header)] for names in wanted]

    table = read_table(source, lambda row: sum(map(bool, matches(row))) >= 3)
    if table.header is None and not columns:
        positions = _positions_without_header(table)
    else:
        header = [name.lower() for name in table.header or table.cells.iloc[0]]
        positions = []
        for role, found in zip(ROLES, matches(header), strict=True):
            if not found:
                raise _no_column(table.name, role, header)
            # A `time` beside a `date` may be the time of day, so neither is taken on trust.
            rivals = [name for name in header if name in found and name not in ("day", "year")]
            if len(rivals) > 1:
                raise QuatkgError(
                    f"{table.name}: the columns {', '.join(rivals)} could each be the {role}."
                    " Remove all but one, or name the four columns in data.columns."
                )
            positions.append(header.index(found[0]))
    cells = table.cells[positions].set_axis(list(ROLES), axis=1)
    return dataclasses.replace(table, header=list(ROLES), cells=cells)


def _positions_without_header(table: Table) -> list[int]:
    first = table.cells.iloc[0].tolist()
    width = max(i for i, used in enumerate((table.cells != "").any()) if used) + 1
    if width == 4 and (first[3] == "" or looks_like_time(first[3])):
        return [0, 1, 2, 3]
    if width == 5 and all(map(looks_like_time, first[3:5])):
        raise QuatkgError(
            f"{table.name} has five columns and no header. If the last two are a start and an end:"
            f" {_INTERVALS}. If not, add the header head, relation, tail, time, other."
        )
    raise _no_column(table.name, "head, relation, tail or time", first)


def _no_column(name: str, role: str, header: Sequence[str]) -> QuatkgError:
    if all(any(word in column.lower() for column in header) for word in ("start", "end")):
        return QuatkgError(f"{name} has start and end columns, but {_INTERVALS}.")
    return QuatkgError(
        f"{name}: no {role} column among {list(header)[:12]}. Use the header head, relation, tail,"
        " time, with commas, tabs or semicolons, or name those four columns in data.columns."
    )
