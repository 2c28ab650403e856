"""Knowledge graphs that change over time, in JAX: completing facts, and filling series.

The names here load on first use, so that importing the package is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from quatkg.errors import QuatkgError

if TYPE_CHECKING:
    from quatkg.data.facts.graph import load_facts
    from quatkg.data.sources.synthetic import synthetic_facts
    from quatkg.data.sources.synthetic_stocks import synthetic_stocks
    from quatkg.runs.completer import Completer
    from quatkg.runs.config import load_config
    from quatkg.runs.factorized import Factorization
    from quatkg.runs.outputs import export, report
    from quatkg.runs.sweeps import sweep
    from quatkg.runs.tasks import load, refit, train, update

__all__ = [
    "Completer",
    "Factorization",
    "QuatkgError",
    "export",
    "load",
    "load_config",
    "load_facts",
    "refit",
    "report",
    "sweep",
    "synthetic_facts",
    "synthetic_stocks",
    "train",
    "update",
]

_MODULES = {
    "Completer": "runs.completer",
    "Factorization": "runs.factorized",
    "export": "runs.outputs",
    "load": "runs.tasks",
    "load_config": "runs.config",
    "load_facts": "data.facts.graph",
    "refit": "runs.tasks",
    "report": "runs.outputs",
    "sweep": "runs.sweeps",
    "synthetic_facts": "data.sources.synthetic",
    "synthetic_stocks": "data.sources.synthetic_stocks",
    "train": "runs.tasks",
    "update": "runs.tasks",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'quatkg' has no attribute {name!r}")
    return getattr(importlib.import_module(f"quatkg.{_MODULES[name]}"), name)
