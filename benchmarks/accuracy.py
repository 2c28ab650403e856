"""Trains and tests a list of runs, and appends a JSON line for each. docs/results.md quotes them.

    python -m benchmarks.accuracy --output=runs.jsonl "icews14:paper seed=1" "icews14"

A run is a config's name followed by overrides. Data comes from the folder in QUATKG_TEST_DATA, or
else from the download. Runs already in `--output` for this kind of device are skipped.
"""

from typing import Any

from absl import app
from ml_collections import ConfigDict

import quatkg
from benchmarks import runner, sources


def measure(config: ConfigDict, _: dict[str, str]) -> dict[str, Any]:
    trained = quatkg.train(config, sources.local(config.data.path or config.data.name))
    keys = ("valid", "test", "epochs", "best_epoch", "precision")
    seconds = round(sum(epoch["seconds"] for epoch in trained.history), 1)
    return {key: trained.metrics[key] for key in keys} | {"step_seconds": seconds}


if __name__ == "__main__":
    app.run(lambda argv: runner.run_all(argv[1:], measure))
