"""Works on many rows a block at a time, in few sizes so that calls share a compilation."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np


def in_blocks(
    function: Callable[[Any], Any],
    rows: Any,
    sizes: Sequence[int],
    mapper: Callable[..., Iterable[Any]] = map,
    padded: bool = True,
) -> Any:
    """`function(rows)` as NumPy arrays, where rows run along the first axis of every array.

    Args:
        function: From a tree of arrays to a tree of arrays, row by row.
        rows: A tree of NumPy arrays.
        sizes: Ascending. The block is the first that holds every row, or else the last.
        mapper: Such as `thread_map`, to run blocks side by side.
        padded: Whether the last block is filled up to that size.
    """
    count = len(jax.tree.leaves(rows)[0])
    size = next((size for size in sizes if size >= count), sizes[-1])

    def block(start: int) -> Any:
        index = np.arange(start, start + size if padded else min(start + size, count))
        return jax.device_get(function(rows_at(rows, np.minimum(index, count - 1))))

    blocks = mapper(block, range(0, count, size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *blocks)


def rows_at(rows: Any, index: Any) -> Any:
    """The same rows of every array in a tree."""
    return jax.tree.map(lambda array: array[index], rows)
