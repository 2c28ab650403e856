"""Brings the record of a run that an earlier release wrote up to the current format."""

from typing import Any

FORMAT = 3

# Format 3's new completion fields, with the values that describe how earlier runs were trained.
_ADDED_IN_3: dict[str, dict[str, Any]] = {
    "model": {"duality_weight": 0.0},
    "train": {"augment": 0.0, "average": False},
    "rerank": {"candidates": 64},
}


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """The contents of run.json as this release would have written them."""
    config = record["config"]
    if record["format"] < 3 and record["task"] == "completion":
        config = config | {name: config[name] | added for name, added in _ADDED_IN_3.items()}
    return record | {"format": FORMAT, "config": config}
