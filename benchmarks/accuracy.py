"""Trains and tests a list of runs, and appends a JSON line for each. docs/results.md quotes them.

    python -m benchmarks.accuracy --output=runs.jsonl "icews14:paper seed=1" "icews14"

A run is a config's name followed by overrides. Data comes from the folder in QUATKG_TEST_DATA, or
else from the download. Runs already in `--output` for this kind of device are skipped.
`data.path=gdelt-shape` is synthetic.
"""

import hashlib
import pathlib
from typing import Any

from absl import app, flags
from ml_collections import ConfigDict

import quatkg
from benchmarks import runner, sources

_WORKDIRS = flags.DEFINE_string("workdirs", None, "A folder for the runs, which can then resume.")


def workdir(config: ConfigDict) -> pathlib.Path | None:
    """A folder that is the same for any number of epochs."""
    settings = config.to_dict()
    del settings["train"]["epochs"]
    name = hashlib.sha256(repr(settings).encode()).hexdigest()[:12]
    return pathlib.Path(_WORKDIRS.value, name) if _WORKDIRS.value else None


def measure(config: ConfigDict, _: dict[str, str]) -> dict[str, Any]:
    name = config.data.path or config.data.name
    data = sources.gdelt_shape() if name == "gdelt-shape" else sources.local(name)
    trained = quatkg.train(config, data, workdir=workdir(config))
    found = {key: value for key, value in trained.metrics.items() if key not in ("data", "devices")}
    curve = {line["step"]: line["valid_mrr"] for line in trained.history if "valid_mrr" in line}
    seconds = round(sum(epoch["seconds"] for epoch in trained.history), 1)
    return found | {"valid_mrr_by_epoch": curve, "step_seconds": seconds}


if __name__ == "__main__":
    app.run(lambda argv: runner.run_all(argv[1:], measure))
