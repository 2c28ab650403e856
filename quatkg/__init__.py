"""Temporal knowledge graph completion with quaternion embeddings, in JAX.

The names here load on first use, so that importing the package is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from quatkg.errors import QuatkgError

if TYPE_CHECKING:
    from quatkg.data.facts import load_facts
    from quatkg.data.synthetic import synthetic_facts
    from quatkg.runs.completer import Completer
    from quatkg.runs.completion import load, train
    from quatkg.runs.config import load_config

__all__ = [
    "Completer",
    "QuatkgError",
    "load",
    "load_config",
    "load_facts",
    "synthetic_facts",
    "train",
]

_MODULES = {
    "Completer": "runs.completer",
    "load": "runs.completion",
    "load_config": "runs.config",
    "load_facts": "data.facts",
    "synthetic_facts": "data.synthetic",
    "train": "runs.completion",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'quatkg' has no attribute {name!r}")
    return getattr(importlib.import_module(f"quatkg.{_MODULES[name]}"), name)
