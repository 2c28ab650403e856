"""The models that `model.name` can choose."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from quatkg.completion import baselines, tquate
from quatkg.completion.model import Model, Sizes

MODELS: dict[str, type[Model]] = {
    "tquate": tquate.TQuatE,
    "tquate-scaled": tquate.ScaledTQuatE,
    "complex": baselines.ComplEx,
    "quate": baselines.QuatE,
    "tcomplex": baselines.TComplEx,
    "tntcomplex": baselines.TNTComplEx,
    "teast": baselines.TeAST,
}


def make_model(settings: Mapping[str, Any], sizes: Sizes) -> Model:
    """The model called `settings["name"]`, given those of the other settings that it has."""
    kind = MODELS[settings["name"]]
    fields = {field.name for field in dataclasses.fields(kind)} - {"name"}
    return kind(sizes, **{name: value for name, value in settings.items() if name in fields})
