"""Decides which columns of a table are features, and reads their numbers."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from quatkg.data.reading.tables import Table, is_number
from quatkg.threads import thread_map

_BLANKS = ["", "NA", "N/A", "#N/A", "n/a", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "None"]
_LARGEST = 1e150  # Its square is still finite.
_CODE = r"0\d+|\d{17,}"


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}([{thousands} ]\d{{3}})+"
    return rf"[+−-]?((({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][+−-]?\d+)?|(?i:inf(inity)?))"


# A number's pattern, by its decimal mark.
_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def read_numbers(table: Table, names: Mapping[int, str], required: bool) -> dict[int, pd.Series]:
    """The numbers in the columns at the positions in `names`, with NaN for blanks.

    Unless they are `required`, columns of text, of codes such as 007, or of blanks are left out.
    """
    parsed = thread_map(_plain, (table.cells[position] for position in names))
    found = {p: column for p, column in zip(names, parsed, strict=True) if column is not None}
    fits = {p: _fits(table.cells[p]) for p in names if p not in found}
    fits = {p: fit for p, fit in fits.items() if required or fit.any(axis=1).mean() >= 0.5}
    if fits:
        plain = {p: _fits(table.cells[p]) for p in found if not is_number(table.cells[p])}
        mark = _decimal_mark(table, names, fits, plain)
        if mark == ",":  # Beside decimal commas, 1.234 is over a thousand.
            fits |= {p: fit for p, fit in plain.items() if fit[","].all()}
        for p, fit in fits.items():
            own = mark if fit[mark].sum() == fit.sum().max() else str(fit.sum().idxmax())
            found[p] = _convert(table, names[p], _unblanked(table.cells[p]), own)

    for p, column in list(found.items()):
        _require_finite(table, names[p], column)
        if not required and (column.isna().all() or _holds_codes(table.cells[p], column)):
            del found[p]
    return found


def holds_labels(column: pd.Series) -> bool:
    """Whether a sample of a column is mostly text, or has codes such as 007."""
    if is_number(column):
        return False
    sample = column[:: len(column) // 1000 + 1]
    mostly_text = _plain(sample) is None and _fits(sample).any(axis=1).mean() < 0.5
    return bool(mostly_text or sample.str.fullmatch(_CODE).any())


def _unblanked(text: pd.Series) -> pd.Series:
    return text.mask(text.isin(_BLANKS))


def _fits(text: pd.Series) -> pd.DataFrame:
    """Whether each cell that is not blank is a number, under each decimal mark."""
    text = _unblanked(text).dropna()
    return pd.DataFrame({mark: text.str.fullmatch(form) for mark, form in _PATTERNS.items()})


def _plain(column: pd.Series) -> pd.Series | None:
    """The column as numbers, if they are written as a program would write them."""
    if is_number(column):
        return column
    text = pa.array(_unblanked(column))
    for kind in [pa.float64()] if text.null_count else [pa.int64(), pa.float64()]:
        try:
            values = text.cast(kind)
        except pa.ArrowInvalid:
            continue
        return pd.Series(values.to_numpy(zero_copy_only=False), column.index, copy=False)
    return None


def _holds_codes(cells: pd.Series, numbers: pd.Series) -> bool:
    """Whether a leading zero, or more digits than a float holds, would be lost."""
    if is_number(cells):
        return cells.dtype.kind != "f" and numbers.abs().max() > 2**53
    doubtful = cells[cells.str.startswith("0").to_numpy(bool) | (numbers.abs() > 2**53).to_numpy()]
    return bool(doubtful.str.fullmatch(_CODE).any())


def _decimal_mark(
    table: Table,
    names: Mapping[int, str],
    fits: Mapping[int, pd.DataFrame],
    plain: Mapping[int, pd.DataFrame],
) -> str:
    """The mark that the table's other cells, or else its delimiter, give a cell such as 1,234."""
    if any((fit[","] & ~fit["."]).any() for fit in fits.values()):
        return ","
    columns = (*fits.values(), *plain.values())
    if table.delimiter == "," or any((fit["."] & ~fit[","]).any() for fit in columns):
        return "."
    for p, fit in fits.items():
        either = table.cells[p].str.contains(",") & fit[","].reindex(table.cells.index).fillna(
            False
        )
        if table.delimiter != ";" and either.any():
            raise table.error_at(
                either,
                f"the comma in {table.cells[p][either].iloc[0]!r}, in the column {names[p]}, could"
                " mark decimals or thousands. Save the numbers without commas.",
            )
    return ","


def _convert(table: Table, name: str, text: pd.Series, mark: str) -> pd.Series:
    wrong = ~text.str.fullmatch(_PATTERNS[mark]).fillna(True)
    if wrong.any():
        raise table.error_at(
            wrong,
            f"{text[wrong].iloc[0]!r} in the column {name} is not a number. Correct or empty the"
            " cell, or list the columns to model in data.features.",
        )
    bare = text.str.replace("[, ]" if mark == "." else "[. ]", "", regex=True).str.replace(",", ".")
    numbers = _plain(bare.str.replace("−", "-").fillna(""))
    assert numbers is not None
    return numbers


def _require_finite(table: Table, name: str, column: pd.Series) -> None:
    values = column.to_numpy(np.float64, na_value=np.nan)
    if (wrong := np.abs(values) > _LARGEST).any():
        raise table.error_at(
            wrong,
            f"{values[wrong.argmax()]} in the column {name} cannot be modelled. Empty the cell to"
            " have it filled.",
        )
