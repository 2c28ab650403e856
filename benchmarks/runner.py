"""Measures a list of runs, and appends a JSON line for each."""

import ast
import json
import pathlib
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
from absl import flags
from ml_collections import ConfigDict

import quatkg

_OUTPUT = flags.DEFINE_string("output", None, "JSON lines, appended to.", required=True)


def run_all(
    runs: Sequence[str],
    measure: Callable[[ConfigDict, dict[str, str]], dict[str, Any]],
    own: Collection[str] = (),
) -> None:
    """Runs each "config field=value ..." that the output lacks. Fields in `own` go to `measure`."""
    output, device = pathlib.Path(_OUTPUT.value), jax.devices()[0].device_kind
    output.touch()
    lines = map(json.loads, output.read_text().splitlines())
    done = [(line["run"], line["device"]) for line in lines]
    for run in (run for run in runs if (run, device) not in done):
        name, *changes = run.split()
        fields = dict(change.split("=") for change in changes)
        options = {field: fields.pop(field) for field in own if field in fields}
        config = quatkg.load_config(name, {field: _value(text) for field, text in fields.items()})
        start = time.perf_counter()
        line = {"run": run, "device": device, **measure(config, options)}
        line |= {"seconds": round(time.perf_counter() - start, 1), "config": config.to_dict()}
        with output.open("a") as file:
            print(json.dumps(line), file=file)
        print(f"{run}: valid {line['valid']} in {line['seconds']} s", flush=True)


def _value(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
