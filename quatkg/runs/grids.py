"""Grids of config values: their text, their checks and their points."""

import hashlib
import itertools
import json
import math
import re
import urllib.parse
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from quatkg.errors import QuatkgError
from quatkg.runs.checks import require_field
from quatkg.runs.config import overridden, with_model_fields

Grid = str | Mapping[str, Iterable[Any]]
MOST_RUNS = 10_000

_FORM = 'Write the grid as in "model.dim=200,400 seed=0,1,2", or as a JSON object of lists.'
_LONGEST_NAME = 120


class Point(NamedTuple):
    """One run: the grid's values, its whole config, and a name for its folder."""

    values: dict[str, Any]
    config: ConfigDict
    name: str


def points(config: ConfigDict, grid: Grid) -> list[Point]:
    """Every combination of the grid's values. The last field changes fastest."""
    fields, config = {}, with_model_fields(config)
    for field, values in (_parse(config, grid) if isinstance(grid, str) else grid).items():
        given = values if isinstance(values, Iterable) and not isinstance(values, str) else ()
        typed = [overridden(config, {field: value})[field] for value in given]
        if not typed or len(set(typed)) < len(typed):
            raise QuatkgError(f"The grid must give {field} a list of distinct values. {_FORM}")
        fields[field] = typed
    if not fields:
        raise QuatkgError(f"The grid is empty. {_FORM}")
    if (count := math.prod(map(len, fields.values()))) > MOST_RUNS:
        raise QuatkgError(f"The grid has {count:,} runs, and a sweep takes {MOST_RUNS:,} at most.")
    settings = (dict(zip(fields, row, strict=True)) for row in itertools.product(*fields.values()))
    return [Point(each, overridden(config, each), _name(each)) for each in settings]


def _parse(config: ConfigDict, text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text)
        except ValueError as error:
            raise QuatkgError(f"The grid is not JSON: {error}. {_FORM}") from error
    fields: dict[str, Any] = {}
    for part in filter(None, re.split(r"[;\s]+", re.sub(r"\s*([,=])\s*", r"\1", text))):
        field, _, values = part.partition("=")
        if field in fields or "=" in values or "" in values.split(","):
            raise QuatkgError(f"Cannot use {part!r} in the grid. {_FORM}")
        require_field(config, field)
        fields[field] = [_value(value, config[field]) for value in values.split(",")]
    return fields


def _value(text: str, like: object) -> object:
    """Text that does not suit the field is left as it is, for the config's check to name."""
    if isinstance(like, bool):
        return {"true": True, "false": False}.get(text.lower(), text)
    try:
        return json.loads(text) if like is None else type(like)(text)  # type: ignore[call-arg]
    except ValueError:
        return text


def _name(values: Mapping[str, Any]) -> str:
    quoted = (f"{field}={urllib.parse.quote(str(values[field]), '')}" for field in sorted(values))
    if len(name := ",".join(quoted)) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
