"""Tells columns of numbers from text and codes, and reads them under one decimal mark."""

import dataclasses
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quatkg.data.reading.cells import Table, is_number, matches
from quatkg.data.reading.labels import words
from quatkg.errors import QuatkgError
from quatkg.system.threads import thread_map

_BLANKS = ["", "NA", "N/A", "#N/A", "n/a", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "None"]
_LARGEST = 1e150  # Its square is still finite.
_CURRENCY = r"[A-Z]{0,2}\p{Sc}"
_CODE = r"(0\d+|\d{2,}[eE]\d+)"  # In pandas 2, `fullmatch` needs the brackets.
_CODE_NAME = r"(.* )?(id|code|zip|zipcode|postcode)"
_VERSION_NAME = r"(.* )?(version|ver|firmware)"
# The mark that a cell such as 1.234 or 1,234 implies when no other cell shows one, by delimiter.
_USUAL = {",": {".": ".", ",": "."}, ";": {",": ","}}


def _pattern(decimal: str, grouped: str) -> str:
    size = rf"((\d+|{grouped})([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?"
    return rf"[+-]?({size}|(?i:inf(inity)?))"


# A number's pattern, by its decimal mark. Digits are grouped in threes, or as in India.
_SPACED = r"[1-9]\d{0,2}([ '’\x{202f}]\d{3})+"
_PATTERNS = {
    ".": _pattern(".", _SPACED + r"|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3}"),
    ",": _pattern(",", _SPACED + r"|[1-9]\d{0,2}(\.\d{3})+"),
}


@dataclasses.dataclass(frozen=True)
class Notation:
    """How a table writes its numbers.

    Attributes:
        decimal: The decimal mark, or "" if no cell has one.
        units: For each column that came as text, its currency sign, `%` or "".
    """

    decimal: str = ""
    units: Mapping[str, str] = dataclasses.field(default_factory=dict)


class _Column(NamedTuple):
    name: str
    cells: pd.Series
    plain: pd.Series | None  # Its numbers, if they are written as a program would write them.


def read_numbers(
    table: Table,
    names: Mapping[int, str],
    required: bool,
    decimal: str = "",
    earlier: Notation | None = None,
) -> tuple[dict[int, pd.Series], Notation]:
    """The numbers in the columns at the positions in `names`, with NaN for blanks.

    Args:
        table: The cells.
        names: The columns to try.
        required: If not, columns of text, of codes such as 007, or of blanks are left out.
        decimal: The decimal mark, if it is known.
        earlier: The notation of a table that this one continues.
    """

    def classify(p: int) -> _Column | None:
        column = _Column(names[p], table.cells[p], _plain(table.cells[p]))
        return column if required or _is_measured(column) else None

    columns = {p: c for p, c in zip(names, thread_map(classify, names), strict=True) if c}
    found = {p: column.plain for p, column in columns.items() if column.plain is not None}
    text = {p: column for p, column in columns.items() if not is_number(column.cells)}
    units = {column.name: _unit(table, column, earlier) for column in text.values()}
    before = earlier.decimal if earlier else ""
    doubtful = table.delimiter == ";" or any(_look_grouped(c.cells) for c in text.values())
    if text.keys() - found or doubtful or "," in (decimal, before):
        bare = dict(zip(text, thread_map(_bare, (c.cells for c in text.values())), strict=True))
        decimal = decimal or _decimal_mark(table, names, bare, before)
        for p in text if decimal == "," else text.keys() - found:
            found[p] = _convert(table, p, names[p], bare[p], decimal or ".", units[names[p]])
    elif not decimal and any((found[p] % 1 > 0).any() for p in text):
        decimal = "."
    for p, column in found.items():
        values = column.to_numpy(np.float64, na_value=np.nan)
        if (wrong := np.abs(values) > _LARGEST).any():
            raise table.error_at(
                wrong,
                f"{values[wrong.argmax()]} in the column {names[p]} cannot be modelled. Empty the"
                " cell to have it filled.",
            )
    return {p: found[p] for p in columns}, Notation(decimal, units)


def holds_labels(cells: pd.Series) -> bool:
    """Whether a sample of a column is text, or has codes such as 007."""
    if is_number(cells):
        return False
    sample = _sample(cells)
    counts = sample.value_counts()
    fits = np.logical_or(*_fits(_bare(counts.index.to_series())).values())
    # Many of one word among many different numbers is a way to write a blank.
    numbers = 2 * counts[fits].sum() >= len(sample) or 2 * fits.sum() > len(fits)
    return not numbers or bool(sample.str.fullmatch(_CODE).any())


def approximate(cells: pd.Series) -> pd.Series | None:
    """A column of plain numbers as floats, with either decimal mark. None for any other column."""
    numbers = _plain(cells if is_number(cells) else cells.str.replace(",", "."))
    return None if numbers is None else numbers.astype(float)


def decimal_points(cells: pd.Series) -> pd.Series:
    """A column of text in a table with decimal commas, with points if it holds only numbers."""
    text = pa.array(cells)
    if not matches(text, _PATTERNS[","]).all():
        return cells
    return pd.Series(pd.array(_machine(text, ","), cells.dtype), cells.index)


def _is_measured(column: _Column) -> bool:
    """Whether a column holds quantities, and not text, codes or nothing."""
    name, cells, numbers = words(column.name), column.cells, column.plain
    if re.fullmatch(_VERSION_NAME, name) or holds_labels(cells):
        return False
    if numbers is None:
        return True
    if numbers.isna().all() or (re.fullmatch(_CODE_NAME, name) and not (numbers % 1 > 0).any()):
        return False
    long = (numbers.abs() >= 2**53).to_numpy(bool, na_value=False)
    if is_number(cells):
        return cells.dtype.kind == "f" or not long.any()
    doubtful = cells[cells.str.startswith("0").to_numpy(bool) | long]
    if doubtful.str.fullmatch(rf"({_CODE}|\d{{16,}})").any():
        return False
    return numbers.hasnans or not _are_versions(_sample(cells))


def _are_versions(text: pd.Series) -> bool:
    """Whether 1.10 stands beside 1.9, which no format of numbers gives."""
    if not text.str.fullmatch(r"\d{1,2}\.\d{1,2}").all():
        return False
    short, tens = (text[text.str.contains(end)] for end in (r"\.\d$", r"\.[1-9]0$"))
    return bool(short.str[:-2].isin(tens.str[:-3]).any())


def _look_grouped(cells: pd.Series) -> bool:
    """Whether 1.250 stands beside 987 and nothing like 1.25, which no format of decimals gives."""
    bare = _bare(_sample(cells[:: len(cells) // 10_000 + 1]))
    ends = r"([.,]\d{3})?", r"[.,]\d\d0", ""
    fit, padded, whole = (matches(bare, rf"-?\d{{1,3}}{end}") for end in ends)
    return bool(fit.all() and padded.any() and whole.any())


def _sample(cells: pd.Series) -> pd.Series:
    """About a thousand of a column's cells, other than blanks."""
    filled = np.flatnonzero(~cells.isin(_BLANKS))
    return cells.iloc[filled[:: len(filled) // 1000 + 1]]


def _unblanked(cells: pd.Series) -> pa.Array:
    return pa.array(cells.mask(cells.isin(_BLANKS)))


def _plain(cells: pd.Series) -> pd.Series | None:
    return cells if is_number(cells) else _cast(_unblanked(cells), cells.index)


def _cast(text: pa.Array, index: pd.Index) -> pd.Series | None:
    values = None
    # Floats come first, since Arrow would take 0x1F for an integer.
    for kind in [pa.float64()] if text.null_count else [pa.float64(), pa.int64()]:
        try:
            text[:64].cast(kind)  # A cast that fails is slow, so it had best fail early.
            values = text.cast(kind)
        except pa.ArrowInvalid:
            break
    return None if values is None else pd.Series(np.asarray(values), index, copy=False)


def _bare(cells: pd.Series) -> pa.Array:
    """The cells without currency and percent signs, and with a hyphen for each kind of minus."""
    text = _unblanked(cells)
    if matches(text, r"[\d.,+-]*").sum() == len(text) - text.null_count:
        return text
    text = pc.replace_substring(text, "−", "-")
    text = pc.replace_substring_regex(text, rf"^([(+-]?){_CURRENCY} *([^%\p{{Sc}}]*)$", r"\1\2")
    text = pc.replace_substring_regex(text, r"([\d)])[ \x{202f}]?[%\p{Sc}](\)?)$", r"\1\2")
    return pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")


def _fits(bare: pa.Array) -> dict[str, np.ndarray]:
    return {mark: matches(bare, pattern) for mark, pattern in _PATTERNS.items()}


def _unit(table: Table, column: _Column, earlier: Notation | None) -> str:
    """A column's one currency or percent sign. Only a currency's may be left off some cells."""
    before, cells = earlier.units.get(column.name) if earlier else None, column.cells
    if column.plain is not None and before != "%":
        return ""
    signs = pc.extract_regex(_unblanked(cells), rf"^.*?(?P<sign>{_CURRENCY}|%|$)")
    signs = pd.Series(pc.struct_field(signs, 0).to_pandas().array, cells.index)
    unit = before or next(filter(None, signs.dropna().unique()), "")
    unit = "" if unit == "%" and before == "" else unit
    wrong = signs.notna() & (signs != unit) & ((signs != "") | (unit == "%"))
    if wrong.any():
        raise table.error_at(
            wrong,
            f"{cells[wrong].iloc[0]!r} is not in the unit of the column {column.name}, which is"
            f" {unit or 'a plain number'}. Write them alike.",
        )
    return unit


def _decimal_mark(
    table: Table, names: Mapping[int, str], bare: Mapping[int, pa.Array], earlier: str
) -> str:
    """The one mark that the cells allow, or "" if it makes no difference to any."""
    shown: dict[str, tuple[int, np.ndarray]] = {}  # The cells that only this mark can read.
    either: dict[str, tuple[int, np.ndarray]] = {}  # Cells such as 1.234, by the mark in them.
    witnesses = doubts = 0
    for (p, text), fits in zip(bare.items(), thread_map(_fits, bare.values()), strict=True):
        for mark, other in (".,", ",."):
            if (only := fits[mark] & ~fits[other]).any():
                shown.setdefault(mark, (p, only))
                witnesses += only.sum()
            if (both := fits[mark] & fits[other] & matches(text, f".*[{mark}].*")).any():
                either.setdefault(mark, (p, both))
                doubts += both.sum()

    def cell(p: int, rows: np.ndarray) -> str:
        first = int(rows.argmax())
        return f"{table.cells[p].iloc[first]!r} ({names[p]}, row {table.cells.index[first]})"

    if len(shown) > 1:
        raise QuatkgError(
            f"{table.name}: {cell(*shown['.'])} and {cell(*shown[','])} need different decimal"
            " marks. Write them alike, or list the columns to model in data.features."
        )
    mark = next(iter(shown), "")
    firm = witnesses >= max(2, doubts / 50)  # A stray cell must not scale the others.
    # With commas between the cells, a bare 1.234 was not written for a thousand.
    if not either or (firm and (table.delimiter, mark, "." in either) != (",", ",", True)):
        return mark
    usual = {_USUAL.get(table.delimiter, {".": "."}).get(inside, "") for inside in either}
    if not mark and usual == either.keys() and any(_look_grouped(table.cells[p]) for p in bare):
        usual = {""}
    if len(readings := usual | ({mark or earlier} - {""})) == 1 and "" not in readings:
        return readings.pop()
    inside, (p, rows) = next(iter(either.items()))
    raise table.error_at(
        rows,
        f"the {'comma' if inside == ',' else 'point'} in {table.cells[p][rows].iloc[0]!r}, in the"
        f" column {names[p]}, could mark decimals or thousands"
        f"{', given ' + cell(*shown[mark]) if mark else ''}. Write the numbers alike, or train with"
        " data.decimal set to '.' or ','.",
    )


def _machine(bare: pa.Array, mark: str) -> pa.Array:
    ungrouped = pc.replace_substring_regex(bare, rf"[^\w{mark}+-]", "")
    return pc.replace_substring(ungrouped, ",", ".")


def _convert(table: Table, p: int, name: str, bare: pa.Array, mark: str, unit: str) -> pd.Series:
    wrong = ~matches(bare, _PATTERNS[mark]) & np.asarray(bare.is_valid())
    if mark == "," and table.frame is not None:
        # Among text, a cell that was already a number has been written out with a point.
        given = table.frame.iloc[:, p - table.cells.shape[1]]
        wrong |= matches(bare, ".*[.].*") & given.map(
            lambda cell: not isinstance(cell, str)
        ).to_numpy(bool)
    if wrong.any():
        raise table.error_at(
            wrong,
            f"{table.cells[p][wrong].iloc[0]!r} in the column {name} is not a number with the"
            f" decimal mark {mark!r}. Correct or empty the cell, or list the columns to model in"
            " data.features.",
        )
    text = _machine(bare, mark)
    numbers = _cast(text, table.cells.index)
    assert numbers is not None
    if unit == "%":  # Moving the point is exact, and dividing is not.
        moved = _cast(pc.replace_substring_regex(text, "^(.+)$", r"\1e-2"), numbers.index)
        return numbers / 100 if moved is None else moved
    return numbers
