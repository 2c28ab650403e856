"""Runs a method's sweeps on a panel until they converge."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from quatkg.errors import QuatkgError
from quatkg.factorization import solver
from quatkg.factorization.baselines import Step
from quatkg.factorization.compression import Compression
from quatkg.factorization.coupling import Links
from quatkg.factorization.packing import Blocks, Layout, series_sums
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


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def scan_sweeps(
    step: Step, settings: Settings, state: State, data: Blocks, links: Links | None, most: int
) -> tuple[State, Float[Array, " 10"]]:
    """Ten sweeps and their losses. None is made past convergence, or past `most` in all."""

    def sweep(state: State, _: None) -> tuple[State, Float[Array, ""]]:
        done = state.converged | (state.sweeps >= most)
        state = jax.lax.cond(done, lambda s: s, lambda s: step(settings, s, data, links)[0], state)
        return state, state.loss

    return jax.lax.scan(sweep, state, length=_SCAN)


_init = jax.jit(solver.init, static_argnums=0)


def fit(
    values: Float[np.ndarray, "features rows"],
    lengths: Int[np.ndarray, " items"],
    links: Links | None,
    settings: Settings,
    *,
    step: Step = solver.step,
    iterations: int = 100,
    seed: int = 0,
    start: Factors | None = None,
    report: Callable[[int], object] = lambda sweeps: None,
) -> Fit:
    """Factorizes a panel.

    Args:
        values: Item 0's rows, then item 1's, and so on. NaN is a blank.
        lengths: Each item's rows.
        links: From `pack_links`.
        settings: The loss and the tolerance.
        step: `solver.step`, or a baseline's.
        iterations: The most sweeps.
        seed: Decides the first V and R.
        start: Factors to continue from. If `settings.frozen`, those of other items.
        report: Called with the number of sweeps after each scan.
    """
    continued = start is not None and not settings.frozen
    compressible = not continued and not settings.smoothness_weight
    data, layout, expand = pack(values, lengths, compressible)
    state = _init(settings, jax.random.key(seed), data, links)
    if start is not None:
        kept = {name: getattr(start, name) for name in ("v", "h", "noise")}
        if links:
            kept["r"] = start.r
        if links and links.entity is not None and start.m is not None:
            kept["m"] = start.m[: len(links.size)]
        if continued:
            kept = start._asdict() | {"u": layout.pack(start.u, 0.0)}
        state = state._replace(**jax.device_put(kept, may_alias=False))

    scan = scan_sweeps.lower(step, settings, state, data, links, iterations).compile()
    losses: list[float] = []
    seconds: list[float] = []
    while not state.converged and len(losses) < iterations:
        began = time.perf_counter()
        state, scanned = scan(state, data, links, iterations)
        count = int(state.sweeps) - len(losses)
        seconds += [(time.perf_counter() - began) / count] * count
        losses += scanned.tolist()[:count]
        if not np.isfinite(losses[-1]):
            raise QuatkgError(
                f"The loss is no longer finite at sweep {len(losses)}. Lower model.momentum or"
                " model.rank, or raise model.l2_weight."
            )
        report(count)
    del data
    factors = Factors(*jax.device_get(state[: len(Factors._fields)]))
    factors = factors._replace(u=expand(layout.unpack(state.u)))
    return Fit(factors, losses, seconds, bool(state.converged))


def pack(
    values: np.ndarray, lengths: np.ndarray, compressible: bool
) -> tuple[Blocks, Layout, Callable[[np.ndarray], np.ndarray]]:
    """The blocks, their layout, and what turns their U into the panel's."""
    features = len(values)
    chosen = (lengths > features) & ~np.isnan(series_sums(values.sum(0), lengths))
    if not compressible or 2 * (lengths - features)[chosen].sum() < lengths.sum():
        layout = Layout.of(lengths, features)
        return layout.blocks(values), layout, lambda u: u
    short = Compression(values, lengths, chosen)
    layout = Layout.of(short.lengths, features)
    data, saved = layout.blocks(short.values), (lengths - short.lengths).astype(values.dtype)
    rows, observed = np.asarray(data.rows) + saved, np.asarray(data.observed) + saved[:, None]
    return (
        data._replace(**jax.device_put({"rows": rows, "observed": observed})),
        layout,
        short.expand,
    )
