import json
import pathlib
import shutil
import subprocess

import numpy as np
import pytest
from folders import LAUNCH, assert_same_run, contents, training_flags

import quatkg
from quatkg import QuatkgError
from quatkg.runs.facts import epochs, storage
from quatkg.runs.workdir import Workdir


@pytest.fixture
def workdir(saved_run, tmp_path):
    return shutil.copytree(saved_run, tmp_path / "copy")


def test_more_epochs_continue_exactly(tiny_config, workdir, tmp_path):
    quatkg.train(tiny_config(train__epochs=7), workdir=workdir)
    quatkg.train(tiny_config(train__epochs=7), workdir=tmp_path / "unbroken")
    assert_same_run(workdir, tmp_path / "unbroken")
    assert json.loads((workdir / "metrics.json").read_text())["epochs"] == 7
    assert [p.name for p in (workdir / "checkpoints").iterdir()] == ["7"]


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


def test_a_run_opens_while_training_replaces_its_checkpoint(workdir, monkeypatch):
    restore = storage.load_checkpoint

    def overtaken(folder, step, *names):
        if step == 4:
            (folder.checkpoints / "4").rename(folder.checkpoints / "5")
        return restore(folder, step, *names)

    monkeypatch.setattr(storage, "load_checkpoint", overtaken)
    assert quatkg.load(workdir).metrics == json.loads((workdir / "metrics.json").read_text())


@pytest.mark.parametrize(
    "pattern", ["labels.json", "facts.npz", "reranker.npz", "checkpoints/4/state.npz"]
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
    argv = limited + LAUNCH + training_flags(tiny_config(train__epochs=5), workdir)
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 2 and "Could not save a checkpoint" in done.stderr
    assert "Traceback" not in done.stderr and len(quatkg.load(workdir).history) == 4
