"""From written times to ordered time steps."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from quatkg.errors import QuatkgError

DATE_UNITS = {
    "second": "s",
    "minute": "m",
    "hour": "h",
    "day": "D",
    "week": "W",
    "month": "M",
    "year": "Y",
}
MOST_STEPS = 5000

_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")
_COMPACT_DATE = re.compile(r"[12]\d{3}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_YEAR_LAST = re.compile(r"(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d\d)\b")
_ISO = re.compile(r"\d{4}([/.-]\d|\d{4})")
_MONTH_NAME = re.compile(
    r"(?i)(?=.*(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec))(?=.*(\d{4}|\d[^\d:]+\d\d(?!:)))"
)
_MONDAY = np.timedelta64(3, "D")  # NumPy's weeks start on a Thursday.


class TimeError(QuatkgError):
    """A written time that cannot be used. `text` lets the caller find its row."""

    def __init__(self, text: str, problem: str) -> None:
        super().__init__(f"the time {text!r} {problem}")
        self.text = text


@dataclasses.dataclass(frozen=True)
class Timeline:
    """The bins of time in which something happened. Bin `bins[i]` is time step `i`.

    Attributes:
        unit: A name in `DATE_UNITS`, or the width of a bin where times are plain numbers.
        bins: In ascending order, counted in units from 1970, or from 0 for plain numbers.
        date_format: The `strftime` format that the user gave, or "".
        day_first: How the data writes dates such as 03/04/2014, if it has any.
    """

    unit: str | float
    bins: Sequence[int]
    date_format: str = ""
    day_first: bool | None = None

    def label(self, step: int) -> str:
        """The start of a step, as text."""
        start = self._starts(self.bins[step])
        return str(start) if isinstance(self.unit, str) else f"{start:.15g}"

    def index(self) -> pd.Index:
        """The start of every step, as dates or as numbers."""
        return pd.Index(self._starts(self.bins), name="time")

    def _starts(self, bins: int | Sequence[int]) -> np.ndarray:
        if not isinstance(self.unit, str):
            return np.array(bins) * self.unit
        starts = np.array(bins).astype(f"datetime64[{DATE_UNITS[self.unit]}]")
        return starts - _MONDAY if self.unit == "week" else starts

    def locate(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The steps on either side of each time, and how far it lies towards the later one."""
        if isinstance(self.unit, str):
            values = _dates(texts, self.date_format, self.day_first)[0]
        else:
            values = _numbers(texts)
        wanted, bins = _bin(values, self.unit), np.asarray(self.bins)
        outside = (wanted < bins[0]) | (wanted > bins[-1])
        if outside.any():
            span = f"{self.label(0)} to {self.label(-1)}"
            raise TimeError(texts[int(outside.argmax())], f"is outside the data's range, {span}.")
        before, after = np.searchsorted(bins, wanted, "right") - 1, np.searchsorted(bins, wanted)
        blend = (wanted - bins[before]) / np.maximum(bins[after] - bins[before], 1)
        return np.stack([before, after], axis=1), blend


def make_timeline(
    texts: Sequence[str], facts: int, unit: str = "auto", date_format: str = ""
) -> tuple[Timeline, np.ndarray]:
    """Bins the distinct written times of `facts` facts. Gives the timeline and their steps."""
    values, day_first = parse_times(texts, date_format)
    chosen = (_date_unit if values.dtype.kind == "M" else _number_unit)(values, facts, unit)
    bins, steps = np.unique(_bin(values, chosen), return_inverse=True)
    return Timeline(chosen, bins.tolist(), date_format, day_first), steps


def parse_times(
    texts: Sequence[str], date_format: str = "", day_first: bool | None = None
) -> tuple[np.ndarray, bool | None]:
    """Distinct written times as dates or as plain numbers, and the order of day and month."""
    numbers = sum(bool(_NUMBER.fullmatch(text)) for text in texts)
    compact = all(_COMPACT_DATE.fullmatch(text) for text in texts)
    if 2 * numbers > len(texts) and not compact and not date_format:
        return _numbers(texts), None
    return _dates(texts, date_format, day_first)


def looks_like_time(text: str) -> bool:
    """Whether a cell could be a time rather than a column's name."""
    return any(pattern.match(text) for pattern in (_NUMBER, _MONTH_NAME))


def is_unit(text: str) -> bool:
    """Whether `make_timeline` takes this unit, for dates or for plain numbers."""
    return text in ("auto", *DATE_UNITS) or _is_width(text)


def _is_width(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and float(text) > 0


def _numbers(texts: Sequence[str]) -> np.ndarray:
    for text in texts:
        if not _NUMBER.fullmatch(text):
            raise TimeError(text, "is not a plain number, as the data's times are.")
    return np.array(texts, dtype=np.float64)


def _dates(
    texts: Sequence[str], date_format: str, day_first: bool | None
) -> tuple[np.ndarray, bool | None]:
    """Times in UTC, and the order of day and month if any text needed one."""
    series = pd.Series(texts, dtype=object)
    values = np.full(len(texts), np.datetime64("NaT", "us"))

    def parse(pattern: re.Pattern[str] | str, layout: str, day_first: bool = False) -> None:
        if not (rows := np.isnat(values)).any():
            return
        rows[rows] = series[rows].str.match(pattern)
        dates = pd.to_datetime(
            series[rows], format=layout, dayfirst=day_first, utc=True, errors="coerce"
        )
        values[rows] = dates.dt.tz_localize(None).to_numpy("datetime64[us]")

    if date_format:
        try:
            parse("", date_format)
        except (ValueError, re.error) as error:
            raise QuatkgError(f"data.date_format={date_format!r} is invalid: {error}") from error
    parse(_ISO, "ISO8601")
    if not date_format:
        day_first = _day_first(series[np.isnat(values)].tolist(), day_first)
        for pattern, order in ((_ISO, False), (_YEAR_LAST, day_first), (_MONTH_NAME, False)):
            parse(pattern, "mixed", bool(order))
    if np.isnat(values).any():
        remedy = f"in the format {date_format}." if date_format else "such as 2014-03-06."
        raise TimeError(texts[int(np.isnat(values).argmax())], f"is not a date {remedy}")
    return values, day_first


def _day_first(texts: Sequence[str], known: bool | None) -> bool | None:
    """The one order that fits every date written like 03/04/2014."""
    remedy = "Write dates as 2014-03-06, or train with data.date_format, such as %d/%m/%Y."
    order, undecided = known, None
    for match in filter(None, map(_YEAR_LAST.match, texts)):
        first, second = int(match[1]), int(match[2])
        if max(first, second) <= 12:
            undecided = undecided or match.string
        elif order not in (None, first > 12):
            raise TimeError(
                match.string, f"has day and month in another order than the rest. {remedy}"
            )
        elif first > 12 and len(match[3]) == 2:
            raise TimeError(match.string, f"could start with the day or with the year. {remedy}")
        else:
            order = first > 12
    if order is None and undecided:
        raise TimeError(undecided, f"could start with the day or with the month. {remedy}")
    return order


def _bin(values: np.ndarray, unit: str | float) -> np.ndarray:
    if not isinstance(unit, str):
        return np.floor(np.round(values / unit, 6)).astype(np.int64)
    shifted = values + _MONDAY if unit == "week" else values
    return shifted.astype(f"datetime64[{DATE_UNITS[unit]}]").astype(np.int64)


def _steps(values: np.ndarray, unit: str | float) -> int:
    return len(pd.unique(_bin(values, unit)))


def _date_unit(values: np.ndarray, facts: int, unit: str) -> str:
    """Days, unless there are too many, or a finer unit tells more and has 20 facts a step."""
    if unit in DATE_UNITS:
        return unit
    if unit != "auto":
        raise QuatkgError(f"data.time_unit={unit!r}: for dates use auto, {', '.join(DATE_UNITS)}.")
    steps = {name: _steps(values, name) for name in DATE_UNITS}
    chosen = next((n for n in ("day", "week", "month") if steps[n] <= MOST_STEPS), "year")
    for finer in ("hour", "minute", "second"):
        if steps[chosen] < steps[finer] <= min(facts / 20, MOST_STEPS):
            chosen = finer
    return chosen


def _number_unit(values: np.ndarray, facts: int, unit: str) -> float:
    """The least power of ten that leaves few enough steps for facts to share them."""
    if unit != "auto":
        if not _is_width(unit):
            raise QuatkgError(
                f"data.time_unit={unit!r}: the times are plain numbers, so give auto or the width"
                " of a bin, such as 10."
            )
        return float(unit)
    exponent = 0 if (values % 1 == 0).all() else -6
    while _steps(values, 10.0**exponent) > np.clip(facts / 2, 200, MOST_STEPS):
        exponent += 1
    return 10.0**exponent
