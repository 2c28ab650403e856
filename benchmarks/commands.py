"""Times the commands from a cold process, with their peak memory, and `predict` warm from Python.

python -m benchmarks.commands completion reranker large factorization
"""

import dataclasses
import os
import pathlib
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import pyarrow.csv

import quatkg
from benchmarks import sources

_LAUNCH = pathlib.Path(__file__).parents[1] / "launch.py"
_QUERY = {"head": "Barack Obama", "relation": "Make a visit", "time": "2014-04-23"}


def time_command(name: str, *argv: str) -> None:
    start = time.perf_counter()
    silent = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, _LAUNCH, *argv], stdout=silent, stderr=silent)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"launch.py {' '.join(argv)} failed.")
    print(
        f"{name:44} {time.perf_counter() - start:7.1f} s {usage.ru_maxrss * 1024 / 1e9:6.2f} GB",
        flush=True,
    )


def completion() -> None:
    data = sources.published("icews14")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{scratch}/compiled"
        time_command("--help", "--help")
        time_command("the demo", "--config=demo", f"--workdir={scratch}/demo")

        workdir = f"--workdir={scratch}/icews14"
        train = ["--config=icews14", f"--config.data.path={data}", workdir]
        time_command("ICEWS14, 4000 reals, 1 epoch", *train, "--config.train.epochs=1")
        time_command("resumed for a second epoch", *train, "--config.train.epochs=2")
        time_command("evaluate", "evaluate", workdir)
        time_command("report", "report", workdir)
        time_command("export", "export", workdir, f"--output={scratch}/exported")
        for name in ("predict, one query", "again, with its code compiled"):
            time_command(name, "predict", workdir, *(f"--{k}={v}" for k, v in _QUERY.items()))
        pd.DataFrame([{**_QUERY, "tail": ""}] * 10_000).to_csv(f"{scratch}/queries.csv")
        time_command(
            "predict, 10,000 queries", "predict", workdir, f"--input={scratch}/queries.csv"
        )

        sources.gdelt_shape().to_csv(f"{scratch}/dense.csv", index=False)
        small = ["--config.model.dim=256", "--config.train.epochs=1", f"--workdir={scratch}/dense"]
        source = f"--config.data.path={scratch}/dense.csv"
        small.append("--config.rerank.enabled=False")
        time_command("GDELT's shape from CSV, 256 reals, 1 epoch", "--config=gdelt", source, *small)

        run, seconds = quatkg.load(f"{scratch}/icews14"), []
        assert run.task == "completion"
        for _ in range(21):
            start = time.perf_counter()
            run.predict(head=_QUERY["head"], relation=_QUERY["relation"], time=_QUERY["time"])
            seconds.append(time.perf_counter() - start)
        print(f"predict, warm from Python: {statistics.median(seconds) * 1e3:.0f} ms")
        print("ICEWS14 epochs:", *(f"{line['seconds']:.1f} s" for line in run.history))


def reranker() -> None:
    """What the re-ranker adds to a run: fitting it, and scoring valid and test once more."""
    small = {"model.dim": 800, "train.epochs": 10}
    dense = {"model.dim": 64, "train.epochs": 1}
    for name, settings, data in (
        ("icews14", small, sources.published("icews14")),
        ("gdelt", dense, quatkg.load_facts(sources.gdelt_shape())),
    ):
        times = [time.perf_counter()]
        run = quatkg.train(quatkg.load_config(name, settings | {"rerank.enabled": False}), data)
        assert run.task == "completion"
        before = run.metrics["test"]["mrr"]
        times.append(time.perf_counter())
        run = run.reranked()
        times.append(time.perf_counter())
        after = run.metrics["test"]["mrr"]
        times.append(time.perf_counter())
        alone, fitting, scoring = np.diff(times)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(
            f"{name}: {alone:.1f} s alone, {fitting:.1f} s to fit and {scoring:.1f} s to score"
            f" (+{(fitting + scoring) / alone:.0%}), {peak:.1f} GB, MRR {before:.3f}, {after:.3f}",
            flush=True,
        )


def large() -> None:
    """Uniformly random facts: a million entities, and then ever more facts to read."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:

        def write(name: str, entities: np.ndarray) -> str:
            relation, day = rng.integers([50, 365], size=(len(entities), 2)).T
            time = np.datetime64("2024-01-01") + day
            columns = {"head": entities[:, 0], "relation": relation, "tail": entities[:, 1]}
            labels = {role: np.char.add("n", ids.astype(str)) for role, ids in columns.items()}
            pyarrow.csv.write_csv(pyarrow.table(labels | {"time": time}), f"{scratch}/{name}.csv")
            return f"{scratch}/{name}.csv"

        # An epoch over every entity takes hours on a CPU, so a few facts are given the whole table.
        facts = write("wide", rng.permutation(1_000_000).reshape(-1, 2))
        graph = quatkg.load_facts(facts)
        counts = {"train": 2000, "valid": 200, "test": 200}
        splits = {name: graph.splits[name][:count] for name, count in counts.items()}
        config = quatkg.load_config("facts", {"model.dim": 128, "train.epochs": 1})
        start = time.perf_counter()
        run = quatkg.train(
            config, dataclasses.replace(graph, splits=splits), workdir=f"{scratch}/W"
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(
            f"{len(graph.entities):,} entities: {time.perf_counter() - start:.1f} s and"
            f" {peak:.1f} GB, with {run.history[0]['seconds'] / 4:.1f} s a step"
        )
        del run
        query = "--head=n1", "--relation=n1", "--time=2024-06-01"
        time_command("  predict, one query", "predict", f"--workdir={scratch}/W", *query)

        for count in (100_000, 1_000_000, 10_000_000):
            facts = write("long", rng.integers(100_000, size=(count, 2)))
            start = time.perf_counter()
            quatkg.load_facts(facts)
            print(f"Reading {count:,} facts: {time.perf_counter() - start:.2f} s", flush=True)


def factorization() -> None:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = ""  # These times include compiling.
    with tempfile.TemporaryDirectory() as scratch:

        def fit_and_fill(name: str, *argv: str) -> None:
            workdir = f"--workdir={tempfile.mkdtemp(dir=scratch)}"
            time_command(name, *argv, workdir)
            time_command("  impute to CSV", "impute", workdir, f"--output={scratch}/filled.csv")
            time_command("  report", "report", workdir)
            time_command("  export", "export", workdir, f"--output={scratch}/exported")

        fit_and_fill("demo_stocks", "--config=demo_stocks")
        graph = f"--config.data.graph={sources.published('stockkg')}"
        sp500 = ["--config=sp500", f"--config.data.path={sources.stocks()}", graph]
        time_command(
            "sp500, so that the indicators are cached", *sp500, f"--workdir={scratch}/first"
        )
        fit_and_fill("sp500", *sp500)
        fit_and_fill("sp500, five raw columns", *sp500, "--config.data.indicators=False")
        for items in (100, 1000, 10_000):
            table, links = quatkg.synthetic_stocks(items, days=1340, features=12)
            table.to_csv(f"{scratch}/table.csv", index=False)
            links.to_csv(f"{scratch}/links.csv", index=False)
            paths = (
                f"--config.data.path={scratch}/table.csv",
                f"--config.data.graph={scratch}/links.csv",
            )
            fit_and_fill(f"synthetic CSV, {len(table):,} rows", "--config=table", *paths)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (completion, reranker, large, factorization)}
    for task in sys.argv[1:] or tasks:
        tasks[task]()
