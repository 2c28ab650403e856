"""The models that `model.name` can choose."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from quatkg.completion import baselines, tquate  # noqa: F401 (They register their models.)
from quatkg.completion.model import MODELS, Model, Sizes
from quatkg.errors import QuatkgError

__all__ = ["MODELS", "make_model"]


def make_model(settings: Mapping[str, Any], sizes: Sizes) -> Model:
    """The model called `settings["name"]`, given those of the other settings that it has."""
    if (kind := MODELS.get(settings["name"])) is None:
        raise QuatkgError(
            f"No model is registered as {settings['name']!r}. Open this run from Python, after the"
            " code that defines the model."
        )
    fields = {field.name for field in dataclasses.fields(kind)} - {"name"}
    return kind(sizes, **{name: value for name, value in settings.items() if name in fields})
