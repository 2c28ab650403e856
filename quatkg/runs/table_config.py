"""The config's fields for factorization, their defaults and their checks."""

import dataclasses
import math

from ml_collections import ConfigDict

from quatkg.data.reading.cells import Dialect
from quatkg.factorization.baselines import METHODS, streaming_methods
from quatkg.factorization.holdout import PATTERNS
from quatkg.factorization.online import Schedule
from quatkg.factorization.state import Settings, lemmas
from quatkg.runs.checks import Checker, undefined

_ATOM_SMOOTHNESS = 10.0


def table_config() -> ConfigDict:
    """Every field for factorization, with its default. docs/config.md describes them."""
    model = dict(vars(Settings(smoothness_weight=_ATOM_SMOOTHNESS)))
    tolerance = model.pop("tolerance")
    del model["frozen"], model["devices"], model["updates"]
    fields = {
        "task": "factorization",
        "seed": 0,
        "data": {
            **dict.fromkeys(("name", "path", "graph", "item_column", "time_column"), ""),
            **vars(Dialect()),
            "features": "",
            "indicators": False,
            "holdout": 0.1,
            "holdout_pattern": "cells",
            "holdout_run": 20,
            "holdout_indicators": False,
        },
        "model": {"name": "kg-ctf", "entities": "shared", **model},
        "train": {"iterations": 100, "tolerance": tolerance},
        "smoother": {"enabled": True},
        "stream": dataclasses.asdict(Schedule()),
        "replay": {"history": 0.0, "block": 20, "refits": 3},
    }
    return ConfigDict(fields).lock()


def as_published(config: ConfigDict) -> ConfigDict:
    """Sets the paper's weights, and turns off all that the paper does not have."""
    config.model.update(entities="per-item", uniqueness_weight=10.0, relational_weight=1.0)
    config.model.update(graph_weight=1.0, l2_weight=0.01, momentum=0.5, rank=12)
    config.model.update(shrinkage=0.0, feature_weights=False, scale_by_rows=False)
    config.smoother.enabled = False
    config.stream.update(sweeps=10, forgetting=0.1, decay=1.0)
    return config


def check_table_config(config: ConfigDict) -> None:
    """Raises `QuatkgError` for the first field whose value cannot be used."""
    check = Checker(config, table_config())
    check.choice("data.name", ["", "synthetic", "sp500"])
    check.require("data.decimal", lambda value: value in ("", ".", ","), "empty, '.' or ','")
    check.choice("data.holdout_pattern", PATTERNS)
    check.choice("model.name", [*METHODS, "interpolation"])
    check.choice("model.entities", ["shared", "per-item"])
    replaced = METHODS.get(config.model.name, METHODS["kg-ctf"]).fixed.get("updates", lemmas())
    if replaced.m is not lemmas().m:
        check.choice("model.entities", ["per-item"])
    check.at_least(1, "model.rank", "train.iterations", "data.holdout_run")
    weights = ("graph", "relational", "uniqueness", "l2", "smoothness")
    check.at_least(0, *(f"model.{term}_weight" for term in weights))
    check.at_least(0, "model.shrinkage", "train.tolerance")
    check.require("data.holdout", lambda value: 0 <= value < 1, "0 or more, and under 1")
    check.at_least(1, "stream.sweeps", "replay.block")
    check.at_least(0, "replay.refits")
    check.require("stream.forgetting", lambda value: 0 < value < math.inf, "above 0")
    check.require("stream.decay", lambda value: 0 < value <= 1, "above 0, and 1 at most")
    check.require("replay.history", lambda value: 0 <= value < 1, "0 or more, and under 1")
    if config.replay.history:
        check.require("data.holdout", lambda value: value > 0, "above 0 for a replay")
        check.choice("model.name", streaming_methods())
    data = config.data
    keys = {name.strip() for name in (data.item_column, data.time_column)} - {""}
    accepted = "another column than data.time_column"
    check.require("data.item_column", lambda name: not name or name != data.time_column, accepted)
    check.require(
        "data.features",
        lambda names: not names or not {"", *keys} & set(map(str.strip, names.split(","))),
        "names with commas between them, other than the item's and the time's",
    )
    check.require("model.momentum", lambda value: 0 <= value <= 2, "from 0 to 2")
    check.require("model.noise_floor", lambda value: 1e-4 <= value <= 1, "from 0.0001 to 1")


def dialect(config: ConfigDict) -> Dialect:
    """How the config says that files are written."""
    return Dialect(**{name: config.data[name] for name in vars(Dialect())})


def solver_settings(config: ConfigDict, features: int) -> Settings:
    """What the config asks of the solver. The rank is at most the number of features."""
    model = config.model.to_dict()
    if model["name"] not in METHODS:
        raise undefined(model["name"])
    del model["entities"]
    model |= METHODS[model.pop("name")].fixed
    model["rank"] = min(model["rank"], features)
    return Settings(**model, tolerance=config.train.tolerance)
