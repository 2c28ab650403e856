"""Graphs of triples, StockKG and the indicators."""

import gzip

import numpy as np
import pandas as pd
import pytest

import quatkg
from quatkg.data.series import indicators, links
from quatkg.data.series.reader import load_panel
from quatkg.data.sources import downloads
from quatkg.errors import QuatkgError

STOCKKG = {
    "COMPentity2id2symbol.csv": 'Apple,9,AAPL \r\nOther,9,AOS\r\n"N, Inc",5,nan\r\nN,6,nan\r\n'
    "Bad,7 x,\r\nNone,8,\r\n",
    "entity2id.txt": "id\tname\ttype\ttype_id\n0\tIT\tS\t1\n1\tParis\tG\t2\n2\tParis\tP\t0\n",
    "relation2id.txt": "Has\t0\nOperate_In\t1",
    "relations.txt": "0\t0\t9\n0\t0\t9\n1\t1\t5\n2\t0\t6\n3\t0\t6\n0\t-1\t5\n0\t0\t8\n9\t0\t0\n",
}


def test_stockkg_is_read_by_name_with_its_quirks(tmp_path, monkeypatch):
    (tmp_path / "stockkg").mkdir()
    for name, text in STOCKKG.items():
        (tmp_path / "stockkg" / name).write_bytes(text.encode())
    ids = {name: downloads.blob_id(text.encode()) for name, text in STOCKKG.items()}
    monkeypatch.setitem(downloads.DATASETS, "stockkg", downloads.Dataset("unused:", ids))
    monkeypatch.setenv("QUATKG_CACHE", str(tmp_path))
    assert links.load_triples("stockkg").to_numpy().tolist() == [
        ["#3", "Has", "nan"],
        ["IT", "Has", "AAPL"],
        ["Paris #1", "Operate_In", "nan"],
        ["Paris #2", "Has", "nan"],
    ]
    with pytest.raises(QuatkgError, match="has no COMP"):
        links.load_triples(tmp_path)


@pytest.mark.parametrize(
    "content",
    ["Oil,in,NA\nOil,in,B\n", "Tail;Head;Relation;Note\nNA;Oil;in;\nB;Oil;in;x\nB;Oil;in;y\n"],
)
def test_triples_are_linked_to_items_and_counted(tmp_path, content):
    (tmp_path / "links.csv").write_text(content)
    triples = links.load_triples(tmp_path / "links.csv")
    assert triples.equals(links.load_triples([("Oil", "in", "B"), ("Oil", "in", "NA")]))
    assert links.link(triples, ["A", "C", "NA"], 2).triples.tolist() == [[0, 0, 2]]
    counts = links.summary(triples, ["A", "C", "NA"])
    assert counts == {"links": 1, "items_without_links": 2, "tails_not_in_table": 1}
    with pytest.raises(QuatkgError, match=r"Items read \['na.us'\], and tails \['NA'\]"):
        links.link(triples, ["na.us"], 2)
    with pytest.raises(QuatkgError, match="swap the head and tail"):
        links.link(triples, ["Oil"], 2)


@pytest.mark.parametrize(
    ("content", "message"), [("a,b\n", "columns of a graph"), ("a,,c\nd,e,f\n", "row 1")]
)
def test_a_bad_graph_gets_a_message(tmp_path, content, message):
    (tmp_path / "links.csv").write_text(content)
    with pytest.raises(QuatkgError, match=message):
        links.load_triples(tmp_path / "links.csv")


def prices(rows):
    rng = np.random.default_rng(0)
    close = 50 * np.exp(0.03 * rng.normal(size=rows).cumsum())
    columns = [
        close * rng.uniform(*span, rows) for span in ((0.99, 1.01), (1.01, 1.03), (0.97, 0.99))
    ]
    return pd.DataFrame(
        np.c_[*columns, close, rng.integers(1, 999, rows)], columns=indicators.PRICES
    )


@pytest.mark.parametrize("rows", [1, 12, 29, 47, 90])
def test_no_indicator_depends_on_a_later_row(rows):
    whole = indicators.indicators(prices(150))
    assert whole.shape == (150, 82) and np.isfinite(whole[90:]).all(axis=None)
    pd.testing.assert_frame_equal(indicators.indicators(prices(150)[:rows]), whole[:rows])


def test_indicators_follow_the_rows_and_are_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("QUATKG_CACHE", str(tmp_path))
    table = prices(200).assign(item=np.repeat(["a", "b"], 100), time=np.arange(200) % 100)
    first = indicators.add_indicators(load_panel(table[::-1]))
    expected = indicators.indicators(table[100:][list(indicators.PRICES)]).to_numpy()
    np.testing.assert_array_equal(first.frame.sort_index().iloc[100:, 7:], expected)
    monkeypatch.setattr(indicators, "indicators", None)
    assert len(indicators.add_indicators(load_panel(table)).features) == 87


@pytest.mark.slow
@pytest.mark.real_data
def test_the_stock_files_are_the_published_ones(data_folder):
    for file, expected in downloads.DATASETS["stockkg"].files.items():
        assert downloads.blob_id((data_folder / "stockkg" / file).read_bytes()) == expected
    table = gzip.decompress((data_folder / "stocks/sp500.csv.gz").read_bytes())
    assert [downloads.blob_id(table)] == list(downloads.DATASETS["sp500"].files.values())


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize(
    ("file", "pattern", "sizes"),
    [
        ("sp500.csv.gz", "rows", [505, 619_040, 5, 27]),
        ("us-irregular.parquet", "cells", [140, 564_560, 6, 0]),
    ],
)
def test_real_prices_are_filled_better_than_by_interpolation(data_folder, file, pattern, sizes):
    config = quatkg.load_config("table", {"data.holdout_pattern": pattern})
    metrics = quatkg.train(
        config, data_folder / "stocks" / file, graph=data_folder / "stockkg"
    ).metrics
    assert list(metrics["data"].values())[:4] == sizes
    assert metrics["test"]["rmse"] < metrics["test_interpolation"]["rmse"]


def test_new_items_get_their_indicators_and_new_rows_must_bring_them(tmp_path, monkeypatch):
    monkeypatch.setenv("QUATKG_CACHE", str(tmp_path))
    table = prices(100).assign(item="a", time=range(100), volume_in_dollars=np.arange(100.0))
    settings = {"data.indicators": True, "model.rank": 2, "data.holdout": 0.0}
    run = quatkg.train(quatkg.load_config("table", settings), table)
    short = run.transform(table[:20].assign(item="b")).impute()
    assert list(short) == list(run.impute()) and short.notna().all(axis=None)
    with pytest.raises(QuatkgError, match="must bring their own"):
        run.stream().update(table[:1].assign(time=100))


def test_indicators_change_neither_the_fills_of_prices_nor_their_score(tmp_path, monkeypatch):
    monkeypatch.setenv("QUATKG_CACHE", str(tmp_path))
    table = prices(100).assign(item="a", time=range(100))
    table.loc[[40, 41, 70], "close"] = np.nan
    columns, settings = list(indicators.PRICES), {"model.rank": 2}
    plain = quatkg.train(quatkg.load_config("table", settings), table)
    settings["data.indicators"] = True
    run = quatkg.train(quatkg.load_config("table", settings), table, workdir=tmp_path / "W")
    settings["data.holdout_indicators"] = True
    paper = quatkg.train(quatkg.load_config("table", settings), table)
    for same in (run, quatkg.load(tmp_path / "W"), quatkg.refit(tmp_path / "W")):
        assert same.metrics["test"] == plain.metrics["test"] and len(same.errors()) == 5
        pd.testing.assert_frame_equal(same.impute()[columns], plain.impute()[columns])
        assert len(same.factors()["features"]) == 87 and same.impute().notna().all(axis=None)
    returns = 100 * run.impute()["close"].pct_change()
    np.testing.assert_allclose(run.impute()["others_dr"][1:], returns[1:], atol=1e-4)
    assert "87 features" in str(quatkg.report(run))
    assert paper.metrics["test"]["cells"] > 10 * plain.metrics["test"]["cells"]
    np.testing.assert_allclose(paper.impute()["close"], plain.impute()["close"], rtol=0.02)
