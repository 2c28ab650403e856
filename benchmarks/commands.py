"""Times the commands from a cold process, with their peak memory, and `predict` warm from Python.

python -m benchmarks.commands
"""

import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import pandas as pd

import quatkg
from benchmarks import sources

_LAUNCH = pathlib.Path(__file__).parents[1] / "launch.py"
_QUERY = {"head": "Barack Obama", "relation": "Make a visit", "time": "2014-04-23"}


def _time(name: str, *argv: str) -> None:
    start = time.perf_counter()
    silent = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, _LAUNCH, *argv], stdout=silent, stderr=silent)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"launch.py {' '.join(argv)} failed.")
    print(f"{name:44} {time.perf_counter() - start:7.1f} s {usage.ru_maxrss * 1024 / 1e9:6.2f} GB")


def main() -> None:
    data = sources.published("icews14")
    with tempfile.TemporaryDirectory() as scratch:
        _time("--help", "--help")
        _time("the demo", "--config=demo", f"--workdir={scratch}/demo")

        workdir = f"--workdir={scratch}/icews14"
        train = ["--config=icews14", f"--config.data.path={data}", workdir]
        _time("ICEWS14, 4000 reals, 2 epochs", *train, "--config.train.epochs=2")
        _time("resumed for a third epoch", *train, "--config.train.epochs=3")
        _time("evaluate", "evaluate", workdir)
        _time("predict, one query", "predict", workdir, *(f"--{k}={v}" for k, v in _QUERY.items()))
        pd.DataFrame([{**_QUERY, "tail": ""}] * 10_000).to_csv(f"{scratch}/queries.csv")
        _time("predict, 10,000 queries", "predict", workdir, f"--input={scratch}/queries.csv")

        sources.gdelt_shape().to_csv(f"{scratch}/dense.csv", index=False)
        small = ["--config.model.dim=256", "--config.train.epochs=1", f"--workdir={scratch}/dense"]
        source = f"--config.data.path={scratch}/dense.csv"
        _time("GDELT's shape from CSV, 256 reals, 1 epoch", "--config=gdelt", source, *small)

        run, seconds = quatkg.load(f"{scratch}/icews14"), []
        for _ in range(21):
            start = time.perf_counter()
            run.predict(head=_QUERY["head"], relation=_QUERY["relation"], time=_QUERY["time"])
            seconds.append(time.perf_counter() - start)
        print(f"predict, warm from Python: {statistics.median(seconds) * 1e3:.0f} ms")
        print("ICEWS14 epochs:", *(f"{line['seconds']:.1f} s" for line in run.history))


if __name__ == "__main__":
    main()
