import numpy as np
import pandas as pd
import pytest

from quatkg import QuatkgError
from quatkg.data.facts.timeline import make_timeline


def labels(texts, facts=1000, **options):
    timeline, steps = make_timeline(texts, facts, **options)
    return [timeline.label(step) for step in steps]


@pytest.mark.parametrize(
    "texts",
    [
        ["2014-04-25", "2014-03-06"],
        ["2014/4/25", "2014/3/6"],
        ["25 Apr 2014", "March 6, 2014"],
        ["25-Apr-14", "06-Mar-14"],
        ["2014-04-25T10:00:00Z", "2014-03-07T00:30:00+02:00"],
        ["20140425", "20140306"],
        ["25/04/2014", "06/03/2014"],
        ["25.04.2014 09:00", "6.3.2014 17:00"],
        ["4/25/2014", "3/6/2014"],
        ["4/25/14", "3/6/14"],
        ["25/04/2014", "2014-03-06"],
        ["25042014", "6032014"],
        ["Friday, April 25th, 2014 at 9:05\u202fPM", "06MAR2014:10:00:00"],
        ["Fri Apr 25 20:19:24 +0000 2014", "05/Mar/2014:23:55:36 -0700"],
        ["20140425T101500Z", "2014-W10-4"],
    ],
)
def test_dates_in_any_spelling(texts):
    assert labels(texts) == ["2014-04-25", "2014-03-06"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["12.2019", "01.2020", "3.202"], ["2019-12-01", "2020-01-01", "2020-03-01"]),
        (["12/2023", "Jan 2024", "2024M02"], ["2023-12-01", "2024-01-01", "2024-02-01"]),
        (["2023Q4", "Q1 2024", "2024-Q2"], ["2023-10-01", "2024-01-01", "2024-04-01"]),
        (["2023-W52", "2024W01"], ["2023-12-25", "2024-01-01"]),
        (["30-Dec-65", "30-Dec-05"], ["1965-12-30", "2005-12-30"]),
        (["47:37", "0:07", "100:00"], ["47:37:00", "0:07:00", "100:00:00"]),
    ],
)
def test_months_quarters_weeks_and_elapsed_times(texts, expected):
    assert labels(texts) == expected


def test_an_offset_after_gmt_keeps_its_sign():
    texts = ["Sun Oct 27 2024 02:30:00 GMT+0200 (CEST)", "Sun Oct 27 2024 02:00:00 GMT+0100"]
    assert labels(texts, unit="minute") == ["2024-10-27T00:30", "2024-10-27T01:00"]


def test_a_format_reads_numbers_that_lost_a_zero_and_years_of_two_digits():
    assert labels(["1022024", "5012024"], date_format="%d%m%Y") == ["2024-02-01", "2024-01-05"]
    assert labels(["01/02/65", "01/02/05"], date_format="%d/%m/%y") == ["1965-02-01", "2005-02-01"]
    assert labels(["300124", "10224"], date_format="numbers") == ["300124", "10224"]
    assert labels(["201112", "201201"]) == ["201112", "201201"]


@pytest.mark.parametrize("unit", ["year", "month", "week", "hour"])
def test_a_steps_label_is_a_query_for_that_step(unit):
    timeline, _ = make_timeline(["2014-03-06 10:59", "2016-05-01 00:00"], 2, unit)
    assert timeline.locate([timeline.label(1), timeline.label(0)])[0].tolist() == [[1, 1], [0, 0]]


def test_numbers_are_ordered_as_numbers():
    timeline, steps = make_timeline(["10", "100", "2", "-3", "2.0"], 5)
    assert steps.tolist() == [2, 3, 1, 0, 1] and timeline.label(3) == "100"
    assert labels(["0.3", "0.1", "0.25"]) == ["0.3", "0.1", "0.25"]


@pytest.mark.parametrize(
    "texts",
    [
        ["03/04/2014", "05/06/2014"],
        ["25/04/2014", "04/25/2014"],
        ["14-03-06", "14-04-07"],
        ["01022024", "02022024"],
        ["300124", "010224"],
        ["122023", "012024"],
        ["30.01", "01.02"],
        ["2019.9", "2019.10"],
        ["1-Jan-45", "1-Jan-55"],
        ["23:50", "00:10"],
    ],
)
def test_ambiguous_dates_name_the_setting(texts):
    with pytest.raises(QuatkgError, match="data.date_format"):
        labels(texts)


@pytest.mark.parametrize(
    "text",
    [
        "6 March",
        "March 25",
        "10:30",
        "7",
        "2014-13-01",
        "2014-25-03",
        "0000-07-11",
        "2014-08T23",
        "2014-03-08 14:3148",
    ],
)
def test_a_part_of_a_date_is_not_completed_by_guessing(text):
    with pytest.raises(QuatkgError, match="is not a date"):
        labels(["2014-03-06", "2014-03-07", text])


def test_a_date_format_settles_the_order_and_queries_may_still_be_iso():
    timeline, _ = make_timeline(["03/04/2014", "05/06/2014"], 2, date_format="%d/%m/%Y")
    assert timeline.locate(["2014-04-03", "05/06/2014"])[0].tolist() == [[0, 0], [1, 1]]


def test_queries_follow_the_datas_order_of_day_and_month():
    timeline, _ = make_timeline(["01/04/2014", "21/04/2014"], 2)
    times, blend = timeline.locate(["06/04/2014"])
    assert times.tolist() == [[0, 1]] and blend.tolist() == [0.25]


@pytest.mark.parametrize(
    ("unit", "label"),
    [("hour", "2014-03-06T10"), ("week", "2014-03-03"), ("month", "2014-03"), ("year", "2014")],
)
def test_a_unit_sets_the_bins(unit, label):
    assert labels(["2014-03-06 10:59:59"], unit=unit) == [label]


@pytest.mark.parametrize(("days", "unit"), [(200, "day"), (2, "hour"), (365 * 40, "week")])
def test_times_to_the_second_are_binned(days, unit):
    seconds = 1_400_000_000 + np.random.default_rng(0).integers(days * 86400, size=20_000)
    dates = pd.to_datetime(seconds, unit="s").astype(str).tolist()
    assert make_timeline(dates, len(dates))[0].unit == unit
    assert 100 < len(make_timeline(seconds.astype(str).tolist(), len(dates))[0].bins) <= 5000
