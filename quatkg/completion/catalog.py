"""The models that `model.name` can choose, and their settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from quatkg.completion import baselines, tquate  # noqa: F401 (They register their models.)
from quatkg.completion.model import MODELS, Model, Sizes


def fields(name: str) -> dict[str, Any]:
    """A model's dataclass fields that hold a number, a truth value or text, with their defaults."""
    return {
        field.name: float(field.default) if field.type in (float, "float") else field.default
        for field in dataclasses.fields(MODELS[name])
        if isinstance(field.default, int | float | str)
    }


def make_model(settings: Mapping[str, Any], sizes: Sizes) -> Model:
    """The model called `settings["name"]`, given those of the other settings that it has."""
    own = fields(settings["name"]).keys() & settings.keys()
    return MODELS[settings["name"]](sizes, **{name: settings[name] for name in own})
