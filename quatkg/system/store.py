"""Saves any tree of arrays as one `.npz` file, in which each array is named by its path."""

import pathlib
import typing
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from quatkg.system import files


def save(path: pathlib.Path, tree: Any) -> None:
    """Writes the tree's arrays, all or nothing. A part that is None is left out."""
    named = {_name(at): _plain(leaf) for at, leaf in jax.tree.leaves_with_path(tree)}
    with files.replacing(path) as file:
        np.savez(file, allow_pickle=False, **named)


def load(path: pathlib.Path, prefix: str = "") -> dict[str, Any]:
    """The arrays whose names start with `prefix`, by the rest of their names."""
    with files.reading(path), np.load(path) as saved:
        return {n.removeprefix(prefix): saved[n][()] for n in saved if n.startswith(prefix)}


def nested(arrays: Mapping[str, Any], kind: Any = None) -> Any:
    """Named arrays as dicts in dicts, or as the NamedTuple `kind`, with None for what they lack."""
    tree = {}
    for name in kind._fields if kind else dict.fromkeys(key.partition(".")[0] for key in arrays):
        hint = kind and kind.__annotations__[name]
        inner = next((t for t in (hint, *typing.get_args(hint)) if hasattr(t, "_fields")), None)
        inside = {k.partition(".")[2]: a for k, a in arrays.items() if k.startswith(f"{name}.")}
        tree[name] = nested(inside, inner) if inside else arrays.get(name)
    return kind(**tree) if kind else tree


def like(template: Any, arrays: Mapping[str, Any]) -> Any:
    """Named arrays in the structure and the types of a tree, such as `jax.eval_shape` gives."""

    def leaf(at: Any, model: Any) -> Any:
        array = arrays[_name(at)]
        return jax.random.wrap_key_data(array) if _is_key(model) else array.view(model.dtype)

    return jax.tree.map_with_path(leaf, template)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf
