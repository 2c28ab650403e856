"""Past a stated limit comes a refusal, before the memory or the time is spent."""

import gzip
import subprocess

import numpy as np
import pandas as pd
import psutil
import pytest
from folders import LAUNCH

import quatkg
from quatkg import QuatkgError
from quatkg.data.series.reader import load_panel
from quatkg.system import memory


def wide(features, rows=6, name="sensor_"):
    values = np.random.default_rng(0).normal(size=(rows, features)).cumsum(0).round(3)
    names = [f"{name}{j}" for j in range(features)]
    return pd.DataFrame(values, columns=names).rename_axis("time")


@pytest.mark.skipif(not psutil.LINUX, reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/host/id", "memory/memory.limit_in_bytes")],
)
def test_a_cap_on_a_job_or_a_container_is_the_limit(line, file, tmp_path, monkeypatch):
    texts = {"cgroup": f"1:cpu:/\n{line}\n", file: "1000000\n", "job/step/memory.max": "max\n"}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    assert memory.limit() == 1_000_000


@pytest.mark.skipif(not psutil.LINUX, reason="the cap is read on Linux")
def test_under_a_ulimit_a_model_that_would_pass_it_is_refused(facts_file, tmp_path):
    capped = ["bash", "-c", 'ulimit -d 3000000 -t 60 && JAX_PLATFORMS=cpu exec "$@"', "-", *LAUNCH]
    flags = ["--config=facts", f"--config.data.path={facts_file}", "--config.model.dim=100000"]
    done = subprocess.run([*capped, *flags], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2 and "and there is 3.1 GB. Lower model.dim" in done.stderr
    assert not list(tmp_path.iterdir())


def test_files_fits_and_answers_too_large_for_the_memory_are_refused(
    saved_run, tmp_path, monkeypatch
):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"a,r,b,1\n" * 1_000_000))
    pd.DataFrame({"time": range(100_000), "x": 0.0}).to_parquet(tmp_path / "a.parquet")
    run, query = quatkg.load(saved_run), ["Amber Bay", "visits", "", "2024-01-05"]
    monkeypatch.setattr(memory, "limit", lambda: 1_000_000)
    with pytest.raises(QuatkgError, match="a.csv.gz has over .* GB of text"):
        quatkg.load_facts(tmp_path / "a.csv.gz")
    with pytest.raises(QuatkgError, match="Reading .*a.parquet needs about"):
        load_panel(tmp_path / "a.parquet")
    with pytest.raises(QuatkgError, match="200 features at rank 150 needs about.*model.rank"):
        config = quatkg.load_config("table", {"model.rank": 150})
        quatkg.train(config, wide(200), workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    with pytest.raises(QuatkgError, match="Listing 20,000 answers needs about.*Lower top"):
        run.predict(pd.DataFrame([query] * 1000), top=99)


def test_running_out_of_memory_all_the_same_is_a_message(command, monkeypatch):
    monkeypatch.setattr(quatkg, "train", lambda *_, **__: np.ones(2**50), raising=False)
    status, _, error = command("--config=demo")
    assert status == 2 and error.startswith("quatkg: Out of memory")


def test_a_header_of_any_length_is_read_up_to_the_most_columns(tmp_path):
    table = wide(150, name="x" * 1000)
    (tmp_path / "a.csv").write_text("A title\n" + table.to_csv())
    np.testing.assert_array_equal(load_panel(tmp_path / "a.csv").values().T, table)
    wide(10_001, rows=1).to_csv(tmp_path / "a.csv")
    for source in (tmp_path / "a.csv", wide(10_001, rows=1)):
        with pytest.raises(QuatkgError, match="columns, and the most is 10,000"):
            load_panel(source)


def test_a_table_too_wide_for_the_smoother_is_filled_without_it_and_says_so(command, tmp_path):
    table = wide(1001, rows=12)
    table.mask(np.eye(*table.shape, dtype=bool)).to_csv(tmp_path / "a.csv")
    flags = ["--config=table", f"--config.data.path={tmp_path}/a.csv", f"--workdir={tmp_path}/w"]
    status, _, log = command(*flags)
    assert status == 0 and "1,001 features are too many for the smoother" in log
    run = quatkg.load(tmp_path / "w")
    assert run.fitted.moments is None and run.impute().notna().all(axis=None)
