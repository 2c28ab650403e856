"""Lets `jit` trace the weights in a dataclass, so that one compilation serves all their values."""

import dataclasses
from collections.abc import Collection
from typing import Any

import jax


def is_on(weight: Any) -> bool:
    """Whether a term has to be computed: whether its weight, which may be traced, is not 0."""
    return not isinstance(weight, int | float) or weight != 0


def trace_weights(kind: Any, optional: Collection[str] = ()) -> None:
    """Makes a frozen dataclass a pytree, whose leaves are the fields that its `traced` names.

    A weight of 0 among the `optional` ones stays a Python number, so that its term costs nothing.
    """

    def flatten(value: Any) -> tuple[Any, Any]:
        names = (field.name for field in dataclasses.fields(value) if field.name != "parent")
        fields = {name: getattr(value, name) for name in names}
        traced = tuple(name for name in value.traced if name not in optional or is_on(fields[name]))
        return [fields.pop(name) for name in traced], (traced, tuple(fields.items()))

    def unflatten(rest: Any, leaves: Any) -> Any:
        return kind(**dict(zip(rest[0], leaves, strict=True)), **dict(rest[1]))

    jax.tree_util.register_pytree_node(kind, flatten, unflatten)
