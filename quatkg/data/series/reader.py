"""Reads a long table, or an array for each item, into a `Panel`."""

import dataclasses
import logging
import os
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from quatkg.data.reading.cells import USUAL, Dialect, Table, as_text, is_number
from quatkg.data.reading.dates import TimeError
from quatkg.data.reading.numbers import Notation, decimal_points, read_numbers
from quatkg.data.reading.tables import Source, read_table
from quatkg.data.reading.times import TimeForm, read_times, require_one_day
from quatkg.data.series import columns
from quatkg.data.series.panels import Panel, Schema
from quatkg.errors import QuatkgError

PanelSource = Source | Sequence[np.ndarray] | np.ndarray

ROW_NUMBERS = ("", "Unnamed: 0")  # What R and pandas call the column that they add.
_log = logging.getLogger(__name__)


def load_panel(
    source: PanelSource,
    item_column: str = "",
    time_column: str = "",
    features: Sequence[str] = (),
    dialect: Dialect = USUAL,
    like: Schema | None = None,
) -> Panel:
    """Reads series.

    Args:
        source: A long table, or for each item an array of rows by features, with NaN for blanks.
        item_column: Needed only where the header leaves it unclear, as is `time_column`.
        features: The columns to model. By default, the numeric ones.
        dialect: How the file, its numbers and its dates are written, where they leave it unclear.
        like: An earlier table, whose choices this one follows. A feature may be empty.
    """
    from_arrays = not isinstance(source, str | os.PathLike | pd.DataFrame)
    if like:
        item_column, time_column, features = like.item_column, like.time_column, like.features
        dialect = dataclasses.replace(dialect, delimiter=like.delimiter)
    given: Any = source
    if from_arrays:
        given, item_column, time_column = _from_arrays(source), "item", "time"
    table = read_table(given, lambda row: columns.is_header(row, time_column), dialect, typed=True)
    if like:
        columns.require(table, filter(None, (time_column, item_column, *features)))
    time = columns.time_position(table, time_column)
    header = _header(table)
    wanted = [columns.named(table, name, "data.features") for name in features]
    others = [p for p, name in header.items() if name not in ROW_NUMBERS and p != time]
    if item_column and (item_column != columns.NO_ITEM or item_column in header.values()):
        item = columns.named(table, item_column, "data.item_column")
    elif item_column or like:
        item = None
    else:
        item = columns.item_position(table, time, [p for p in others if p not in wanted])
    if item == time or {item, time} & set(wanted):
        raise QuatkgError("The item, the time and the features must be different columns.")
    names = {p: header[p] for p in wanted or _not_categories(table, others) if p != item}
    numbers, notation = _features(table, names, bool(wanted), dialect, like)

    frame, labels = _frame(table, header, numbers)
    ids, items = np.zeros(len(frame), int), [""]
    if item is not None:
        ids, items = _ids(table, table.cells[item], "item")
    kind, day_first = (like.time_kind, like.day_first) if like else ("", None)
    form = TimeForm(kind, day_first, dialect.date_format)
    times, form = _times(table, time, ids, form, notation.decimal)
    order, place = _sort(table, ids, times, numbers, ignored=(item, time))
    schema = Schema(
        columns=list(header.values()),
        item_column="" if item is None else header[item],
        time_column=header[time],
        features=[header[p] for p in numbers],
        day_first=form.day_first,
        from_arrays=from_arrays,
        time_kind=form.kind,
        delimiter=table.delimiter,
        decimal=notation.decimal,
        units=dict(notation.units),
    )
    if not from_arrays:
        _log_choices(table, schema, form)
    return Panel(frame, schema, labels, items, np.bincount(ids[order]), times[order], order, place)


def _not_categories(table: Table, positions: list[int]) -> list[int]:
    if table.frame is None:
        return positions
    categories = table.frame.columns[table.frame.dtypes == "category"].map(str)
    return [p for p in positions if (table.header or [])[p] not in categories]


def _features(
    table: Table, names: dict[int, str], required: bool, dialect: Dialect, like: Schema | None
) -> tuple[dict[int, pd.Series], Notation]:
    if like:
        # A file with another delimiter was saved by another program, which has its own mark.
        decimal = like.decimal if table.delimiter == like.delimiter else ""
        names = dict(zip(names, like.features, strict=True))
        return read_numbers(table, names, True, decimal, Notation(like.decimal, like.units))
    numbers, notation = read_numbers(table, names, required, dialect.decimal)
    if empty := [names[p] for p, column in numbers.items() if column.isna().all()]:
        raise QuatkgError(f"{table.name}: {empty[0]} has no values. Remove it from data.features.")
    if not numbers:
        raise QuatkgError(
            f"{table.name} has no column of numbers among {list(names.values())[:12]}. Write the"
            " features without units. If they look like codes, list them in data.features."
        )
    return numbers, notation


def _log_choices(table: Table, schema: Schema, form: TimeForm) -> None:
    decimal = schema.decimal and f", with the decimal mark {schema.decimal!r}"
    item = f"The item is {schema.item_column}" if schema.item_column else "It is one series"
    choices = f"{item}, and the time is {schema.time_column}, as {form}"
    _log.info("Read %s%s%s. %s.", table.name, table.separated, decimal, choices)
    if percents := [name for name, unit in schema.units.items() if unit == "%"]:
        _log.info("Read as fractions, so that 5%% is 0.05: %s.", ", ".join(percents))
    used = {*schema.features, schema.item_column, schema.time_column}
    if passed := [name for name in schema.columns if name not in used]:
        _log.info("Passed through, not modelled: %s.", ", ".join(passed))


def _from_arrays(source: Any) -> pd.DataFrame:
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
        found = {name: numbers.get(p, table.cells[p]).array for p, name in header.items()}
        return pd.DataFrame(found, copy=False), [header[p] for p in numbers]
    frame = table.frame.copy(deep=False)
    # The index's levels come first among the cells, and are never filled.
    names = dict(zip(reversed(header), reversed(frame.columns), strict=False))
    for p in numbers.keys() - names:
        del numbers[p]
    for p, column in numbers.items():
        if not is_number(frame[names[p]]):
            frame[names[p]] = column.array
    return frame, [names[p] for p in numbers]


def _ids(table: Table, cells: pd.Series, role: str) -> tuple[np.ndarray, list[str]]:
    """Each row's id in a column's sorted labels, and those labels."""
    ids, labels = pd.factorize(cells, sort=True, use_na_sentinel=False)
    texts = as_text(pd.Series(labels)).tolist()
    if "" in texts:
        empty = ids == texts.index("")
        raise table.error_at(empty, f"the {role} is empty. Fill it or remove the row.")
    return ids, texts


def _times(
    table: Table, position: int, items: np.ndarray, form: TimeForm, decimal: str
) -> tuple[np.ndarray, TimeForm]:
    cells = table.cells[position]
    if decimal == "," and not is_number(cells) and form.kind != "dates":
        cells = decimal_points(cells)
    ids, texts = _ids(table, cells, "time")
    try:
        times, found = read_times(texts, form)
        # If no item's rows go back in time, its times of day cannot have passed midnight.
        first_clocks = found.kind == "elapsed" and not form.kind
        if first_clocks and (pd.Series(times[ids]).groupby(items).diff() < 0).any():
            require_one_day(texts, times, found)
        return times[ids], found
    except TimeError as error:
        raise table.error_at(ids == texts.index(next(iter(error.problems))), str(error)) from None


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
