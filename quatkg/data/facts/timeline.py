"""From written times to ordered time steps."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from quatkg.data.reading.dates import TimeError
from quatkg.data.reading.times import NUMBER, TimeForm, read_times, require_one_day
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

_MONDAY = np.timedelta64(3, "D")  # NumPy's weeks start on a Thursday.


@dataclasses.dataclass(frozen=True)
class Timeline:
    """The bins of time in which something happened. Bin `bins[i]` is time step `i`.

    Attributes:
        unit: A name in `DATE_UNITS`, or the width of a bin where times are plain numbers.
        bins: In ascending order, counted in units from 1970, or from 0 for plain numbers.
        date_format: What the user gave in `data.date_format`.
        day_first: How the data writes dates such as 03/04/2014, if it has any.
        elapsed: Whether the numbers are seconds, written as in 47:37.
    """

    unit: str | float
    bins: Sequence[int]
    date_format: str = ""
    day_first: bool | None = None
    elapsed: bool = False

    @property
    def form(self) -> TimeForm:
        """How the data writes its times, and so how a query's are read."""
        kind = "dates" if isinstance(self.unit, str) else "elapsed" if self.elapsed else "numbers"
        return TimeForm(kind, self.day_first, self.date_format)

    def label(self, step: int) -> str:
        """The start of a step, as text."""
        start = self._starts(self.bins[step])
        if self.elapsed:
            return f"{start // 3600:.0f}:{start // 60 % 60:02.0f}:{start % 60:09.6f}".removesuffix(
                ".000000"
            )
        return str(start) if isinstance(self.unit, str) else f"{start:.15g}"

    def index(self) -> pd.Index:
        """The start of every step, as dates or as numbers."""
        return pd.Index(self._starts(self.bins), name="time")

    def clock(self) -> np.ndarray:
        """Each step's time since the first, counted in the usual gap between two steps."""
        bins = np.asarray(self.bins)
        usual = np.median(np.diff(bins)) if len(bins) > 1 else 1
        return ((bins - bins[0]) / usual).astype(np.float32)

    def _starts(self, bins: int | Sequence[int]) -> np.ndarray:
        if not isinstance(self.unit, str):
            return np.array(bins) * self.unit
        starts = np.array(bins).astype(f"datetime64[{DATE_UNITS[self.unit]}]")
        return starts - _MONDAY if self.unit == "week" else starts

    def locate(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The steps on either side of each time, and how far it lies towards the later one."""
        # Where the steps are years, a year alone is a date.
        whole = [re.sub(r"^\d{4}$", r"\g<0>-01", t) if self.unit == "year" else t for t in texts]
        values = read_times(whole, self.form)[0]
        wanted, bins = _bin(values, self.unit), np.asarray(self.bins)
        outside = (wanted < bins[0]) | (wanted > bins[-1])
        if outside.any():
            why = f"is outside the data's range, {self.label(0)} to {self.label(-1)}."
            raise TimeError({texts[row]: why for row in np.flatnonzero(outside).tolist()})
        before, after = np.searchsorted(bins, wanted, "right") - 1, np.searchsorted(bins, wanted)
        blend = (wanted - bins[before]) / np.maximum(bins[after] - bins[before], 1)
        return np.stack([before, after], axis=1), blend


def make_timeline(
    texts: Sequence[str], facts: int, unit: str = "auto", date_format: str = ""
) -> tuple[Timeline, np.ndarray]:
    """Bins the distinct written times of `facts` facts. Gives the timeline and their steps."""
    values, form = read_times(texts, TimeForm(date_format=date_format))
    require_one_day(texts, values, form)
    chosen = (_date_unit if values.dtype.kind == "M" else _number_unit)(values, facts, unit)
    bins, steps = np.unique(_bin(values, chosen), return_inverse=True)
    return Timeline(
        chosen, bins.tolist(), date_format, form.day_first, form.kind == "elapsed"
    ), steps


def is_unit(text: str) -> bool:
    """Whether `make_timeline` takes this unit, for dates or for plain numbers."""
    return text in ("auto", *DATE_UNITS) or _is_width(text)


def _is_width(text: str) -> bool:
    return bool(re.fullmatch(NUMBER, text)) and 0 < float(text) < np.inf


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
