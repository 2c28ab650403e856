"""Runs NumPy and JAX calls side by side. Both release Python's lock while they work."""

import concurrent.futures
import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from typing import TypeVar

_A = TypeVar("_A")
_B = TypeVar("_B")


def thread_map(function: Callable[[_A], _B], values: Iterable[_A]) -> list[_B]:
    """`function` of each value, in order."""
    if len(values := list(values)) == 1:
        return [function(values[0])]
    # `jax.default_device` holds for one thread. Reading a file is no reason to import JAX.
    jax = sys.modules.get("jax")
    device = jax and jax.default_device.value

    def call(value: _A) -> _B:
        with jax.default_device(device) if jax and device else contextlib.nullcontext():
            return function(value)

    with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(pool.map(call, values))
