"""Trains and tests a list of runs, and appends a JSON line for each. docs/results.md quotes them.

    python -m benchmarks.accuracy --output=runs.jsonl "icews14:paper seed=1" "icews14"

A run is a config's name followed by overrides. Data comes from the folder in QUATKG_TEST_DATA, or
else from the download. Runs already in `--output` for this kind of device are skipped.
"""

import ast
import json
import pathlib
import time

import jax
from absl import app, flags

import quatkg
from benchmarks import sources

_OUTPUT = flags.DEFINE_string("output", None, "JSON lines, appended to.", required=True)


def _value(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def main(argv: list[str]) -> None:
    output, device = pathlib.Path(_OUTPUT.value), jax.devices()[0].device_kind
    output.touch()
    done = [
        (line["run"], line["device"]) for line in map(json.loads, output.read_text().splitlines())
    ]
    for run in (run for run in argv[1:] if (run, device) not in done):
        name, *changes = run.split()
        pairs = (change.split("=") for change in changes)
        config = quatkg.load_config(name, {field: _value(text) for field, text in pairs})
        start = time.perf_counter()
        trained = quatkg.train(config, sources.local(config.data.path or config.data.name))
        line = {
            "run": run,
            "device": device,
            **{
                key: trained.metrics[key]
                for key in ("valid", "test", "epochs", "best_epoch", "precision")
            },
            "seconds": round(time.perf_counter() - start, 1),
            "step_seconds": round(sum(epoch["seconds"] for epoch in trained.history), 1),
            "config": config.to_dict(),
        }
        with output.open("a") as file:
            print(json.dumps(line), file=file)
        print(f"{run}: valid MRR {line['valid']['mrr']:.4f} in {line['seconds']} s", flush=True)


if __name__ == "__main__":
    app.run(main)
