"""Knowledge graphs that change over time, in JAX: completing facts, and filling series.

The names here load on first use, so that importing the package is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from quatkg.errors import QuatkgError

if TYPE_CHECKING:
    # ruff: noqa: F401
    from quatkg.data.facts.graph import load_facts
    from quatkg.data.sources.synthetic import synthetic_facts
    from quatkg.data.sources.synthetic_stocks import synthetic_stocks
    from quatkg.runs.config import load_config
    from quatkg.runs.facts.run import Completer
    from quatkg.runs.series.run import Factorization
    from quatkg.runs.sweeps import sweep
    from quatkg.runs.tasks import export, load, refit, report, train, update

_NAMES = {
    "data.facts.graph": ["load_facts"],
    "data.sources.synthetic": ["synthetic_facts"],
    "data.sources.synthetic_stocks": ["synthetic_stocks"],
    "runs.config": ["load_config"],
    "runs.facts.run": ["Completer"],
    "runs.series.run": ["Factorization"],
    "runs.sweeps": ["sweep"],
    "runs.tasks": ["export", "load", "refit", "report", "train", "update"],
}
__all__ = ["QuatkgError", *(name for names in _NAMES.values() for name in names)]


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names:
            return getattr(importlib.import_module(f"quatkg.{module}"), name)
    raise AttributeError(f"module 'quatkg' has no attribute {name!r}")
