"""Real processes, stopped at random moments. `QUATKG_TEST_KILLS` sets how many of each kind."""

import json
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pandas as pd
import pytest
from folders import LAUNCH, ROOT, ROUNDING, assert_same_run, training_flags

import quatkg
from quatkg.runs.facts import storage
from quatkg.runs.workdir import Workdir

pytestmark = pytest.mark.slow
KILLS = range(int(os.environ.get("QUATKG_TEST_KILLS", 2)))
FIXTURES = ROOT / "tests" / "fixtures"


def run_until(argv, begun, ended=None, delay=0.0, stop=signal.SIGKILL):
    """Stops a command `delay` seconds after `begun` holds, or else times it until `ended` does."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*LAUNCH, *argv], **options) as process:

        def wait(condition):
            while not condition() and process.poll() is None:
                time.sleep(0.0005)
            return time.monotonic()

        start = wait(begun)
        seconds = wait(ended or (lambda: time.monotonic() > start + delay)) - start
        if not ended:
            process.send_signal(stop)
        error = process.communicate(timeout=120)[1]
    return process.returncode, seconds, error


def kill(argv, begun, span, seed, reset):
    """Kills at a random moment of `span`, and sooner if the command has finished by then."""
    delay = np.random.default_rng(seed).uniform(0, span)
    while reset() or not (status := run_until(argv, begun, delay=delay)[0]):
        delay /= 2
    assert status == -signal.SIGKILL


def leftovers(folder):
    return [path for pattern in ("*.tmp", "*-tmp*", "partial") for path in folder.rglob(pattern)]


@pytest.fixture(scope="module")
def training(tiny_config, tmp_path_factory):
    """A config that saves every epoch and keeps a re-ranker, its unbroken run, and its seconds."""
    folder = tmp_path_factory.mktemp("training")
    facts = quatkg.load(FIXTURES / "completion-3").graph.facts()
    pd.DataFrame(facts).to_csv(folder / "facts.csv", index=False, header=False)
    config = tiny_config(
        data__path=folder / "facts.csv", model__dim=8, train__epochs=8, train__checkpoint_seconds=0
    )
    # The second run has its code compiled, as those to be killed will.
    for unbroken in (folder / "first", folder / "unbroken"):
        marks = (unbroken / "run.json").exists, (unbroken / "metrics.json").exists
        status, seconds, _ = run_until(training_flags(config, unbroken), *marks)
    assert status == 0 and json.loads((unbroken / "metrics.json").read_text())["reranked"]
    return config, unbroken, seconds


def assert_resumes(command, training, workdir):
    config, unbroken, _ = training
    assert command(*training_flags(config, workdir))[0] == 0
    assert_same_run(workdir, unbroken)
    ours, theirs = (json.loads((w / "metrics.json").read_text()) for w in (workdir, unbroken))
    for part in ("valid", "test", "test_calibration"):
        assert ours[part] == pytest.approx(theirs[part], abs=1e-6 + 10 * ROUNDING)
    assert not leftovers(workdir)


@pytest.mark.parametrize("seed", KILLS)
def test_killed_training_ends_as_an_unbroken_run(seed, training, command, tmp_path, monkeypatch):
    config, _, span = training
    workdir, saved = tmp_path / "run", []
    kill(
        training_flags(config, workdir),
        (workdir / "run.json").exists,
        span,
        seed,
        lambda: shutil.rmtree(workdir, ignore_errors=True),
    )
    done, save = Workdir(workdir).latest_step() or 0, storage.save_checkpoint
    monkeypatch.setattr(storage, "save_checkpoint", lambda *a: saved.append(a[1]) or save(*a))
    assert_resumes(command, training, workdir)
    assert saved == list(range(done + 1, 9))


def test_ctrl_c_in_a_save_ends_with_one_line_and_loses_nothing(training, command, tmp_path):
    workdir = tmp_path / "run"
    argv = training_flags(training[0], workdir)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would ignore it.
    status, _, error = run_until(
        argv,
        lambda: (
            (Workdir(workdir).latest_step() or 0) > 1 and (workdir / "checkpoints/partial").exists()
        ),
        stop=signal.SIGINT,
    )
    assert status == 130 and "Traceback" not in error
    assert error.splitlines()[-1].startswith("quatkg: interrupted")
    assert 2 <= Workdir(workdir).latest_step() < 8
    assert_resumes(command, training, workdir)


def update(folder):
    """A fit in a new folder, and the command that adds its next rows."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(FIXTURES / "factorization-3", folder)
    return ["update", f"--workdir={folder}", f"--input={folder}/next.csv", f"--output={folder}/out"]


@pytest.fixture(scope="module")
def updated(tmp_path_factory):
    """An unbroken update, the seconds from its lock to its output, and those of its writing."""
    folder, spans = tmp_path_factory.mktemp("updated") / "run", {}
    for mark in ("updates/partial", ".lock"):
        status, spans[mark], _ = run_until(
            update(folder), (folder / mark).exists, (folder / "out").exists
        )
        assert status == 0
    return folder, spans


@pytest.mark.parametrize("seed", KILLS)
def test_a_killed_update_is_applied_once(seed, updated, command, tmp_path):
    """Writing is a sliver of an update, so three kills in four are aimed within it."""
    (unbroken, spans), folder = updated, tmp_path / "run"
    mark, argv = ".lock" if seed % 4 == 3 else "updates/partial", update(folder)
    kill(argv, (folder / mark).exists, spans[mark], seed, lambda: not update(folder))
    assert len(quatkg.load(folder).impute()) in {
        len(quatkg.load(whole).impute()) for whole in (FIXTURES / "factorization-3", unbroken)
    }
    assert command(*argv)[0] == 0
    assert (folder / "out").read_bytes() == (unbroken / "out").read_bytes()
    assert [p.name for p in Workdir(folder).updates()] == [
        p.name for p in Workdir(unbroken).updates()
    ]
    ours, theirs = quatkg.load(folder), quatkg.load(unbroken)
    np.testing.assert_equal(ours.fitted, theirs.fitted)
    pd.testing.assert_frame_equal(ours.impute(), theirs.impute(), check_exact=True)
    assert not leftovers(folder)
