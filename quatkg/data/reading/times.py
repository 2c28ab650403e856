"""Reads a column of times, which are all dates, all plain numbers or all elapsed times."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quatkg.data.reading.cells import matches
from quatkg.data.reading.dates import TimeError, read_dates

NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
UNDATED = ("numbers", "elapsed")  # What `data.date_format` takes besides a `strftime` format.

_ELAPSED = (
    r"(?:(?P<days>\d+) days?,? )?(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?|(?P<whole>\d+) days"
)
_DAY, _MONTH = r"(0[1-9]|[12]\d|3[01])", r"(0[1-9]|1[0-2])"
# Numbers that only a date would give: 20140306, 30012024 and 03.2019.
_DIGIT_DATES = (
    rf"[12]\d{{3}}{_MONTH}{_DAY}|([1-9]|{_DAY}){_DAY}(19|20)\d\d|([1-9]|{_MONTH})\.(19|20)\d\d?"
)
# Numbers that may be dates, in another order than their size: a format, and its numbers' shape.
_DOUBTFUL = {
    "%d%m%y": r"\d{5,6}",
    "%m%d%y": r"\d{5,6}",
    "%m%Y": r"\d\d?(19|20)\d\d",
    "%d%m%Y%H%M": r"\d{11,12}",
    "%m%d%Y%H%M": r"\d{11,12}",
    "%d%m%Y%H%M%S": r"\d{13,14}",
    "%m%d%Y%H%M%S": r"\d{13,14}",
    "%d.%m": r"\d\d\.\d\d",
    "%m.%y": r"\d\d\.\d\d",
    "%Y.%m": r"\d{4}\.[1-9]\d?",
}


@dataclasses.dataclass(frozen=True)
class TimeForm:
    """How a column writes its times.

    Attributes:
        kind: `dates`, `numbers` or `elapsed`, or "" if that is still open.
        day_first: The order in dates such as 03/04/2014, if there are any.
        date_format: What the user gave in `data.date_format`.
    """

    kind: str = ""
    day_first: bool | None = None
    date_format: str = ""

    def __str__(self) -> str:
        if self.kind != "dates":
            return "plain numbers" if self.kind == "numbers" else "elapsed hours and minutes"
        if self.date_format:
            return f"dates in the format {self.date_format}"
        return "dates" + {None: "", True: ", day first", False: ", month first"}[self.day_first]


def read_times(texts: Sequence[str], form: TimeForm) -> tuple[np.ndarray, TimeForm]:
    """Distinct written times as dates, numbers or seconds, and `form` with what they settle."""
    array = pa.array(texts, pa.string())
    kind = form.kind or _kind(array, form.date_format)
    if kind == "dates":
        values, day_first = read_dates(array, form.date_format, form.day_first)
        return values, TimeForm(kind, day_first, form.date_format)
    pattern, name = (NUMBER, "a plain number") if kind == "numbers" else (_ELAPSED, "a duration")
    if (wrong := ~matches(array, pattern)).any():
        why = f"is not {name}, as the data's times are. Write them alike."
        raise TimeError(dict.fromkeys(array.filter(wrong).to_pylist(), why))
    values = _numbers(array) if kind == "numbers" else _seconds(array)
    if kind == "numbers" and not form.kind and not form.date_format:
        _require_no_dates(array, values)
    return values, dataclasses.replace(form, kind=kind)


def require_one_day(texts: Sequence[str], seconds: np.ndarray, form: TimeForm) -> None:
    """Raises `TimeError` for times of day, which sort wrongly if they are of several days."""
    if form == TimeForm("elapsed") and seconds.max() < 86400 and "day" not in texts[0]:
        why = "has no date. Add the dates, or if the times are elapsed or of one day, train with"
        raise TimeError({texts[0]: f"{why} data.date_format=elapsed."})


def looks_like_time(text: str) -> bool:
    """Whether a cell could be a time rather than a column's name."""
    return bool(re.match(NUMBER, text)) or holds_dates([text])


def holds_dates(texts: Sequence[str]) -> bool:
    """Whether these are dates, in whatever order of day and month."""
    for day_first in (True, False):
        try:
            return read_times(texts, TimeForm(day_first=day_first))[1].kind == "dates"
        except TimeError:
            continue
    return False


def _kind(texts: pa.Array, date_format: str) -> str:
    """What most of the texts are, so that a mistyped one is named and decides nothing."""
    if date_format:
        return date_format if date_format in UNDATED else "dates"
    for kind, pattern in (("dates", _DIGIT_DATES), ("numbers", NUMBER), ("elapsed", _ELAPSED)):
        if matches(texts, pattern).mean() > 0.5:
            return kind
    return "dates"


def _numbers(texts: pa.Array) -> np.ndarray:
    try:
        return np.array(texts.cast(pa.int64()))  # A float would merge times in nanoseconds.
    except pa.ArrowInvalid:
        values = np.array(texts.cast(pa.float64()))
    if np.isinf(values).any():
        raise TimeError(dict.fromkeys(texts.filter(np.isinf(values)).to_pylist(), "is too large."))
    return values


def _seconds(texts: pa.Array) -> np.ndarray:
    parts = pc.extract_regex(texts, f"^(?:{_ELAPSED})$").flatten()
    days, hours, minutes, seconds, whole = (
        np.array(pc.utf8_lpad(part, 1, "0").cast(pa.float64())) for part in parts
    )
    short = matches(texts, r"\d+:\d\d")
    if short.any() and not short.all():
        why = "could be hours and minutes, or minutes and seconds. Write all times as 1:02:03."
        raise TimeError(dict.fromkeys(texts.filter(short).to_pylist(), why))
    return 86400 * (days + whole) + 3600 * hours + 60 * minutes + seconds


def _require_no_dates(texts: pa.Array, numbers: np.ndarray) -> None:
    """Raises `TimeError` if the numbers could all be dates, which have another order."""
    if matches(texts, rf"(19|20)\d\d{_MONTH}({_DAY}\d*)?").all():  # The year comes first.
        return
    for date_format, shape in _DOUBTFUL.items():
        if not matches(texts, shape).all():
            continue
        try:
            dates = read_dates(texts, date_format, None)[0]
        except TimeError:
            continue
        if not pd.Series(dates[np.lexsort((dates, numbers))]).is_monotonic_increasing:
            why = f"may be a date. Train with data.date_format=numbers or {date_format}."
            raise TimeError({texts[0].as_py(): why})
