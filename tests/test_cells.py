"""Numbers, codes and key columns: the one reading that is possible, or a message."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from quatkg import QuatkgError
from quatkg.data.reading.cells import Dialect
from quatkg.data.reading.labels import Vocabulary
from quatkg.data.reading.writing import csv_chunks, write_table
from quatkg.data.series.reader import load_panel
from quatkg.data.series.stacking import stack_panels


@pytest.fixture
def read(tmp_path):
    def read(sep=",", options=None, **columns):
        rows = len(next(iter(columns.values())))
        table = pd.DataFrame({"item": "a", "time": range(rows)} | columns)
        table.to_csv(tmp_path / "table.csv", sep=sep, index=False)
        return load_panel(tmp_path / "table.csv", **options or {})

    return read


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,200", "", "-$5", "$990.50", "7"], [1200, np.nan, -5, 990.5, 7]),
        (["5%", "", "7.3 %", "-0.1%"], [0.05, np.nan, 0.073, -0.001]),
        (["(12.5)", "3", "($4)", "$(1,000)"], [-12.5, 3, -4, -1000]),
        (["1.234,50 €", "-3,25 €"], [1234.5, -3.25]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["1e-05", "1E+05", "2.5E3"], [1e-5, 1e5, 2500]),
    ],
)
def test_numbers_as_spreadsheets_show_them(read, cells, values):
    np.testing.assert_array_equal(read(x=cells).column(0), values)


@pytest.mark.parametrize(
    ("sep", "columns", "message"),
    [
        (",", {"x": ["1.085", "1.091"], "y": ["20", "20,5"]}, "'20,5' .y, row 3.*data.decimal"),
        (";", {"x": ["1.085", "1.091"], "y": ["20", "20,5"]}, "'20,5' .y, row 3.*data.decimal"),
        (";", {"x": ["1.085", "1.091", "1,1"]}, "'1.085'.*decimals or thousands"),
        (",", {"x": ["1.085", "1.091"], "y": ["1,5", "2,5"]}, "data.decimal"),
        ("\t", {"x": ["1.250", "987"]}, "data.decimal"),
        (";", {"x": ["1.085", "1.091"]}, "data.decimal"),
        (",", {"x": ["1.5", "2.5"], "y": ["20", "20,5"]}, "different decimal marks"),
        (",", {"x": ["$1", "$2", "$3%"]}, "row 4: '.3%' in the column x is not a number"),
        (",", {"x": ["5%", "6"]}, "row 3: '6' is not in the unit"),
        (",", {"x": ["$5", "€6"]}, "row 3: '€6' is not in the unit"),
        (",", {"x": ["?", "?", "?", "1.5", "2.5"]}, "row 2: '.' in the column x is not a number"),
        (",", {"x": ["1", "2", "0x1F"]}, "row 4: '0x1F' in the column x is not a number"),
    ],
)
def test_a_doubtful_number_is_named(read, sep, columns, message):
    with pytest.raises(QuatkgError, match=message):
        read(sep, **columns)


@pytest.mark.parametrize(("mark", "value"), [(".", 1.085), (",", 1085)])
def test_the_setting_decides_the_mark_and_the_log_names_it(read, log, mark, value):
    assert read(";", {"dialect": Dialect(decimal=mark)}, x=["1.085"]).column(0) == value
    assert f"separated by ';', with the decimal mark '{mark}'. The item is item" in log.text


def test_new_rows_follow_the_fits_mark_unit_and_kind_of_time(read):
    fit = {"like": read(";", x=["50,13", "49,9"], y=["1.241", "1.300"]).schema}
    assert read(";", fit, x=["51"], y=["1.250"]).column(1) == 1250
    assert read(",", fit, x=["51.5"], y=["1.250"]).column(1) == 1.25
    assert read(";", fit, x=["1"], y=["1"], time=[20240101]).times == 20240101
    with pytest.raises(QuatkgError, match="'51.5' in the column x is not a number"):
        read(";", fit, x=["51.5"], y=["1.250"])
    with pytest.raises(QuatkgError, match="decimals or thousands"):
        read(",", fit, x=["51"], y=["1.250"])
    for first, later in (("5%", "6"), ("5", "6%"), ("$5", "£6")):
        with pytest.raises(QuatkgError, match="not in the unit"):
            read(",", {"like": read(x=[first]).schema}, x=[later])


def test_codes_come_back_as_typed(read):
    codes = {
        "card": ["9007199254740993", "", "17"],
        "lot": ["12E3", "14E2", "15E999"],
        "status": ["0x1F", "0x20", "0xFF"],
        "release": ["1.9", "1.10", "1.11"],
        "appVersion": ["1.10", "", "2.20"],
        "order_id": ["5", "", "7"],
    }
    panel = read(y=["1.10", "", "2.5"], **codes)
    lines = [line.split(",") for line in b"".join(csv_chunks(panel.frame)).decode().splitlines()]
    assert panel.features == ["y"]
    assert {name: cells for name, *cells in list(zip(*lines, strict=True))[3:]} == codes


def test_long_ids_survive_blanks_and_rows_that_lack_them(read, tmp_path):
    ids = [2**62 + 1, 2**62 + 2]
    columns = {"item": ["a", "a"], "time": [0, 1], "x": [1.5, 2.5], "key": ids}
    pyarrow.parquet.write_table(pa.table(columns | {"key": [ids[0], None]}), tmp_path / "a.parquet")
    assert load_panel(tmp_path / "a.parquet").frame["key"][0] == ids[0]
    first = load_panel(pd.DataFrame(columns))
    row = pd.DataFrame({"item": ["a"], "time": 2, "x": 3.5})
    for later in (row, row.assign(key=np.nan), row.assign(key=np.uint64(5))):
        whole = stack_panels([first, load_panel(later, like=first.schema)], Vocabulary(["a"]))[
            0
        ].frame
        assert [int(key) for key in whole["key"][:2]] == ids


def test_times_in_nanoseconds_stay_apart(read):
    assert read(x=[1.5, 2.5], time=[2**62 + 2, 2**62 + 1]).column(0).tolist() == [2.5, 1.5]


def test_elapsed_times_and_times_of_one_day(read):
    assert read(x=[1, 2, 3], time=["47:37", "00:07", "24:00"]).column(0).tolist() == [2, 3, 1]
    assert read(x=[1, 2], time=["9:30", "10:00"]).times.tolist() == [34200, 36000]
    spans = pd.DataFrame({"time": pd.to_timedelta(["47h", "5min"]), "x": [1.5, 2.5]})
    assert load_panel(spans).times.tolist() == [300, 47 * 3600]
    with pytest.raises(QuatkgError, match="has no date"):
        read(x=[1, 2], time=["23:50", "00:10"])
    steps = read(";", x=["1,5", "2,5"], time=["1.000", "999,5"])
    assert steps.times.tolist() == [999.5, 1000]


RNG = np.random.default_rng(0)
DAYS = pd.DataFrame({"server": np.repeat(["a", "b"], 20), "day": np.tile(np.arange(20), 2)})
DAYS["load"] = RNG.normal(size=40)


def test_a_measured_time_is_a_feature_and_not_the_time():
    for name, values in {"response_time": RNG.random(40), "waitTime": RNG.permutation(40)}.items():
        schema = load_panel(DAYS.assign(**{name: values, "T": RNG.random(40)})).schema
        assert schema.time_column == "day" and schema.features == ["load", name, "T"]
        with pytest.raises(QuatkgError, match="no time column"):
            load_panel(DAYS.assign(**{name: values}).rename(columns={"day": "when"}))
    for rival in ({"time": RNG.random(40)}, {"birth_date": "1990-01-01"}):
        with pytest.raises(QuatkgError, match="could each be the time.*data.time_column"):
            load_panel(DAYS.assign(**rival))
    dated = DAYS.assign(date=pd.Timestamp("2024") + pd.to_timedelta(DAYS["day"], "D"))
    assert load_panel(dated).schema.time_column == "date"


STAYS = pd.DataFrame({"time": np.arange(40), "hr": RNG.integers(50, 90, 40), "ward": "ICU"})


@pytest.mark.parametrize("name", ["PatientID", "userId", "station", "store", "bed"])
def test_numbered_items_with_no_time_in_common_are_not_one_series(name):
    table = STAYS.assign(**{name: np.tile([101, 102, 103, 104], 10)})
    if name.lower().endswith("id"):
        assert load_panel(table).items == ["101", "102", "103", "104"]
    else:
        with pytest.raises(QuatkgError, match=f"{name} could name items.*data.item_column"):
            load_panel(table)
    assert load_panel(table, item_column="none").items == [""]


def test_counts_and_flags_are_features_of_one_series():
    table = STAYS.assign(awake=np.arange(40) % 2, weekday=np.arange(40) % 7)
    assert load_panel(table).features == ["hr", "awake", "weekday"]


def test_a_header_of_two_levels_is_named(tmp_path):
    names = pd.MultiIndex.from_product([["Close", "High"], ["ZZZ"]], names=["Price", "Ticker"])
    table = pd.DataFrame(1.5, pd.date_range("2024-01-02", periods=3, name="Date"), names)
    table.to_csv(tmp_path / "a.csv")
    table.to_parquet(tmp_path / "a.parquet")
    for source in (table, tmp_path / "a.csv", tmp_path / "a.parquet"):
        with pytest.raises(QuatkgError, match="has a header of (2 levels|several rows)"):
            load_panel(source)
    assert load_panel(table.stack(future_stack=True)).items == ["ZZZ"]


SHEET = pd.DataFrame(
    {
        "item": ["=1+1", "{=A1}", "007", "http://a.example"],
        "date": pd.date_range("2024-01-01", periods=4),
        "x": [1.085, np.nan, -2, 1e-7],
        "key": 2**62 + np.arange(4),
    }
)


def test_a_workbook_keeps_text_dates_and_long_ids(tmp_path):
    write_table(SHEET, tmp_path / "a.xlsx")
    back = load_panel(tmp_path / "a.xlsx").frame.astype({"key": int})
    pd.testing.assert_frame_equal(back, SHEET, check_dtype=False)
    zoned = SHEET.assign(date=SHEET["date"].dt.tz_localize(datetime.UTC))
    write_table(zoned, tmp_path / "b.xlsx")
    np.testing.assert_array_equal(load_panel(tmp_path / "b.xlsx").times, load_panel(SHEET).times)


def test_a_workbooks_table_is_found_under_a_title_and_beside_notes(tmp_path):
    table = SHEET.assign(item="a").drop(columns="key")

    def save(**sheets):
        with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
            pd.DataFrame([["Read me"]]).to_excel(writer, sheet_name="Notes", index=False)
            for name, sheet in sheets.items():
                sheet.to_excel(writer, sheet_name=name, startrow=2, startcol=1, index=False)
                writer.sheets[name].write("A1", "Prices")
        return tmp_path / "a.xlsx"

    pd.testing.assert_frame_equal(load_panel(save(one=table)).frame, table, check_dtype=False)
    with pytest.raises(QuatkgError, match="row 5: 'soon' in the column x"):
        load_panel(save(one=table.assign(x=[1, "soon", 3, 4])))
    with pytest.raises(QuatkgError, match="'1.085' in the column x is not a number"):
        load_panel(save(one=table.assign(x=[1.085, "1,5", "2,5", "3,5"])))
    with pytest.raises(QuatkgError, match="the sheets one, two could each be the table"):
        load_panel(save(one=table, two=table))
    (tmp_path / "a.xlsx").write_text("item,time\n")
    with pytest.raises(QuatkgError, match="cannot be read as a workbook"):
        load_panel(tmp_path / "a.xlsx")


def test_a_table_is_written_as_named_or_not_at_all(tmp_path):
    for name in ("a.tsv", "a.tsv.gz"):
        write_table(SHEET, tmp_path / name)
        assert list(pd.read_csv(tmp_path / name, sep="\t")) == list(SHEET)
    too_much = {"a.xls": SHEET, "a.xlsx": pd.DataFrame({"x": np.zeros(2**20)})}
    for name, table in (too_much | {"b.xlsx": SHEET.assign(item="x" * 40_000)}).items():
        with pytest.raises(QuatkgError, match="(?i)csv"):
            write_table(table, tmp_path / name)
        assert not (tmp_path / name).exists()
