"""Calls a compiled function on blocks of rows, in few sizes so that calls share a compilation."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np


def in_blocks(
    function: Callable[[Any], Any],
    rows: Any,
    sizes: Sequence[int],
    mapper: Callable[..., Iterable[Any]] = map,
) -> Any:
    """`function(rows)` as NumPy arrays, where rows run along the first axis of every array.

    Args:
        function: From a tree of arrays to a tree of arrays, row by row.
        rows: A tree of NumPy arrays.
        sizes: Ascending. The block is the first that holds every row, or else the last.
        mapper: Such as `thread_map`, to run blocks side by side.
    """
    count = len(jax.tree.leaves(rows)[0])
    size = next((size for size in sizes if size >= count), sizes[-1])

    def block(start: int) -> Any:
        padded = np.minimum(np.arange(start, start + size), count - 1)
        return jax.device_get(function(take(rows, padded)))

    blocks = mapper(block, range(0, count, size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *blocks)


def take(rows: Any, index: Any) -> Any:
    """The same rows of every array in a tree."""
    return jax.tree.map(lambda array: array[index], rows)
