import io
import json
import os
import pathlib
import re
import shlex
import shutil
import subprocess
import sys
from unittest import mock

import pandas as pd
import pytest

import quatkg
from quatkg.runs import config as configs
from quatkg.system import compiled_code

ROOT = pathlib.Path(__file__).parents[1]


def test_train_evaluate_and_predict(command, facts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    facts.replace("Amber Bay", "=1+1").rename(columns={"head": "From"}).to_csv("f.csv", index=False)
    train = [f"--config={ROOT}/configs/facts.py", "--config.data.path=f.csv"]
    train += ["--config.data.columns=from,relation,tail,time", "--config.model.dim", "16"]
    train += [
        "--config.train.epochs=2",
        "--config.rerank.enabled=False",
        "--noconfig.model.periodic",
    ]
    status, out, err = command(*train)
    metrics = json.loads(pathlib.Path("runs/facts/metrics.json").read_text())
    assert status == 0 and json.loads(out) == metrics and "step" in err
    assert f"Test MRR {metrics['test']['mrr']:.3f}" in err and "The run is in runs/facts" in err
    (suggested,) = re.findall("  quatkg (predict .*)", err)
    assert command(*shlex.split(suggested))[0] == 0
    assert list(metrics["test"]) == ["mrr", "hits@1", "hits@3", "hits@10"]
    assert metrics["test_embedding"] == metrics["test"] and metrics["devices"] == 1
    history = pd.read_json("runs/facts/history.jsonl", lines=True)
    assert history["step"].tolist() == [1, 2] and (history[["loss", "seconds"]] > 0).all(axis=None)
    assert "complete" in command(*train)[2]

    shutil.move("runs/facts", "moved")
    pathlib.Path("f.csv").unlink()
    assert json.loads(command("evaluate", "--workdir=moved")[1]) == metrics
    query = ["--head", "=1+1", "--relation=visits", "--time=2024-01-05", "--top=99"]
    one = pd.read_csv(io.StringIO(command("predict", "--workdir=moved", *query)[1]))
    assert list(one) == ["query", "rank", "entity", "probability", "known", "evidence"]
    assert len(one) == 20 and "'=1+1" in set(one["entity"])

    pathlib.Path("q.csv").write_text(
        "head,relation,tail,time\n,hosts,Iris Bay,2024-01-02\n\n'=1+1,visits,,2024-01-05\n"
    )
    files = ["--input=q.csv", "--output=a.csv", "--evidence=train"]
    assert command("predict", "--workdir=moved", *files)[:2] == (0, "")
    assert (
        pd.read_csv("a.csv").query("query == 1")["entity"].tolist() == one["entity"][:10].tolist()
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--config=nope", "one of demo, demo_stocks, facts"),
        ("--config=demo:paper", "no variants"),
        ("--config=gdelt:papr", "no variant 'papr'"),
        ("--config=facts", "Set data.path"),
        ("--config=facts --config.data.path=absent.csv", "absent.csv: no such file"),
        ("--config=facts --config.data.path=short.csv", "short.csv, row 3: 3 cells"),
        ("--config=demo --config.model.dims=8", "no field model.dims"),
        ("--config=demo --config.model.dim=big", "config.model.dim=big"),
        ("--config=demo --config.model.dim=30", "model.dim must be a multiple of 4"),
        ("--config=demo --config.model.name=x", "model.name must be one of complex, quate"),
        ("--config=demo --config.train.epochs=0", "train.epochs must be 1 or more"),
        ("--config=demo --config.train.precision=half", "auto, float32, bfloat16"),
        ("--config=demo --config.data.time_unit=7", "for dates use"),
        ("--config=demo --config.rerank.candidates=1", "rerank.candidates must be from 2 to 512"),
        ("--config=demo --config.train.augment=1", "train.augment must be from 0 to below 1"),
        ("--config=demo --config.data.encoding=hex", "data.encoding must be a codec's name"),
        ("--config=demo --config.data.delimiter=ab", "data.delimiter must be"),
        ("--config=table --config.data.decimal=x", "data.decimal must be"),
        ("predict --workdir=RUN --input=q.csv --output=a.xls", "End its name in"),
        ("--config=demo --epochs=3", "epochs"),
        ("--config=demo --workdir=short.csv", "Cannot use short.csv as a workdir"),
        ("--workdir=RUN", "train needs --config"),
        ("evalute --workdir=RUN", "Unknown command"),
        ("evaluate", "needs --workdir"),
        ("evaluate --workdir=absent", "absent holds no run"),
        ("evaluate --workdir=RUN --top=3", "does not take --top"),
        ("evaluate --workdir=RUN --config.seed=3", "does not take --config.seed"),
        ("predict --workdir=RUN", "Give one query"),
        ("predict --workdir=RUN --input=q.csv", "q.csv, row 2: unknown entity 'Amber'"),
        ("predict --workdir=RUN --input=q.csv --output=./q.csv", "would overwrite"),
        ("predict --workdir=RUN --input=q.csv --output=RUN/run.json", "would overwrite"),
    ],
)
def test_a_mistake_gets_status_2_and_a_short_message(
    line, message, command, saved_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    pathlib.Path("short.csv").write_text("head,relation,tail,time\na,r,b,1\na,r,2\n")
    pathlib.Path("q.csv").write_text("head,relation,tail,time\nAmber,visits,,2024-01-05\n")
    status, out, err = command(*line.replace("RUN", str(saved_run)).split())
    assert (status, out) == (2, "")
    error = err[err.index("quatkg: ") :]
    assert message in error and len(error.splitlines()) <= 2
    assert not pathlib.Path("runs").exists()


@pytest.mark.parametrize(
    ("name", "weight"), [("icews14", 0.0025), ("icews05-15", 0.0025), ("gdelt", 0.0001)]
)
def test_the_paper_variant_has_the_papers_settings(name, weight):
    configs.checked_config(quatkg.load_config(name))
    config = quatkg.load_config(f"{name}:paper")
    configs.checked_config(config)
    model, train = config.model, config.train
    assert (config.data.name, model.name, model.dim) == (name, "tquate", 4000)
    assert (model.embedding_weight, model.time_weight) == (weight, 0.1)
    assert not (model.smooth_apart or model.duality_weight or train.augment or train.average)
    assert not config.rerank.enabled
    assert (model.embedding_power, model.time_power, model.rotation_init) == (4, 4, 0)
    assert (train.epochs, train.learning_rate, train.patience, train.group) == (200, 0.1, 0, 1)


def test_help_needs_no_jax_and_importing_changes_no_jax_setting():
    script = """
import sys
from quatkg import cli
assert cli.main(["--help"]) == 0 and "jax" not in sys.modules
import jax, quatkg
before = dict(jax.config.values)
for name in quatkg.__all__:
    getattr(quatkg, name)
assert before == {name: jax.config.values[name] for name in before}
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--workdir" in done.stdout


def test_a_cut_off_entry_does_not_block_the_cache_of_compiled_code(tmp_path):
    (folder := tmp_path / "compiled").mkdir()
    for name in ("whole-cache", "whole-atime", "cut-cache"):
        (folder / name).touch()
    with mock.patch.dict(
        os.environ, QUATKG_CACHE=str(tmp_path), JAX_COMPILATION_CACHE_DIR=str(folder)
    ):
        compiled_code.keep()  # The folder is the user's own.
        assert len(os.listdir(folder)) == 3
        del os.environ["JAX_COMPILATION_CACHE_DIR"]
        compiled_code.keep()
        assert sorted(os.listdir(folder)) == ["whole-atime", "whole-cache"]
