import ast
import json
import pathlib
import re
import shutil
import subprocess
import sys
import time

import chex
import jax
import numpy as np
import pandas as pd
import pytest

import quatkg
from quatkg import QuatkgError, files
from quatkg.runs import checkpoints, epochs
from quatkg.runs.config import flatten
from quatkg.runs.workdir import Workdir

ROOT = pathlib.Path(__file__).parents[1]
# A GPU adds up gathered rows in no fixed order.
ROUNDING = 0 if jax.default_backend() == "cpu" else 1e-3


@pytest.fixture
def workdir(saved_run, tmp_path):
    return shutil.copytree(saved_run, tmp_path / "copy")


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


def command_line(config, workdir):
    overrides = [f"--config.{name}={value}" for name, value in flatten(config).items()]
    return [
        sys.executable,
        ROOT / "launch.py",
        "--config=facts",
        f"--workdir={workdir}",
        *overrides,
    ]


def assert_same_run(first, second):
    states = []
    for folder in (first / "checkpoints", second / "checkpoints"):
        step = Workdir(folder.parent).latest_step()
        groups, progress = checkpoints.restore(folder, step, "params", "adagrad", "best", "average")
        history = pd.read_json(folder.parent / "history.jsonl", lines=True)
        assert history["step"].tolist() == list(range(1, step + 1))
        states.append((groups, progress["best_epoch"], history["loss"].to_numpy()))
    chex.assert_trees_all_close(*states, rtol=ROUNDING, atol=ROUNDING)


def test_more_epochs_continue_exactly(tiny_config, workdir, tmp_path):
    quatkg.train(tiny_config(train__epochs=7), workdir=workdir)
    quatkg.train(tiny_config(train__epochs=7), workdir=tmp_path / "unbroken")
    assert_same_run(workdir, tmp_path / "unbroken")
    assert json.loads((workdir / "metrics.json").read_text())["epochs"] == 7
    assert [p.name for p in (workdir / "checkpoints").iterdir()] == ["7"]


def test_a_run_killed_while_saving_ends_as_an_unbroken_one(tiny_config, tmp_path):
    config = tiny_config(train__epochs=12, train__checkpoint_seconds=0, train__patience=0)
    killed = tmp_path / "killed"
    with subprocess.Popen(command_line(config, killed), stderr=subprocess.DEVNULL) as process:
        while not list(killed.glob("checkpoints/[3-9].*")):
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()
    assert 2 <= Workdir(killed).latest_step() < 12
    quatkg.train(config, workdir=killed)
    quatkg.train(config, workdir=tmp_path / "unbroken")
    assert_same_run(killed, tmp_path / "unbroken")


def test_the_same_command_again_changes_nothing(tiny_config, workdir):
    before = contents(workdir)
    quatkg.train(tiny_config(), workdir=workdir)
    assert contents(workdir) == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model__dim": 64}, "model.dim=32, not 64"),
        ({"seed": 1}, "seed=0"),
        ({"train__epochs": 3}, "train.epochs=4"),
        ({"train__epochs": 9, "train__learning_rate": 0.2}, "train.learning_rate"),
    ],
)
def test_another_config_is_refused(change, named, tiny_config, workdir):
    before = contents(workdir)
    with pytest.raises(QuatkgError, match=named):
        quatkg.train(tiny_config(**change), workdir=workdir)
    assert contents(workdir) == before


def test_other_facts_are_refused_and_the_same_in_another_order_are_not(tiny_config, facts, workdir):
    before = contents(workdir)
    with pytest.raises(QuatkgError, match="other data"):
        quatkg.train(tiny_config(), facts[1:], workdir=workdir)
    quatkg.train(tiny_config(), facts[::-1], workdir=workdir)
    assert contents(workdir) == before


def test_a_nan_loss_keeps_the_last_good_checkpoint(tiny_config, workdir, monkeypatch):
    run_epoch = epochs.EpochRunner.__call__

    def poisoned(self, state, epoch, advance):
        params = {**state.params, "phase": state.params["phase"] * (np.nan if epoch == 6 else 1)}
        return run_epoch(self, state._replace(params=params), epoch, advance)

    monkeypatch.setattr(epochs.EpochRunner, "__call__", poisoned)
    with pytest.raises(QuatkgError, match="epoch 6: the loss turned NaN"):
        quatkg.train(tiny_config(train__epochs=9, train__checkpoint_seconds=0), workdir=workdir)
    kept = quatkg.load(workdir)
    assert len(kept.history) == 5 and kept.metrics["test"]["mrr"] > 0.2


def test_a_run_that_diverged_at_once_can_be_retried_with_other_settings(tiny_config, tmp_path):
    with pytest.raises(QuatkgError, match="NaN"):
        quatkg.train(tiny_config(train__learning_rate=1e30), workdir=tmp_path)
    with pytest.raises(QuatkgError, match="no checkpoint"):
        quatkg.load(tmp_path)
    assert len(quatkg.train(tiny_config(), workdir=tmp_path).history) == 4


def test_results_stay_protected_when_their_checkpoints_are_deleted(tiny_config, workdir):
    shutil.rmtree(workdir / "checkpoints")
    with pytest.raises(QuatkgError, match="seed=0"):
        quatkg.train(tiny_config(seed=1), workdir=workdir)


def test_a_new_run_in_an_emptied_workdir_is_calibrated_afresh(tiny_config, workdir):
    shutil.rmtree(workdir / "checkpoints")
    (workdir / "history.jsonl").unlink()
    run = quatkg.train(tiny_config(seed=1), workdir=workdir)
    assert run.best_epoch == 4 and run.metrics == quatkg.train(tiny_config(seed=1)).metrics


def test_a_second_writer_is_refused(tiny_config, workdir):
    with Workdir(workdir).locked(), pytest.raises(QuatkgError, match="Another process"):
        quatkg.train(tiny_config(), workdir=workdir)


@pytest.mark.parametrize("name", ["metrics.json", "run.json"])
def test_another_programs_files_are_not_overwritten(name, tiny_config, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(QuatkgError, match="Choose another workdir"):
        quatkg.train(tiny_config(), workdir=tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_from_before_format_3_predicts_as_it_did(version, tmp_path):
    old = shutil.copytree(ROOT / "tests" / "fixtures" / "completion-2", tmp_path / "old")
    record = json.loads((old / "run.json").read_text())
    (old / "run.json").write_text(json.dumps(record | {"format": version}))
    run, before = quatkg.load(old), contents(old)
    assert run.metrics["test"] == pytest.approx(json.loads(before[old / "metrics.json"])["test"])
    answers = run.predict(head="Amber Bay", relation="visits", time="2024-01-05")
    expected = pd.read_csv(old / "answers.csv")
    assert answers["entity"].tolist() == expected["entity"].tolist()
    np.testing.assert_allclose(answers["probability"], expected["probability"], rtol=1e-4)
    assert contents(old) == before


def test_such_a_run_continues_with_the_settings_in_the_changelog(tiny_config, tmp_path):
    old = shutil.copytree(ROOT / "tests" / "fixtures" / "completion-2", tmp_path / "old")
    flags = re.findall(r"--config\.(\S+)=([\w.]+)", (ROOT / "CHANGELOG.md").read_text())
    settings = {field: ast.literal_eval(value) for field, value in flags}
    with pytest.raises(QuatkgError, match="train.augment=0.0, not 0.5"):
        quatkg.train(tiny_config(model__dim=8, train__epochs=5), workdir=old)
    run = quatkg.train(tiny_config(model__dim=8, train__epochs=5, **settings), workdir=old)
    assert len(run.history) == 5 and json.loads((old / "run.json").read_text())["format"] == 3
    assert quatkg.load(old).metrics == run.metrics


def test_a_newer_format_is_refused(workdir):
    Workdir(workdir).write_json("run.json", {"format": 99})
    with pytest.raises(QuatkgError, match="format 99.*Upgrade"):
        quatkg.load(workdir)


@pytest.mark.parametrize(
    "pattern", ["labels.json", "facts.npz", "reranker.npz", "checkpoints/4/best/**/*"]
)
def test_a_damaged_file_is_named(pattern, workdir):
    for path in filter(pathlib.Path.is_file, workdir.glob(pattern)):
        path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(QuatkgError, match=f"Could not read .*{pattern[:9]}"):
        quatkg.load(workdir)


def test_a_full_disk_is_reported_before_a_checkpoint_is_begun(tiny_config, workdir, monkeypatch):
    before, usage = contents(workdir / "checkpoints"), shutil.disk_usage(workdir)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(QuatkgError, match="no room"):
        quatkg.train(tiny_config(train__epochs=5), workdir=workdir)
    assert contents(workdir / "checkpoints") == before


def test_a_save_that_fails_halfway_leaves_the_last_checkpoint(tiny_config, workdir):
    limited = ["bash", "-c", 'ulimit -f 2 && exec "$@"', "-"]  # No file may pass 2 KiB.
    argv = limited + command_line(tiny_config(train__epochs=5), workdir)
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 2 and "Could not save a checkpoint" in done.stderr
    assert len(quatkg.load(workdir).history) == 4


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "answers.csv"
    path.write_text("old")
    with pytest.raises(QuatkgError, match="No space"), files.replacing(path) as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert contents(tmp_path) == {path: b"old"}
