"""Runs a method on a panel until it converges."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from quatkg.devices import across
from quatkg.errors import Diverged
from quatkg.factorization import solver
from quatkg.factorization.baselines import Step
from quatkg.factorization.compression import compress
from quatkg.factorization.coupling import Links
from quatkg.factorization.packing import Blocks
from quatkg.factorization.partition import Partition
from quatkg.factorization.state import Settings, State
from quatkg.factorization.updates import update_u
from quatkg.weights import is_on

_SCAN = 10


class Fit(NamedTuple):
    """The factors, in NumPy with U unpacked, and each iteration's loss and seconds."""

    factors: State
    losses: list[float]
    seconds: list[float]


@across(split="state data links", static="step", donate="state")
def scan_sweeps(
    step: Step, settings: Settings, state: State, data: Blocks, links: Links | None, most: int
) -> tuple[State, Float[Array, " 10"]]:
    """Ten iterations and their losses. None is made past convergence, or past `most` in all."""

    def sweep(state: State, _: None) -> tuple[State, Float[Array, ""]]:
        done = state.converged | (state.sweeps >= most)
        state = jax.lax.cond(done, lambda s: s, lambda s: step(settings, s, data, links)[0], state)
        return state, state.loss

    return jax.lax.scan(sweep, state, length=_SCAN)


@across(split="data links")
def _init(settings: Settings, data: Blocks, links: Any, seed: Array, order: Array) -> State:
    state = solver.init(settings, jax.random.key(seed), data, links)
    return state._replace(v=state.v[order])


def fit(
    values: Float[np.ndarray, "features rows"],
    lengths: Int[np.ndarray, " items"],
    links: Links | None,
    settings: Settings,
    *,
    step: Step = solver.step,
    iterations: int = 100,
    seed: int = 0,
    order: Int[np.ndarray, " features"] | None = None,
    start: State | None = None,
    report: Callable[[int], object] = lambda sweeps: None,
) -> Fit:
    """Factorizes a panel.

    Args:
        values: Item 0's rows, then item 1's, and so on. NaN is a blank.
        lengths: Each item's rows.
        links: From `pack_links`.
        settings: The loss, the tolerance and the devices.
        step: `solver.step`, or a baseline's.
        iterations: The most to make.
        seed: Decides the first V and R.
        order: Which of the rows drawn for V each feature gets. By default, they are in order.
        start: Factors to continue from. If `settings.frozen`, those of other items.
        report: Called with the number of iterations after each scan.
    """
    continued = start is not None and not settings.frozen
    # Compression turns the rows, which only Lemma 1 is known not to mind.
    turnable = settings.updates.u is update_u and not is_on(settings.smoothness_weight)
    values, short, expand = compress(values, lengths, turnable and not continued)
    devices, order = settings.devices, np.arange(len(values)) if order is None else order
    parts = Partition(short, len(values), links, devices.count)
    data = devices.put(functools.partial(parts.blocks, values, lengths - short))
    graph = devices.put(parts.links)
    state = _init(devices)(settings, data, graph, np.uint32(seed), order)
    if start is not None:
        names = ["v", "h", "noise", *(["r"] if links else [])]
        names += ["u", "q", "s", "m", "sums"] if continued else []
        kept = {name: getattr(start, name) for name in names}
        if links and links.entity is not None and start.m is not None:
            kept["m"] = start.m[: len(links.size)]
        state = state._replace(**devices.put(functools.partial(parts.factors, kept)))

    scan = scan_sweeps(devices)
    scan.lower(step, settings, state, data, graph, iterations).compile()
    losses: list[float] = []
    seconds: list[float] = []
    converged = False
    while not converged and len(losses) < iterations:
        began = time.perf_counter()
        state, scanned = scan(step, settings, state, data, graph, iterations)
        sweeps, converged, scanned = devices.first((state.sweeps, state.converged, scanned))
        count = int(sweeps) - len(losses)
        seconds += [(time.perf_counter() - began) / count] * count
        losses += scanned.tolist()[:count]
        if not np.isfinite(losses[-1]):
            raise Diverged(
                f"The loss is no longer finite at iteration {len(losses)}. Lower model.momentum or"
                " model.rank, or raise model.l2_weight."
            )
        report(count)
    del data

    def whole(name: str) -> Any:
        return jax.tree.map(lambda x: parts.joined(name, devices.parts(x)), getattr(state, name))

    factors = State(**{name: whole(name) for name in State._fields})
    return Fit(factors._replace(u=expand(factors.u)), losses, seconds)
