"""Runs NumPy and JAX calls side by side. Both release Python's lock while they work."""

import concurrent.futures
import os
from collections.abc import Callable, Iterable
from typing import TypeVar

_A = TypeVar("_A")
_B = TypeVar("_B")


def thread_map(function: Callable[[_A], _B], values: Iterable[_A]) -> list[_B]:
    """`function` of each value, in order."""
    if len(values := list(values)) == 1:
        return [function(values[0])]
    with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(pool.map(function, values))
