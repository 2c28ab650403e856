"""Runs a method's sweeps on a panel until they converge."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from quatkg.errors import Diverged
from quatkg.factorization import solver
from quatkg.factorization.baselines import Step
from quatkg.factorization.compression import Compression
from quatkg.factorization.coupling import Links
from quatkg.factorization.packing import Blocks, series_sums
from quatkg.factorization.shares import Shares
from quatkg.factorization.solver import Settings, State, Sums

_SCAN = 10


class Factors(NamedTuple):
    """A solver's factors as NumPy arrays, with U unpacked. See `State`."""

    u: Float[np.ndarray, "rank rows"]
    q: Float[np.ndarray, "items rank rank"]
    s: Float[np.ndarray, "items rank"]
    v: Float[np.ndarray, "features rank"]
    h: Float[np.ndarray, "rank rank"]
    m: Float[np.ndarray, "*rows rank"] | None
    r: Float[np.ndarray, "relations rank"] | None
    noise: Float[np.ndarray, " features"]
    sums: Sums


class Fit(NamedTuple):
    """The factors, each sweep's loss and seconds, and whether the sweeps converged."""

    factors: Factors
    losses: list[float]
    seconds: list[float]
    converged: bool


def scan_sweeps(
    step: Step, settings: Settings, state: State, data: Blocks, links: Links | None, most: int
) -> tuple[State, Float[Array, " 10"]]:
    """Ten sweeps and their losses. None is made past convergence, or past `most` in all."""

    def sweep(state: State, _: None) -> tuple[State, Float[Array, ""]]:
        done = state.converged | (state.sweeps >= most)
        state = jax.lax.cond(done, lambda s: s, lambda s: step(settings, s, data, links)[0], state)
        return state, state.loss

    return jax.lax.scan(sweep, state, length=_SCAN)


def _init(settings: Settings, data: Blocks, links: Links | None, seed: Array, lots: Array) -> State:
    state = solver.init(settings, jax.random.key(seed), data, links)
    return state._replace(v=state.v[lots])


def fit(
    values: Float[np.ndarray, "features rows"],
    lengths: Int[np.ndarray, " items"],
    links: Links | None,
    settings: Settings,
    *,
    step: Step = solver.step,
    iterations: int = 100,
    seed: int = 0,
    lots: Int[np.ndarray, " features"] | None = None,
    start: Factors | None = None,
    report: Callable[[int], object] = lambda sweeps: None,
) -> Fit:
    """Factorizes a panel.

    Args:
        values: Item 0's rows, then item 1's, and so on. NaN is a blank.
        lengths: Each item's rows.
        links: From `pack_links`.
        settings: The loss, the tolerance and the devices.
        step: `solver.step`, or a baseline's.
        iterations: The most sweeps.
        seed: Decides the first V and R.
        lots: Which of the rows drawn for V each feature gets. By default, they are in order.
        start: Factors to continue from. If `settings.frozen`, those of other items.
        report: Called with the number of sweeps after each scan.
    """
    continued = start is not None and not settings.frozen
    compressible = not continued and not settings.smoothness_weight
    devices = settings.devices
    values, short, expand = compress(values, lengths, compressible)
    shares = Shares(short, len(values), links, devices.count)
    data = devices.put(functools.partial(shares.blocks, values, lengths - short))
    graph = devices.put(shares.links)
    state = devices.compiled(_init, static=1, split=2, whole=2)(
        settings, data, graph, np.uint32(seed), np.arange(len(values)) if lots is None else lots
    )
    if start is not None:
        kept = {name: getattr(start, name) for name in ("v", "h", "noise")}
        if links:
            kept["r"] = start.r
        if links and links.entity is not None and start.m is not None:
            kept["m"] = start.m[: len(links.size)]
        kept = start._asdict() if continued else kept
        state = state._replace(**devices.put(functools.partial(shares.factors, kept)))

    scan = devices.compiled(scan_sweeps, static=2, split=3, whole=1, donate=True)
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
                f"The loss is no longer finite at sweep {len(losses)}. Lower model.momentum or"
                " model.rank, or raise model.l2_weight."
            )
        report(count)
    del data

    def whole(name: str) -> Any:
        return jax.tree.map(lambda x: shares.joined(name, devices.parts(x)), getattr(state, name))

    factors = Factors(*map(whole, Factors._fields))
    return Fit(factors._replace(u=expand(factors.u)), losses, seconds, bool(converged))


def compress(
    values: Float[np.ndarray, "features rows"], lengths: Int[np.ndarray, " items"], allowed: bool
) -> tuple[
    Float[np.ndarray, "features fewer"],
    Int[np.ndarray, " items"],
    Callable[[np.ndarray], np.ndarray],
]:
    """The values and lengths to fit, and what turns their U into the panel's."""
    features = len(values)
    chosen = (lengths > features) & ~np.isnan(series_sums(values.sum(0), lengths))
    if not allowed or 2 * (lengths - features)[chosen].sum() < lengths.sum():
        return values, lengths, lambda u: u
    short = Compression(values, lengths, chosen)
    return short.values, short.lengths, short.expand
