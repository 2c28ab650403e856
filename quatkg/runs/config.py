"""Loading and checking configs, and the fields for completion."""

import copy
import inspect
import math
import os
import pathlib
import runpy
import traceback
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict, config_dict

from quatkg.errors import QuatkgError
from quatkg.runs.checks import Checker, require_field, require_type

CANDIDATES = range(2, 513)
DIALECT = {"encoding": "utf-8", "delimiter": "", "date_format": ""}


def default_config() -> ConfigDict:
    """Every field for completion, with its default. docs/config.md describes them."""
    fields = {
        "task": "completion",
        "seed": 0,
        "data": {"name": "", "path": "", "columns": "", "time_unit": "auto", **DIALECT},
        "model": {"name": "tquate", **_model_fields()},
        "train": {
            "epochs": 200,
            "batch_size": 1000,
            "group": 1,
            "learning_rate": 0.1,
            "augment": 0.5,
            "average": True,
            "precision": "auto",
            "valid_every": 1,
            "patience": 10,
            "checkpoint_seconds": 30.0,
        },
        "rerank": {"enabled": True, "candidates": 64},
    }
    return ConfigDict(fields).lock()


def _model_fields() -> dict[str, Any]:
    """TQuatE's, and every other model's own. One whose default they dispute is None."""
    from quatkg.completion.catalog import MODELS, fields

    own: dict[str, Any] = {}
    for name, default in (field for model in MODELS for field in fields(model).items()):
        agreed = all(fields(model).get(name, default) == default for model in MODELS)
        own[name] = default if agreed else config_dict.placeholder(type(default))
    return own | fields("tquate")


def with_model_fields(config: ConfigDict) -> ConfigDict:
    """A copy of a config, with the fields of any model that was registered after it was made."""
    config = copy.deepcopy(config)
    if config.get("task") == "completion":
        with config.model.unlocked():
            config.model.update({k: v for k, v in _model_fields().items() if k not in config.model})
    return config


def benchmark_config(name: str, variant: str, paper_embedding_weight: float) -> ConfigDict:
    """A published data set at the paper's size, with the defaults or the `paper` variant."""
    if variant not in ("", "paper"):
        raise QuatkgError(f"The config {name} has no variant {variant!r}. Its only one is :paper.")
    config = default_config()
    config.data.name = name
    config.model.dim = 4000
    if variant == "paper":
        use_paper_penalty(config, paper_embedding_weight)
        config.model.update(time_weight=0.1, time_power=4.0, smooth_apart=False)
        config.model.update(init_scale=0.01, rotation_init=0.0)
        config.train.update(epochs=200, batch_size=1000, learning_rate=0.1)
        config.train.update(average=False, valid_every=5, patience=0)
        config.rerank.enabled = False
    return config


def use_paper_penalty(config: ConfigDict, weight: float) -> None:
    """Puts the paper's embedding penalty in place of the default's penalties and augmentation."""
    config.model.update(embedding_weight=weight, embedding_power=4.0, duality_weight=0.0)
    config.train.augment = 0.0


def load_config(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads a config file, or one that the package ships.

        >>> load_config("icews14:paper", {"model.dim": 800}).model.dim
        800

    Args:
        name: A path or a bare name, followed by `:variant` if wanted.
        overrides: New values by dotted field name.
    """
    path, variant = _locate(name)
    try:
        config = _run_file(path, variant)
    except QuatkgError:
        raise
    except Exception as error:  # The file is the user's program, and may fail in any way.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        problem = " ".join(f"{type(error).__name__}: {error}".split())
        raise QuatkgError(f"{path}{''.join(lines[-1:])}: {problem}") from error
    return overridden(config, overrides or {})


def overridden(config: ConfigDict, values: Mapping[str, Any]) -> ConfigDict:
    """A locked copy of a config, with new values by dotted field name."""
    config = with_model_fields(config)
    for field, value in values.items():
        require_field(config, field)
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        value = value.item() if hasattr(value, "item") else value  # A NumPy number.
        value = str(value) if field == "data.time_unit" else value
        require_type(field, value, config[field])
        config.update_from_flattened_dict({field: value})
    return config.lock()


def _run_file(path: pathlib.Path, variant: str) -> ConfigDict:
    get_config = runpy.run_path(str(path)).get("get_config") if path.suffix == ".py" else None
    if get_config is None:
        raise QuatkgError(f"{path} is not a config: a Python file that defines get_config().")
    if variant and not inspect.signature(get_config).parameters:
        raise QuatkgError(f"The config {path.stem} has no variants. Remove :{variant}.")
    config = get_config(variant) if variant else get_config()
    if not isinstance(config, ConfigDict):
        raise QuatkgError(f"{path}: get_config() must return a ConfigDict. See configs/demo.py.")
    return config


def run_name(name: str) -> str:
    """What a config's run is called: `icews14`, or `icews14-paper` for its variant."""
    path, variant = _locate(name)
    return f"{path.stem}-{variant}" if variant else path.stem


def checked_config(given: ConfigDict) -> ConfigDict:
    """The config with only its own model's fields. Raises `QuatkgError` for a bad value."""
    from quatkg.completion.catalog import MODELS, fields
    from quatkg.completion.scoring import PRECISIONS
    from quatkg.data.facts.timeline import DATE_UNITS, is_unit

    values, defaults = with_model_fields(given).to_dict(), default_config().to_dict()
    name = values["model"].get("name")
    own = fields(name) if isinstance(name, str) and name in MODELS else {}
    for field in _model_fields().keys() - fields("tquate").keys():
        value, default = values["model"].pop(field), defaults["model"].pop(field)
        if field in own:
            defaults["model"][field] = own[field]
            values["model"][field] = own[field] if value is None else value
        elif value not in (None, default):
            raise QuatkgError(f"model.{field} must be left as it is: {name} has no such field.")
    config = ConfigDict(values)
    check = Checker(config, ConfigDict(defaults))
    require, choice, at_least = check.require, check.choice, check.at_least
    choice("data.name", ["", "synthetic", "icews14", "icews05-15", "gdelt"])
    choice("model.name", sorted(MODELS))
    choice("train.precision", ["auto", *PRECISIONS])
    at_least(0, "model.embedding_weight", "model.time_weight", "model.rotation_init")
    at_least(0, "model.duality_weight", "train.patience", "train.checkpoint_seconds")
    at_least(1, "model.dim", "train.epochs", "train.batch_size", "train.valid_every")
    at_least(2, "model.embedding_power", "model.time_power")
    for field in ("model.init_scale", "train.learning_rate"):
        require(field, lambda value: 0 < value < math.inf, "above 0")
    require("data.time_unit", is_unit, f"auto, {', '.join(DATE_UNITS)}, or a width such as 10")
    if not hasattr(MODELS[config.model.name], "periodic"):
        require("model.periodic", bool, f"True for {config.model.name}, which has no such ablation")
    parts = MODELS[config.model.name].parts
    require("model.dim", lambda value: value % parts == 0, f"a multiple of {parts}")
    require("train.group", lambda value: 1 <= value <= 16, "from 1 to 16")
    require("train.augment", lambda value: 0 <= value < 1, "from 0 to below 1")
    require("rerank.candidates", lambda value: value in CANDIDATES, f"from 2 to {CANDIDATES[-1]}")
    require(
        "data.columns",
        lambda value: not value or len(set(value.split(","))) == len(value.split(",")) == 4,
        "the names of the head, relation, tail and time columns, with commas between them",
    )
    return config


def _locate(name: str) -> tuple[pathlib.Path, str]:
    file, _, variant = name.rpartition(":")
    if not file or not variant.isidentifier():
        file, variant = name, ""
    # A wheel holds the configs inside the package, and a clone beside it.
    package = pathlib.Path(__file__).parents[1]
    shipped = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    for path in (pathlib.Path(file).expanduser(), shipped / f"{file}.py"):
        if path.is_file():
            return path, variant
    names = ", ".join(sorted(path.stem for path in shipped.glob("*.py")))
    raise QuatkgError(f"No config {file!r}. Give the path of a config file, or one of {names}.")
