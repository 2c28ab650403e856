"""Takes new rows in their own units through the scaling, OKG-CTF and the smoother."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from quatkg.errors import QuatkgError
from quatkg.factorization import coupling, filling, online, scaling, smoother
from quatkg.factorization.coupling import Links
from quatkg.factorization.fitting import Factors
from quatkg.factorization.packing import Layout, bucket, positions
from quatkg.factorization.solver import Settings, State


class Learnt(NamedTuple):
    """All that a fit passes on. Only U grows with the rows, and an update does not read it.

    Attributes:
        factors: With the U and Q of the last rows fitted, and the sums of all.
        ranking: The components, with the strongest first.
        scale: Of every series.
        last: Each item's last row, filled.
        moments: The autoregression's. None without it.
        trust: The share of the smoother in a fill. The rest is interpolation.
    """

    factors: Factors
    ranking: Int[np.ndarray, " rank"]
    scale: scaling.Scale
    last: Float[np.ndarray, "features items"]
    moments: smoother.Moments | None
    trust: float


class Filled(NamedTuple):
    """The new rows as the whole method and as the factors alone fill them, and the last loss."""

    values: Float[np.ndarray, "features rows"]
    by_factors: Float[np.ndarray, "features rows"]
    loss: float


def add_items(learnt: Learnt, items: int) -> Learnt:
    """Makes room for more items. Each starts with the median s, and with no rows."""
    factors, more = learnt.factors, items - len(learnt.factors.s)
    s = np.concatenate([factors.s, np.tile(np.median(factors.s, axis=0), (more, 1))])
    return learnt._replace(
        factors=factors._replace(s=s, sums=jax.tree.map(lambda a: _resize(a, items), factors.sums)),
        scale=scaling.Scale(*(_resize(part.T, items).T for part in learnt.scale)),
        last=_resize(learnt.last.T, items).T,
    )


def pack_links(
    triples: Int[np.ndarray, "links 3"], sizes: tuple[int, int, int], shared: bool
) -> Links:
    """`coupling.pack_links`, in the bucketed shapes that `update` takes."""
    entities, relations, items = sizes
    sizes = bucket(entities, coarse=True), relations, bucket(items)
    return coupling.bucket_links(coupling.pack_links(triples, sizes, shared))


def update(
    settings: Settings,
    schedule: online.Schedule,
    learnt: Learnt,
    values: Float[np.ndarray, "features rows"],
    lengths: Int[np.ndarray, " items"],
    links: Links | None = None,
    smooth: bool = True,
) -> tuple[Learnt, Filled]:
    """Adds rows and fills their blanks. It changes none of its arguments.

    Args:
        settings: The loss.
        schedule: The sweeps, and the weight of the old rows.
        learnt: From a fit or the last update, with `add_items` for any new item.
        values: The new rows, by item and then by time. NaN is a blank.
        lengths: How many of them each item has, which may be none.
        links: From this module's `pack_links`.
        smooth: Whether to use the smoother.
    """
    present = np.flatnonzero(lengths)
    item = np.repeat(np.arange(len(lengths)), lengths)
    scale = scaling.extend(learnt.scale, values, lengths)
    scale = scaling.borrow(scale, scale)
    unit = np.where(scale.deviation > 0, scale.deviation, np.nan)
    mean, deviation = scale.mean.take(item, 1), scale.deviation.take(item, 1)
    z = ((values - mean) / unit.take(item, 1)).astype(np.float32)

    factors, loss = _factorize(settings, schedule, learnt.factors, z, lengths, links)
    model = factors.v @ (factors.u * factors.s[item].T)
    blank, moments = np.isnan(values), learnt.moments
    filled = by_factors = np.where(blank, mean + deviation * model, values)
    if smooth:
        # Where a series had no value yet, its last fill was borrowed from others and means nothing.
        before = np.where(learnt.scale.seen > 0, (learnt.last - scale.mean) / unit, np.nan)
        z, new = _smooth(learnt, factors.noise, z, model, lengths, before)
        estimates = np.maximum(mean + deviation * z, scaling.floors(scale)[:, None])
        filled = np.where(blank, estimates, values)
        if moments and new:
            moments = jax.tree.map(lambda old, new: schedule.decay * old + new, moments, new)
    last = learnt.last.copy()
    last[:, present] = filled[:, np.cumsum(lengths)[present] - 1]
    learnt = learnt._replace(factors=factors, scale=scale, last=last, moments=moments)
    return learnt, Filled(filled, by_factors, loss)


def _factorize(
    settings: Settings,
    schedule: online.Schedule,
    factors: Factors,
    z: np.ndarray,
    lengths: np.ndarray,
    links: Links | None,
) -> tuple[Factors, float]:
    """`online.update` on bucketed shapes."""
    items, room = len(lengths), bucket(len(lengths))
    layout = Layout.of(_resize(lengths, room), len(z), bucketed=True)
    s, sums = jax.tree.map(lambda part: _resize(part, room), (factors.s, factors.sums))
    m = factors.m
    if links and m is not None:
        shape = coupling.entity_shape(links, settings.rank)
        m = np.pad(m, [(0, want - size) for want, size in zip(shape, m.shape, strict=True)])
    unread = dict.fromkeys(State._fields)
    held = {"s": s, "v": factors.v, "h": factors.h, "m": m, "r": factors.r, "noise": factors.noise}
    state = State(**unread | held | {"sums": sums})  # type: ignore[arg-type]
    state, losses = jax.device_get(
        online.update(settings, schedule, state, layout.blocks(z), links)
    )
    if not np.isfinite(losses[-1]):
        raise QuatkgError("The loss is no longer finite, so the rows were not added. Use refit.")
    q, s, sums = jax.tree.map(lambda part: part[:items], (state.q, state.s, state.sums))
    state = state._replace(u=layout.unpack(state.u), q=q, s=s, sums=sums)
    return Factors(*state[: len(Factors._fields)]), float(losses[-1])


def _smooth(
    learnt: Learnt,
    noise: np.ndarray,
    z: np.ndarray,
    model: np.ndarray,
    lengths: np.ndarray,
    before: np.ndarray,
) -> tuple[np.ndarray, smoother.Moments | None]:
    """The new z-scores, smoothed as following each item's row `before`, and their moments."""
    led = learnt.scale.seen.any(0) & (lengths > 0)
    spans = (lengths + led)[lengths > 0]
    follows = positions(spans) > 0
    leading = np.repeat(led[lengths > 0], spans) & ~follows
    x, start = np.zeros((2, len(z), len(leading)), np.float32)
    x[:, leading], x[:, ~leading], start[:, ~leading] = before[:, led], z, model
    blank, line = np.isnan(x), filling.from_interpolation(x, spans)
    fills = list(map(np.compress, blank, start))
    smoothed, moments = filling.from_smoother(x, spans, fills, noise, learnt.moments)
    x[blank] = np.concatenate(filling.trusted(smoothed, line, learnt.trust))
    return x.compress(~leading, axis=1), moments and smoother.moments(x, follows)


def _resize(array: np.ndarray, size: int) -> np.ndarray:
    return np.pad(array, [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1))
