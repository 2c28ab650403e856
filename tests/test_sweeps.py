import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from folders import training_flags

import quatkg
from quatkg import QuatkgError
from quatkg.errors import Diverged
from quatkg.runs import grids, sweeps, tasks
from quatkg.runs.facts import storage

TABLE, LINKS = quatkg.synthetic_stocks(items=14, days=80, features=6)


def test_a_sweep_sums_up_its_seeds_and_resumes(command, tiny_config, tmp_path, monkeypatch):
    argv = ["sweep", *training_flags(tiny_config(), tmp_path)]
    argv += ["--grid=train.augment=0.5,0", "--grid=seed=0,1"]
    status, output, _ = command(*argv)
    table = pd.read_csv(io.StringIO(output))
    assert status == 0 and output == (tmp_path / "sweep.csv").read_text()
    assert table["train.augment"].tolist() == [0.5, 0] and table["runs"].tolist() == [2, 2]
    runs = [tmp_path / f"seed={seed},train.augment=0.0" for seed in (0, 1)]
    scores = [json.loads((run / "metrics.json").read_text())["test"]["mrr"] for run in runs]
    assert table["test_mean"][1] == pytest.approx(np.mean(scores))
    assert table["test_std"][1] == pytest.approx(np.std(scores, ddof=1))
    assert table["best"].tolist() == (table["valid_mean"] == table["valid_mean"].max()).tolist()
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert len(pd.read_csv(tmp_path / "sweep_runs.csv")) == 4

    shutil.rmtree(runs[1])
    saved, save = [], storage.save_checkpoint
    monkeypatch.setattr(
        storage, "save_checkpoint", lambda *a: saved.append(a[0].checkpoints) or save(*a)
    )
    again = pd.read_csv(io.StringIO(command(*argv)[1]))
    assert saved == [runs[1] / "checkpoints"]
    pd.testing.assert_frame_equal(again.drop(columns="seconds"), table.drop(columns="seconds"))
    status, _, error = command(
        *argv[:1], *training_flags(tiny_config(model__dim=8), tmp_path), *argv[-2:]
    )
    assert status == 2 and "model.dim=32, not 8" in error


def test_runs_with_and_without_a_reranker_are_ranked_on_the_same_facts(tiny_config):
    facts = quatkg.synthetic_facts(entities=20, days=56, facts=2500)
    config = tiny_config(train__epochs=1, rerank__candidates=8)
    table = quatkg.sweep(config, {"rerank.enabled": [True, False]}, facts)
    assert table["valid_mean"][0] > table["valid_embedding_mean"][0]
    assert table["valid_embedding_mean"][0] == table["valid_mean"][1]


def test_the_lowest_error_wins_and_a_diverged_setting_cannot(monkeypatch):
    def train(config, *args, **kwargs):
        if config.model.name == "kg-ctf-m" and config.seed:
            raise Diverged("No longer finite.")
        return real(config, *args, **kwargs)

    real = tasks.train
    monkeypatch.setattr(tasks, "train", train)
    grid = {"model.name": ["kg-ctf-m", "interpolation", "kg-ctf"], "seed": np.arange(2)}
    config = quatkg.load_config("table", {"model.rank": 4})
    table = quatkg.sweep(config, grid, TABLE, graph=LINKS)
    assert table["best"].tolist() == [False, False, True] and np.isnan(table["valid_mean"][0])
    assert config.model.name == "kg-ctf" and config.seed == 0


def test_test_scores_have_no_say():
    runs = pd.DataFrame(
        {"x": [1, 2], "valid": [0.4, 0.5], "test": [0.9, 0.1], "steps": 1, "seconds": 1}
    )
    assert sweeps._summary(runs, ["x"], ["valid", "test"], True)["best"].tolist() == [False, True]
    assert sweeps._summary(runs, [], ["valid", "test"], True)["runs"].tolist() == [2]


@pytest.mark.parametrize(
    "grid",
    [
        "model.time_weight=1,1e-2 model.periodic=True,false",
        " model.time_weight = 1, 0.01; model.periodic=true,False;",
        '{"model.time_weight": [1, 0.01], "model.periodic": [true, false]}',
    ],
)
def test_a_grid_may_be_written_in_several_ways(grid):
    points = grids.points(quatkg.load_config("demo"), grid)
    found = [(p.config.model.time_weight, p.config.model.periodic) for p in points]
    assert found == [(1, True), (1, False), (0.01, True), (0.01, False)]
    assert points[0].name == "model.periodic=True,model.time_weight=1.0"


def test_paths_in_a_grid_name_distinct_folders_inside_the_workdir():
    paths = ["../a.csv", "x" * 300 + "1", "x" * 300 + "2"]
    names = [point.name for point in grids.points(quatkg.load_config("demo"), {"data.path": paths})]
    assert len(set(names)) == 3 and all("/" not in name and len(name) < 140 for name in names)


@pytest.mark.parametrize(
    ("config", "grid", "message"),
    [
        ("demo", "model.dims=8", "no field model.dims"),
        ("demo", "model.dim=8,big", "model.dim must be a whole number"),
        ("demo", "model.dim=8,9", "a multiple of 4"),
        ("demo", "model.dim=8,8", "distinct"),
        ("demo", "model.dim", "Write the grid as"),
        ("demo", "model.dim=8,seed=1", "Write the grid as"),
        ("demo", "seed=0 seed=1", "Cannot use 'seed=1'"),
        ("demo", '{"seed": 1}', "a list"),
        ("demo", "{seed", "not JSON"),
        ("demo", {}, "empty"),
        ("demo", {"seed": range(101), "train.epochs": range(1, 101)}, "10,100 runs"),
        ("demo_stocks", "data.holdout=0.1,0", "data.holdout above 0"),
    ],
)
def test_a_wrong_grid_is_refused_before_any_run(config, grid, message, tmp_path):
    with pytest.raises(QuatkgError, match=message):
        quatkg.sweep(config, grid, workdir=tmp_path / "sweep")
    assert not list(tmp_path.iterdir())
