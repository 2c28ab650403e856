"""Checks of a config's fields, whose messages name the field and what it accepts."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ml_collections import ConfigDict

from quatkg.errors import QuatkgError

_TYPES = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}
_DELIMITER = re.compile(r"|tab|[\t !#-/:-@^-`|~]")


def flatten(config: Mapping[str, Any] | ConfigDict) -> dict[str, Any]:
    """The config's values by dotted field name."""
    flat = {}
    for name, value in config.items():
        if isinstance(value, Mapping | ConfigDict):
            flat.update({f"{name}.{field}": inner for field, inner in flatten(value).items()})
        else:
            flat[name] = value
    return flat


def require_field(config: ConfigDict, field: str) -> None:
    """Raises `QuatkgError`, with the fields that do exist, unless the config has this one."""
    fields = flatten(config)
    if field not in fields:
        section = [name for name in fields if name.split(".")[0] == field.split(".")[0]]
        raise QuatkgError(
            f"The config has no field {field}. It has {', '.join(section or fields)}."
        )


def require_type(field: str, value: object, like: object) -> None:
    """Raises `QuatkgError` unless the value can stand where `like` does."""
    kind = next((kind for kind in _TYPES if isinstance(like, kind)), object)
    if not isinstance(value, int | float if kind is float else kind):
        raise QuatkgError(f"{field} must be {_TYPES[kind]}, not {value!r}.")


def undefined(name: str) -> QuatkgError:
    """The error for a saved run whose model this process does not know."""
    return QuatkgError(
        f"No model is registered as {name!r}. Give the file that defines it as --config, or in"
        " Python, run that code first."
    )


class Checker:
    """Raises `QuatkgError` if a config has other fields than `defaults`, or fails a test."""

    def __init__(self, config: ConfigDict, defaults: ConfigDict) -> None:
        self._values = flatten(config)
        for field in self._values:
            require_field(defaults, field)
        for field, default in flatten(defaults).items():
            require_field(config, field)
            require_type(field, self._values[field], default)
        self.choice("task", [defaults.task])
        self.require("seed", lambda value: 0 <= value < 2**32, "from 0 to 4294967295")
        accepted = "empty, numbers, elapsed, or a strftime format such as %d/%m/%Y"
        self.require("data.date_format", _is_format, accepted)
        self.require("data.encoding", _is_encoding, "a codec's name, such as cp1252 or utf-16")
        self.require("data.delimiter", _DELIMITER.fullmatch, "empty, tab, or one sign such as ;")

    def require(self, field: str, test: Callable[[Any], object], accepted: str) -> None:
        """The field must pass `test`, which `accepted` puts in words."""
        if not test(self._values[field]):
            raise QuatkgError(f"{field} must be {accepted}, not {self._values[field]!r}.")

    def choice(self, field: str, options: Collection[str]) -> None:
        """The field must be one of `options`."""
        accepted = f"one of {', '.join(filter(None, options))}"
        self.require(field, lambda value: value in options, accepted)

    def at_least(self, least: float, *fields: str) -> None:
        """The fields must be finite, and `least` or more."""
        for field in fields:
            self.require(field, lambda value: least <= value < math.inf, f"{least} or more")


def _is_encoding(name: str) -> bool:
    try:
        return "a".encode(name).decode(name) == "a"
    except (LookupError, ValueError):
        return False


def _is_format(text: str) -> bool:
    """Whether it has directives, all known and none twice. pandas' `mixed` would be a guess."""
    directives = re.findall("%:?(.?)", text.replace("%%", ""))
    known = set(directives) & set("aAbBcdfGHIjmMpSuUVwWxXyYzZ")
    if known & set("UVW") and not known & set("aAuw"):  # A week with no day would be ignored.
        return False
    return text in ("", "numbers", "elapsed") or 0 < len(directives) == len(known)
