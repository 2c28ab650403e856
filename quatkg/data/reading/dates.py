"""Reads dates and their times of day. What a text leaves open is never guessed."""

import datetime
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quatkg.errors import QuatkgError

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], "sept" if number == 9 else name)
}
_PARTS = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<year>\d{4}|\d\d)",
    "M": r"(?P<month>\d\d?)",
    "N": r"(?P<name>[a-z]{3,9})\.?",
    "D": r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    "Q": r"(?P<quarter>[1-4])",
    "s": r"[-/.] ?",
    "_": r"[-/., ]*",
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+)?"
# Where `first` and `second` stand, the column decides which is the day.
_DAYS = [
    re.compile(_WEEKDAY + form.format(**_PARTS), re.IGNORECASE | re.ASCII)
    for form in (
        r"{Y}{s}{M}(?:{s}{D}\.?)?",
        r"{Y}(?P<month>0\d|1[0-2])(?P<day>\d\d)",
        r"(?P<first>\d\d?){s}(?P<second>\d\d?){s}{y}",
        r"(?P<first>\d\d?)(?P<second>\d\d)(?P<year>(?:19|20)\d\d)",
        r"{M}{s}{Y}",
        r"{M}\.(?P<decade>\d{{3}})",  # 01.2020, after it has been read as a float.
        r"{Y}{_}m{M}",
        r"{D}{_}{N}{_}{y}",
        r"{N}{_}{D}[-/., ]+{y}",
        r"{N}{_}{Y}",
        r"{Y}{_}{N}(?:{_}{D})?",
        r"{Y}{_}q{Q}",
        r"q{Q}{_}{Y}",
        r"{Q}q{_}{Y}",
        r"{Y}{_}w(?P<week>\d\d?)(?:-(?P<weekday>[1-7]))?",
    )
]
_STAMP = (
    r"(?is)^(?P<day>.*?)(?:(?:T|[ ,:_]+(?:at )?)(?P<clock>\d\d?(?::\d\d| ?[ap]\.?m).*)"
    r"|(?P<last>\d)T(?P<compact>\d\d.*))?$"
)
_CLOCK = re.compile(
    r"(?P<hour>\d\d?)"
    r"(?:(?P<colon>:?)(?P<minute>[0-5]\d)(?:(?P=colon)(?P<second>[0-5]\d(?:[.,]\d+)?))?)?"
    r"[ \u202f]?(?:(?P<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)?"
    r" ?(?:(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?)?(?: \(\D*\))?",
    re.IGNORECASE | re.ASCII,
)
_NO_TIME = np.timedelta64("NaT", "us")
_REMEDY = "Write dates as 2014-03-06, or train with data.date_format, such as %d/%m/%Y."


class TimeError(QuatkgError):
    """Written times that cannot be used. `problems` says why for each, so its rows can be found."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        self.problems = {text: f"the time {text!r} {why}" for text, why in problems.items()}
        super().__init__(next(iter(self.problems.values())))


class _Day(NamedTuple):
    text: str
    parts: dict[str, str]


def read_dates(
    array: pa.Array, date_format: str, day_first: bool | None
) -> tuple[np.ndarray, bool | None]:
    """Distinct written dates as times in UTC, and the order of day and month if any needed one."""
    if date_format:
        values = _formatted(pd.Series(array.to_pylist(), dtype=object), date_format)
        # Queries and new rows may still be in ISO 8601.
        iso = np.isnat(values) & np.asarray(pc.match_substring_regex(array, r"^\d{4}-\d\d"))
        if iso.any():
            values[iso] = _spelled(array.filter(iso), None)[0]
    elif (quick := _iso(array)) is not None:
        values = quick
    else:
        values, day_first = _spelled(array, day_first)
    if np.isnat(values).any():
        why = "is not a date such as 2014-03-06. Write them alike, or set data.date_format."
        why = f"is not a date in the format {date_format}." if date_format else why
        raise TimeError(dict.fromkeys(array.filter(np.isnat(values)).to_pylist(), why))
    return values, day_first


def _iso(texts: pa.Array) -> np.ndarray | None:
    """The quick way, for dates that are all in ISO 8601."""
    for zone in (None, "UTC"):
        try:
            texts[:1].cast(pa.timestamp("us", zone))
            values = np.array(texts.cast(pa.timestamp("us", zone)).cast(pa.timestamp("us")))
            return values if values.min() >= np.datetime64("0001") else None
        except pa.ArrowInvalid:
            continue
    return None


def _formatted(texts: pd.Series, date_format: str) -> np.ndarray:
    if re.fullmatch("(%[YymdHMS])+", date_format):  # As a number, it has lost its leading zero.
        texts = texts.str.zfill(len(date_format) + 2 * ("%Y" in date_format))
    try:
        dates = pd.to_datetime(texts, format=date_format, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise QuatkgError(f"data.date_format={date_format!r} is invalid: {error}") from error
    dates = dates.dt.tz_localize(None)
    if "%y" in date_format:
        years = (dates.dt.year % 100).dropna().astype(int)
        _require_century(dict(zip(years, texts[years.index], strict=True)))
        dates = dates.mask(dates.dt.year >= 2050, dates - pd.DateOffset(years=100))
    return dates.to_numpy("datetime64[us]", copy=True)


def _spelled(texts: pa.Array, day_first: bool | None) -> tuple[np.ndarray, bool | None]:
    """Reads each distinct day and each distinct time of day once. NaT marks what is neither."""
    # In `Wed Oct 10 20:19:24 +0000 2018`, the year belongs with the day.
    moved = pc.replace_substring_regex(texts, r"^(.*?) (\d\d?:\d\d.*) (\d{4})$", r"\1 \3 \2")
    day, clock, last, compact = pc.extract_regex(moved, _STAMP).flatten()
    day, clock = (
        pc.binary_join_element_wise(*pair, "").dictionary_encode()
        for pair in ((day, last), (clock, compact))
    )
    firsts = texts.take(np.unique(day.indices, return_index=True)[1]).to_pylist()
    days = list(map(_Day, firsts, map(_day_parts, day.dictionary.to_pylist())))
    day_first = _day_first([each for each in days if "first" in each.parts], day_first)
    years = ((each.parts.get("year", ""), each.text) for each in days)
    _require_century({int(year): text for year, text in years if len(year) == 2})
    dates = np.array([_date(each.parts, day_first) for each in days], "datetime64[us]")
    clocks = np.array(list(map(_time_of_day, clock.dictionary.to_pylist())), "timedelta64[us]")
    values = dates[day.indices] + clocks[clock.indices]
    # Only a day has a time of day.
    spans = np.array([not each.parts.keys() & {"day", "first", "weekday"} for each in days])
    values[spans[day.indices] & np.asarray(pc.not_equal(clock, ""))] = np.datetime64("NaT")
    return values, day_first


def _day_parts(text: str) -> dict[str, str]:
    match = next(filter(None, (form.fullmatch(text) for form in _DAYS)), None)
    return {part: value for part, value in match.groupdict().items() if value} if match else {}


def _day_first(days: Sequence[_Day], known: bool | None) -> bool | None:
    """The one order that fits every date written like 03/04/2014."""
    order = known
    for text, parts in days:
        first, second = int(parts["first"]), int(parts["second"])
        if (first > 12) == (second > 12):
            continue
        if order not in (None, first > 12):
            raise TimeError({text: f"has day and month in another order than the rest. {_REMEDY}"})
        if first > 12 and len(parts["year"]) == 2 and not known:
            raise TimeError({text: f"could start with the day or with the year. {_REMEDY}"})
        order = first > 12
    if order is None and days:
        why = f"could start with the day or with the month. {_REMEDY}"
        raise TimeError({day.text: why for day in days})
    return order


def _require_century(years: Mapping[int, str]) -> None:
    """Years of two digits are from 1950 to 2049, unless they run across that limit."""
    if max(years, default=0) >= 50 and (early := years.keys() & range(35, 50)):
        why = "could be in either century, which data.date_format cannot settle."
        raise TimeError({years[min(early)]: f"{why} Write years with four digits."})


def _date(parts: Mapping[str, str], day_first: bool | None) -> datetime.date | None:
    if not parts:
        return None
    number = {part: int(value) for part, value in parts.items() if part != "name"}
    year = number["year"] if "year" in number else 10 * number["decade"]
    if len(parts.get("year", "")) == 2:
        year += 2000 if year < 50 else 1900
    month, day = number.get("month", 3 * number.get("quarter", 0) - 2), number.get("day", 1)
    if "name" in parts:
        month = _MONTH_NUMBERS.get(parts["name"].lower(), 0)
    if "first" in parts:
        day, month = (number["first"], number["second"])[:: 1 if day_first else -1]
    try:
        if "week" in parts:
            return datetime.date.fromisocalendar(year, number["week"], number.get("weekday", 1))
        return datetime.date(year, month, day)
    except ValueError:
        return None


def _time_of_day(text: str) -> np.timedelta64:
    """The time since the day's midnight in UTC."""
    if not (match := _CLOCK.fullmatch(text or "0")):
        return _NO_TIME
    hour, minute, hours, minutes = (
        int(match[part] or 0) for part in ("hour", "minute", "hours", "minutes")
    )
    if match["half"]:
        if not 1 <= hour <= 12:
            return _NO_TIME
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    second, _, fraction = (match["second"] or "0").replace(",", ".").partition(".")
    if (seconds := 3600 * hour + 60 * minute + int(second)) > 86400:
        return _NO_TIME
    seconds -= (3600 * hours + 60 * minutes) * (-1 if match["sign"] == "-" else 1)
    return np.timedelta64(seconds * 10**6 + int(fraction[:6].ljust(6, "0")), "us")
