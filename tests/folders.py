"""Starts commands on workdirs, and compares what they leave."""

import pathlib
import sys

import chex
import jax
import pandas as pd

from quatkg.runs.checks import flatten
from quatkg.runs.facts import storage
from quatkg.runs.workdir import Workdir

ROOT = pathlib.Path(__file__).parents[1]
LAUNCH = [sys.executable, ROOT / "launch.py"]
# A GPU adds up gathered rows in no fixed order.
ROUNDING = 0 if jax.default_backend() == "cpu" else 1e-3


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


def training_flags(config, workdir):
    overrides = [f"--config.{name}={value}" for name, value in flatten(config).items()]
    return ["--config=facts", f"--workdir={workdir}", *overrides]


def assert_same_run(first, second):
    states = []
    for folder in (Workdir(first), Workdir(second)):
        step = folder.latest_step()
        groups, progress = storage.load_checkpoint(folder, step)
        assert {"state.opt_state.0.sum_of_squares.entity", "best.entity", "average.phase"} < set(
            groups
        )
        history = pd.read_json(folder.path / "history.jsonl", lines=True)
        assert history["step"].tolist() == list(range(1, step + 1))
        states.append((groups, progress["best_epoch"], history["loss"].to_numpy()))
    chex.assert_trees_all_close(*states, rtol=ROUNDING, atol=ROUNDING)
