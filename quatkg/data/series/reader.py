"""Reads a long table, or an array for each item, into a `Panel`."""

import logging
import os
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from quatkg.data.facts.timeline import TimeError, parse_times
from quatkg.data.reading.numbers import read_numbers
from quatkg.data.reading.tables import Source, Table, as_text, is_number, read_table
from quatkg.data.series import columns as panel_columns
from quatkg.data.series.panels import Panel, Schema
from quatkg.errors import QuatkgError

PanelSource = Source | Sequence[np.ndarray] | np.ndarray

ROW_NUMBERS = ("", "Unnamed: 0")  # What R and pandas call the column that they add.
_log = logging.getLogger(__name__)


def load_panel(
    source: PanelSource,
    *,
    item_column: str = "",
    time_column: str = "",
    features: Sequence[str] = (),
    date_format: str = "",
    like: Schema | None = None,
) -> Panel:
    """Reads series.

    Args:
        source: A long table, or for each item an array of rows by features, with NaN for blanks.
        item_column: Needed only where the header leaves it unclear, as is `time_column`.
        time_column: See `item_column`.
        features: The columns to model. By default, the numeric ones.
        date_format: A `strftime` format, for dates that are ambiguous without one.
        like: An earlier table, whose columns and dates this one follows. A feature may be empty.
    """
    from_arrays = False
    if like:
        item_column, time_column, features = like.item_column, like.time_column, like.features
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        source, item_column, time_column, from_arrays = _from_arrays(source), "item", "time", True
    table = read_table(source, lambda row: panel_columns.is_header(row, time_column), typed=True)
    if like:
        panel_columns.require(table, filter(None, (time_column, item_column, *features)))
    time = panel_columns.time_position(table, time_column)
    header = _header(table)
    item = panel_columns.named(table, item_column, "data.item_column") if item_column else None
    wanted = [panel_columns.named(table, name, "data.features") for name in features]
    others = [p for p, name in header.items() if name not in ROW_NUMBERS and p != time]
    if not item_column and not like:
        item = panel_columns.item_position(table, time, others)
    if item == time or {item, time} & set(wanted):
        raise QuatkgError("The item, the time and the features must be different columns.")
    if table.frame is not None:
        categories = table.frame.columns[table.frame.dtypes == "category"].map(str)
        others = [p for p in others if header[p] not in categories]
    names = {p: header[p] for p in wanted or others if p != item}
    numbers = read_numbers(table, names, required=bool(wanted))
    if not like and (empty := [names[p] for p in wanted if numbers[p].isna().all()]):
        raise QuatkgError(f"{table.name}: {empty[0]} has no values. Remove it from data.features.")
    if not numbers:
        raise QuatkgError(
            f"{table.name} has no column of numbers among {list(names.values())[:12]}."
            " Write the features as plain numbers, without units."
        )
    if passed := [name for p, name in header.items() if p not in (*numbers, item, time)]:
        _log.info("Passed through, not modelled: %s.", ", ".join(passed))

    numbers = {p: numbers[p] for p in names if p in numbers}
    frame, labels = _frame(table, header, numbers)
    ids, items = (
        _ids(table, item, "item") if item is not None else (np.zeros(len(frame), int), [""])
    )
    times, day_first = _times(table, time, date_format, like.day_first if like else None)
    order, place = _sort(table, ids, times, numbers, ignored=(item, time))
    keys = "" if item is None else header[item], header[time]
    features = [header[p] for p in numbers]
    schema = Schema(list(header.values()), *keys, features, day_first, from_arrays)
    return Panel(frame, schema, labels, items, np.bincount(ids[order]), times[order], order, place)


def _from_arrays(source: Sequence[np.ndarray] | np.ndarray) -> pd.DataFrame:
    problem = "Give one array of numbers for each item, with a row or more, and equal columns."
    try:
        arrays = [np.ma.filled(np.ma.asarray(array, np.float64), np.nan) for array in source]
        values = np.concatenate([array.T for array in arrays], axis=1)
    except (TypeError, ValueError) as error:
        raise QuatkgError(f"{problem} NumPy says: {error}") from error
    lengths = [len(array) for array in arrays]
    if values.ndim != 2 or not all(lengths):
        raise QuatkgError(problem)
    keys = {
        "item": np.repeat(np.arange(len(arrays)), lengths),
        "time": np.concatenate([np.arange(length) for length in lengths]),
    }
    return pd.DataFrame(keys | {str(j): column for j, column in enumerate(values)}, copy=False)


def _header(table: Table) -> dict[int, str]:
    """The columns' names by position, less the empty columns that spreadsheets leave."""
    header = dict(enumerate(table.header or []))
    if table.frame is None:
        header = {p: name for p, name in header.items() if name or (table.cells[p] != "").any()}
    names = pd.Index(list(header.values()))
    if names.has_duplicates:
        name = names[names.duplicated()][0]
        raise QuatkgError(f"{table.name} has two columns named {name!r}. Rename one.")
    return header


def _frame(
    table: Table, header: dict[int, str], numbers: dict[int, pd.Series]
) -> tuple[pd.DataFrame, list[Hashable]]:
    """The table to hand back, and the features' names in it."""
    if table.frame is None:
        columns = {name: numbers.get(p, table.cells[p]).array for p, name in header.items()}
        return pd.DataFrame(columns, copy=False), [header[p] for p in numbers]
    whole = len(table.frame) == len(table.cells)
    frame = (table.frame if whole else table.frame.iloc[table.cells.index]).copy(deep=False)
    # The index's levels come first among the cells, and are never filled.
    names = dict(zip(reversed(header), reversed(frame.columns), strict=False))
    for p in numbers.keys() - names:
        del numbers[p]
    for p, column in numbers.items():
        if not is_number(frame[names[p]]):
            frame[names[p]] = column.array
    return frame, [names[p] for p in numbers]


def _ids(table: Table, position: int, role: str) -> tuple[np.ndarray, list[str]]:
    """Each row's id in a column's sorted labels, and those labels."""
    ids, labels = pd.factorize(table.cells[position], sort=True, use_na_sentinel=False)
    texts = as_text(pd.Series(labels)).tolist()
    if "" in texts:
        empty = ids == texts.index("")
        raise table.error_at(empty, f"the {role} is empty. Fill it or remove the row.")
    return ids, texts


def _times(
    table: Table, position: int, date_format: str, day_first: bool | None
) -> tuple[np.ndarray, bool | None]:
    ids, texts = _ids(table, position, "time")
    cells = table.cells[position]
    # Numbers of eight digits may be dates such as 20140306.
    if is_number(cells) and not date_format and not cells.between(1e7, 3e7).all():
        return cells.to_numpy(), None
    try:
        times, day_first = parse_times(texts, date_format, day_first)
        return times[ids], day_first
    except TimeError as error:
        raise table.error_at(ids == texts.index(error.text), str(error)) from None


def _sort(
    table: Table,
    ids: np.ndarray,
    times: np.ndarray,
    numbers: dict[int, pd.Series],
    ignored: Sequence[int | None],
) -> tuple[np.ndarray, np.ndarray]:
    """`Panel`'s `order` and `place`. Rows that say the same of one item and time count once."""
    steps, distinct = pd.factorize(times, sort=True)
    keys = ids.astype(np.int64) * len(distinct) + steps
    _, order, place = np.unique(keys, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(order[place] != np.arange(len(keys)))
    firsts = order[place[repeats]]
    for p, name in enumerate(table.header or [] if len(repeats) else []):
        if p in ignored or name in ROW_NUMBERS:
            continue
        a, b = (numbers.get(p, table.cells[p]).iloc[rows].tolist() for rows in (firsts, repeats))
        if (differ := pd.Series(a).compare(pd.Series(b)).index).size:
            first, second = table.cells.index[[firsts[differ[0]], repeats[differ[0]]]]
            key = " at ".join(str(table.cells[p][first]) for p in ignored if p is not None)
            raise QuatkgError(
                f"{table.name}, rows {first} and {second}: both are for {key}, and their {name}"
                " differs. Remove one, or check data.item_column and data.time_column."
            )
    return order, place
