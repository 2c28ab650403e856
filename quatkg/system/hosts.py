"""Several processes that run one program, of which the first alone writes.

Every process must reach each of these calls. With one process they cost nothing.
"""

import contextlib
import contextvars
import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from quatkg.errors import QuatkgError

_P = ParamSpec("_P")
_R = TypeVar("_R")
_alone = contextvars.ContextVar("alone", default=False)


def connect(coordinator: str, hosts: int | None, host: int | None) -> None:
    """Joins the other processes. With `auto`, JAX asks the cluster's scheduler who they are."""
    if coordinator == "auto" and hosts is None and host is None:
        try:
            return jax.distributed.initialize()
        except ValueError as error:
            raise QuatkgError(
                "Found no cluster scheduler. Give --coordinator=HOST:PORT, --hosts and --host."
            ) from error
    port = coordinator.rpartition(":")[2]
    if not port.isdigit() or hosts is None or host is None or not 0 <= host < hosts:
        raise QuatkgError(
            "Give --coordinator=auto alone, or --coordinator=HOST:PORT with --hosts=N and a --host"
            " from 0 to N - 1."
        )
    jax.distributed.initialize(coordinator, hosts, host, cluster_detection_method="deactivate")


@contextlib.contextmanager
def clean_stdout() -> Iterator[None]:
    """Sends what the CPU's collectives print, as they connect, to standard error."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def several() -> bool:
    """Whether there are other processes."""
    return jax.process_count() > 1


def is_first() -> bool:
    """Whether this is the process that writes."""
    return jax.process_index() == 0


@contextlib.contextmanager
def together() -> Iterator[None]:
    """If any process raises `QuatkgError` in this block, all do, so that none is left waiting."""
    if not several() or _alone.get():
        yield
        return
    problem, token = None, _alone.set(True)
    try:
        yield
    except QuatkgError as error:
        problem = f"On host {jax.process_index()}: {error}"
    finally:
        _alone.reset(token)
    if problem := next(filter(None, _exchange(problem)), None):
        raise QuatkgError(problem)


def once(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Makes the first process do this for all. They get its result, as JSON, or its error."""

    @functools.wraps(function)
    def wrapped(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with together():
            result = function(*args, **kwargs) if is_first() else None
        return broadcast(result)  # type: ignore[return-value]

    return wrapped


def broadcast(value: _R) -> _R:
    """The first process's value, for a decision that all must take alike."""
    return _exchange(value)[0]


def require_same(value: Any, problem: str) -> None:
    """Raises `QuatkgError` everywhere unless all processes have the same value."""
    first, *others = _exchange(value)
    for host, other in enumerate(others, 1):
        if other != first:
            raise QuatkgError(f"Hosts 0 and {host} {problem}")


def _exchange(value: Any) -> list[Any]:
    """Each process's value."""
    if not several() or _alone.get():
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    padded = np.frombuffer(text.ljust(-(-longest // 4096) * 4096), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]
