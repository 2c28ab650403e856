"""Brings what an earlier release wrote up to the current format."""

import pathlib
from typing import Any

import numpy as np

from quatkg.errors import QuatkgError

FORMAT = 4

# Each format's new config fields, with the values that describe how earlier runs were made.
_DIALECT = {"encoding": "utf-8", "delimiter": ""}
_ADDED: dict[tuple[int, str], dict[str, dict[str, Any]]] = {
    (3, "completion"): {
        "model": {"duality_weight": 0.0},
        "train": {"augment": 0.0, "average": False},
        "rerank": {"candidates": 64},
    },
    (4, "completion"): {"data": _DIALECT},
    (4, "factorization"): {"data": _DIALECT | {"decimal": ""}},
}
_GROUPS = {"params": "state.params.", "best": "best.", "average": "average."}
_GROUPS["adagrad"] = "state.opt_state.0.sum_of_squares."
_PARTS = {
    "factors": "u q s v h m r noise momentum sweeps loss converged",
    "factors.sums": "uu xu squares observed qu norms",
    "scale": "seen mean deviation least",
    "moments": "products pairs",
}


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """The contents of run.json as this release would have written them."""
    config = {"task": record["task"]} | record["config"]
    for (version, task), sections in _ADDED.items():
        if record["format"] < version and record["task"] == task:
            config = config | {name: config[name] | added for name, added in sections.items()}
    if record["format"] < 4 and record["task"] == "factorization":
        config["data"]["holdout_indicators"] = config["data"]["indicators"]
    return record | {"format": FORMAT, "config": config}


def fit_state(arrays: dict[str, Any]) -> dict[str, Any]:
    """A factorization's state.npz, whose names had no paths before format 4."""
    if "h" not in arrays:
        return arrays
    paths = {name: f"{part}.{name}" for part, names in _PARTS.items() for name in names.split()}
    # An update sets the solver's counters afresh, so these were not stored.
    unread = {"u": arrays["h"][:, :0], "momentum": np.float32(0), "sweeps": np.int32(0)}
    unread |= {"loss": np.float32(np.inf), "converged": np.False_}
    return {paths.get(name, name): array for name, array in (arrays | unread).items()}


def orbax_checkpoint(path: pathlib.Path, prefix: str) -> tuple[dict[str, Any], Any]:
    """A completion run's arrays under a prefix, and its progress, as saved before format 4."""
    import orbax.checkpoint as ocp

    arrays = {} if prefix else {"state.key": np.zeros(2, np.uint32)}  # No key was drawn from.
    try:
        # The handlers are called directly, since a Checkpointer would wait for other hosts.
        for group, name in _GROUPS.items():
            if name.startswith(prefix) and (group != "average" or (path / group).exists()):
                tables = ocp.PyTreeCheckpointHandler().restore(path.resolve() / group)
                arrays |= {(name + key).removeprefix(prefix): a for key, a in tables.items()}
        return arrays, ocp.JsonCheckpointHandler().restore(path.resolve() / "progress")
    except Exception as error:  # Orbax wraps a damaged file's error in a plain Exception.
        raise QuatkgError(f"Could not read {path}: {str(error)[:120]}. Restore it.") from error
