"""Brings the record of a run that an earlier release wrote up to the current format."""

from typing import Any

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


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """The contents of run.json as this release would have written them."""
    config = record["config"]
    for (version, task), sections in _ADDED.items():
        if record["format"] < version and record["task"] == task:
            config = config | {name: config[name] | added for name, added in sections.items()}
    if record["format"] < 4 and record["task"] == "factorization":
        config["data"]["holdout_indicators"] = config["data"]["indicators"]
    return record | {"format": FORMAT, "config": config}
