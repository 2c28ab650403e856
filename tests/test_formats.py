"""Runs that earlier releases saved. Each fixture was written by the code of its format.

The data is synthetic. Never write a fixture again: a new format gets a new one.
"""

import ast
import json
import re
import shutil

import pandas as pd
import pytest
from folders import ROOT, contents

import quatkg
from quatkg.runs.migrations import FORMAT


@pytest.fixture
def saved(tmp_path):
    return lambda name: shutil.copytree(ROOT / "tests" / "fixtures" / name, tmp_path / name)


def assert_as_saved(table, path):
    expected = pd.read_csv(path, keep_default_na=False)
    table = table.astype({name: str for name in ("date", "ticker") if name in table})
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, rtol=1e-4)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_completion_run_predicts_as_it_did(version, saved):
    old = saved(f"completion-{version}")
    run, before = quatkg.load(old), contents(old)
    assert json.loads(before[old / "run.json"])["format"] == version
    assert run.metrics["test"] == pytest.approx(json.loads(before[old / "metrics.json"])["test"])
    answers = run.predict(head="Amber Bay", relation="visits", time="2024-01-05")
    assert_as_saved(answers, old / "answers.csv")
    assert contents(old) == before


@pytest.mark.parametrize("version", range(2, FORMAT + 1))
def test_an_updated_factorization_fills_and_goes_on_as_it_did(version, saved):
    old = saved(f"factorization-{version}")
    run, before = quatkg.load(old), contents(old)
    assert json.loads(before[old / "run.json"])["format"] == version
    assert run.metrics == json.loads(before[old / "metrics.json"])
    assert_as_saved(run.impute(), old / "filled.csv")
    assert set(run.factors()) == {"rows", "items", "features", "relations", "entities"}
    assert contents(old) == before
    assert_as_saved(quatkg.update(old, old / "next.csv"), old / "next_filled.csv")


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_run_continues_with_the_settings_in_the_changelog(version, saved, tiny_config):
    old = saved(f"completion-{version}")
    graph = quatkg.load(old).graph
    flags = re.findall(r"^ +--config.*", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    flags = re.findall(r"--config\.(\S+)=([\w.]+)", " ".join(flags))
    settings = {field: ast.literal_eval(value) for field, value in flags}
    with pytest.raises(quatkg.QuatkgError, match="train.augment=0.0, not 0.5"):
        quatkg.train(tiny_config(model__dim=8, train__epochs=5), graph, workdir=old)
    run = quatkg.train(tiny_config(model__dim=8, train__epochs=5, **settings), graph, workdir=old)
    assert len(run.history) == 5 and json.loads((old / "run.json").read_text())["format"] == FORMAT
    assert quatkg.load(old).metrics == run.metrics


def test_a_newer_format_is_refused(saved):
    folder = saved("completion-1")
    (folder / "run.json").write_text('{"format": 99}')
    with pytest.raises(quatkg.QuatkgError, match="format 99.*Upgrade"):
        quatkg.load(folder)
