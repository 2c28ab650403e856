"""Long tables as people save them."""

import gzip

import numpy as np
import pandas as pd
import pytest

from quatkg.data.reading.writing import csv_chunks, write_table
from quatkg.data.series.reader import load_panel
from quatkg.errors import QuatkgError

FRAME = pd.DataFrame(
    {
        "ticker": ["NA", "NA", "NA", "007", "007", "7"],
        "date": [
            "2014-03-02",
            "2014-03-10",
            "2014-03-25",
            "2014-03-02",
            "2014-03-25",
            "2014-03-10",
        ],
        "sector": ["Oil", "Oil", "Oil", "Food", "Food", "Oil"],
        "price": [1.5, np.nan, 1234.25, -0.001, 1e7, 3.0],
        "volume": [12345678901, 2000, 3, np.nan, 5, 6000],
    }
)
CSV = FRAME.to_csv(index=False)
DAY_FIRST = pd.to_datetime(FRAME["date"]).dt.strftime("%d/%m/%Y")


def grouped(marks):
    """The numbers with thousands set apart, as a spreadsheet shows them."""
    columns = {"price": "{:,.3f}", "volume": "{:,.0f}"}
    shown = {name: FRAME[name].map(form.format, "ignore") for name, form in columns.items()}
    return FRAME.assign(
        **{k: v.str.translate(str.maketrans(",.", marks)) for k, v in shown.items()}
    )


VARIANTS = {
    "clean.csv": CSV,
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t"),
    "decimal-commas.csv": FRAME.to_csv(index=False, sep=";", decimal=","),
    "decimal-commas.tsv": FRAME.to_csv(index=False, sep="\t", decimal=","),
    "semicolons-and-points.csv": FRAME.to_csv(index=False, sep=";"),
    "thousands.csv": grouped(",.").to_csv(index=False),
    "german-thousands.csv": grouped(".,").to_csv(index=False, sep=";"),
    "french-thousands.csv": grouped("\xa0,").to_csv(index=False, sep=";"),
    "swedish-minus.csv": FRAME.to_csv(index=False, sep=";", decimal=",").replace(";-", ";−"),
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "title.csv": "Prices by date\n\n" + CSV.replace("\n", "\n,,,,\n"),
    "spare-columns.csv": CSV.replace("\n", ",,\n"),
    "spaces.csv": CSV.replace(",", " , "),
    "r.csv": FRAME.to_csv(na_rep="NA", quoting=1),
    "excel.csv": FRAME.to_csv(index=False, na_rep="#N/A"),
    "null.csv": FRAME.to_csv(index=False, na_rep="null"),
    "reordered.csv": FRAME.iloc[::-1, [1, 3, 2, 4, 0]]
    .rename(columns=str.upper)
    .to_csv(index=False),
    "other-words.csv": CSV.replace("ticker,date", "firm,trade_date"),
    "day-first.csv": FRAME.assign(date=DAY_FIRST).to_csv(index=False),
    "steps.csv": FRAME.assign(date=[2, 10, 100, 2, 100, 10]).to_csv(index=False),
    "milliseconds.csv": CSV.replace("2014-03-", "2014-03-01T10:00:00.0"),
    "repeated-row.csv": CSV + CSV.splitlines()[2].replace("2014-03-10", "2014/3/10"),
    "own-output.csv": b"".join(csv_chunks(FRAME)).decode(),
}


def read(tmp_path, content, name="table.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_panel(tmp_path / name, **options)


def assert_clean(panel):
    assert panel.items == ["007", "7", "NA"] and panel.lengths.tolist() == [2, 1, 3]
    assert [name.lower() for name in panel.features] == ["price", "volume"]
    for j, name in enumerate(["price", "volume"]):
        np.testing.assert_array_equal(panel.column(j), FRAME[name].iloc[[3, 4, 5, 0, 1, 2]])


@pytest.mark.parametrize("name", VARIANTS)
def test_a_saved_table_reads_as_the_clean_one(tmp_path, name):
    assert_clean(read(tmp_path, VARIANTS[name], name))


def test_frames_and_binary_files_read_as_the_clean_table(tmp_path):
    assert_clean(read(tmp_path, gzip.compress(CSV.encode()), "table.csv.gz"))
    typed = FRAME.assign(
        date=pd.to_datetime(FRAME["date"]), ticker=FRAME["ticker"].astype("category")
    )
    text = FRAME.astype(str).assign(price=FRAME["price"].astype(object))
    for frame in (FRAME, typed, text, FRAME.convert_dtypes(), typed.set_index(["date", "ticker"])):
        assert_clean(load_panel(frame))
        for name in ("out.parquet", "out.csv", "out.csv.gz"):
            write_table(frame, tmp_path / name)
            assert_clean(load_panel(tmp_path / name))


def test_compact_dates_are_dates_in_a_frame_as_in_a_file(tmp_path):
    compact = FRAME.assign(date=FRAME["date"].str.replace("-", "").astype(int))
    for panel in (load_panel(compact), read(tmp_path, compact.to_csv())):
        np.testing.assert_array_equal(panel.times, load_panel(FRAME).times)


def test_points_are_thousands_beside_decimal_commas(tmp_path):
    panel = read(tmp_path, "item;time;a;b\nx;1;1,5;1.234\nx;2;2,25;12.000\n")
    assert panel.column(1).tolist() == [1234, 12000]


def test_numbers_and_labels_are_written_as_they_were_read(tmp_path):
    labels = ["nan", "TRUE", "1e5", "Côte d'Ivoire", 'Sam "Ace" Lee', "a,b", "=1+1", "-3", "a\nb"]
    values = [12345678901, 0.1, -1e-3, 1e7, 1 / 3, 1e22, 12345678901.5, -7, 0]
    frame = pd.DataFrame({"item": labels, "time": 1, "=x": values})
    text = b"".join(csv_chunks(frame)).decode()
    assert (
        "item,time,'=x\nnan,1,12345678901\n" in text and "'=1+1" in text and "\n-3,1,-7\n" in text
    )
    back = read(tmp_path, text).frame
    assert back["item"].tolist() == labels and back["=x"].tolist() == values


def test_other_columns_pass_through_and_the_log_names_them(tmp_path, log):
    more = FRAME.assign(zip=["00501", "10001"] * 3, big=2**60 + 1, flag=True, empty="")
    for panel in (read(tmp_path, more.to_csv(index=False)), load_panel(more)):
        assert_clean(panel)
        assert panel.frame["zip"][0] == "00501" and int(panel.frame["big"][0]) == 2**60 + 1
    assert log.text.count("sector, zip, big, flag, empty") == 2
    assert_clean(load_panel(FRAME.assign(grade=pd.Categorical([1, 2] * 3))))
    assert load_panel(FRAME, features=["Volume"]).features == ["volume"]


def test_the_item_column_is_found_or_asked_for():
    def items(frame, **options):
        return load_panel(frame, **options).items

    numbered = FRAME.drop(columns="sector").assign(ticker=[10, 10, 10, 9, 9, 2])
    assert items(numbered.rename(columns={"ticker": "store_id"})) == ["2", "9", "10"]
    assert items(numbered.rename(columns={"ticker": "store"}), item_column="store") == [
        "2",
        "9",
        "10",
    ]
    assert items(FRAME.assign(name=FRAME["ticker"] + " Inc")) == ["007", "7", "NA"]
    assert items(FRAME[:3][["date", "price"]]) == [""]
    apart = FRAME.rename(columns={"ticker": "name"}).assign(date=range(6), sector="Oil")
    assert items(apart.iloc[:, ::-1]) == ["007", "7", "NA"]
    for unclear in (numbered, FRAME.assign(owner=FRAME["ticker"] + " Inc")):
        with pytest.raises(QuatkgError, match="data.item_column"):
            items(unclear.rename(columns={"ticker": "store"}))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("1234.25", "inf"), "row 4: inf in the column price"),
        (CSV.replace("1234.25", "twelve"), "row 4: 'twelve' in the column price is not a number"),
        (CSV + "NA,2014-03-10,Oil,9,2000\n", "rows 3 and 8: both are for NA at 2014-03-10.*price"),
        (CSV + "NA,2014-03-11\n", "row 8: 2 cells"),
        (CSV + ",2014-03-11,Oil,1,2\n", "row 8: the item is empty"),
        (CSV + "NA,,Oil,1,2\n", "row 8: the time is empty"),
        (CSV + "NA,soon,Oil,1,2\n", "row 8: the time 'soon'"),
        ("item,time,a\nx,03/04/2014,1\n", "data.date_format"),
        ("item\ttime\ta\nx\t1\t1,234\n", "row 2: the comma in '1,234'.*decimals or thousands"),
        (CSV.replace("date", "when"), "no time column.*data.time_column"),
        (CSV.replace("sector", "time"), "date, time could each be the time"),
        (CSV.replace("volume", "price"), "two columns named 'price'"),
        ("item,time,a\nx,1,5 kg\n", "no column of numbers"),
        (CSV.replace("Oil", "Öl").encode("latin-1"), "row 2: not UTF-8"),
        ("", "empty"),
        ("item,time,a\n", "no rows"),
    ],
)
def test_a_bad_table_gets_a_message(tmp_path, content, message):
    with pytest.raises(QuatkgError, match=f"table.csv.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "arrays", [[], [np.ones(3)], [np.ones((2, 2)), np.ones((2, 3))], [np.ones((0, 2))], [[["a"]]]]
)
def test_bad_arrays_get_a_message(arrays):
    with pytest.raises(QuatkgError, match="one array of numbers for each item"):
        load_panel(arrays)
