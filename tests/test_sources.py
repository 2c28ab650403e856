"""No command replaces a file that its run was made from, and updates read as the fit did."""

import pathlib
import shutil

import numpy as np
import pandas as pd
import pytest
from folders import contents

import quatkg
from quatkg import QuatkgError

TABLE, LINKS = quatkg.synthetic_stocks(items=14, days=80, features=6)
LAST = TABLE["date"] == TABLE["date"].max()
CONFIG = {"model.rank": 4}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    TABLE[~LAST].to_csv(folder / "table.csv", index=False, sep=";", decimal=",")
    TABLE[LAST].to_csv(folder / "first.csv", index=False)
    LINKS.to_csv(folder / "links.csv", index=False)
    config = quatkg.load_config("table", CONFIG)
    run = quatkg.train(
        config, folder / "table.csv", graph=folder / "links.csv", workdir=folder / "W"
    )
    quatkg.update(folder / "W", folder / "first.csv")
    return folder, run


@pytest.fixture
def moved(made, tmp_path, monkeypatch):
    """The whole project, in another place."""
    monkeypatch.chdir(shutil.copytree(made[0], tmp_path / "project"))
    row = "ticker;date;" + ";".join(TABLE.filter(like="signal")) + "\nSYN00;2030-01-01"
    pathlib.Path("new.csv").write_text(row + ";1.250" * 5 + ";\n")
    return tmp_path / "project"


@pytest.mark.parametrize("line", ["impute", "update --input=new.csv", "report"])
def test_no_output_replaces_a_source(line, command, made, moved):
    (moved / "alias.csv").symlink_to("table.csv")
    before = contents(moved)
    for name in ("table.csv", "links.csv", "first.csv", "alias.csv", made[0] / "table.csv"):
        status, _, error = command(*line.split(), "--workdir=W", f"--output={name}")
        assert status == 2 and "was made from" in error
    assert contents(moved) == before


def test_nor_in_python_nor_after_a_refit(command, made, moved):
    with pytest.raises(QuatkgError, match="was made from"):
        quatkg.report(made[1], made[0] / "table.csv")
    status, _, error = command("refit", "--workdir=W", "--output=W2")
    assert status == 0 and "the RMSE is 0." in error and "quatkg impute --workdir=W2" in error
    assert command("impute", "--workdir=W2", "--output=first.csv")[0] == 2
    shutil.copy("table.csv", "sweep.csv")
    with pytest.raises(QuatkgError, match="was made from"):
        quatkg.sweep("table", "seed=0", "sweep.csv", workdir=".")


def test_no_answers_replace_the_facts(command, saved_run, facts_file):
    query = ["--head=Amber Bay", "--relation=visits", "--time=2024-01-05"]
    status, _, error = command(
        "predict", f"--workdir={saved_run}", *query, f"--output={facts_file}"
    )
    assert status == 2 and "was made from" in error


def test_a_saved_fit_keeps_its_decimal_mark_and_fills_a_workbook(command, moved):
    assert command("update", "--workdir=W", "--input=new.csv", "--output=o.xlsx")[0] == 0
    filled = pd.read_excel("o.xlsx", engine="calamine")
    assert filled["signal_1"].tolist() == [1250] and filled.notna().all(axis=None)


def test_the_same_arrays_are_added_once_and_unused_links_are_not_counted(tmp_path, log):
    arrays = list(np.random.default_rng(0).normal(size=(3, 20, 4)))
    config = quatkg.load_config("table", {"model.name": "dash", "data.holdout": 0.0})
    quatkg.train(config, arrays, workdir=tmp_path)
    more = [np.where(np.eye(2, 4), np.nan, array[:2]) for array in arrays]
    first = quatkg.update(tmp_path, more, graph=[("Oil", "in", "0")])
    np.testing.assert_array_equal(quatkg.update(tmp_path, more), first)
    assert quatkg.load(tmp_path).panel.lengths.tolist() == [22] * 3
    assert "dash uses no graph" in log.text and "triples given" not in log.text
