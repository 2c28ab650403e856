"""Fills blanks with their conditional mean under a vector autoregression, pooled over items."""

from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from quatkg.factorization import linalg
from quatkg.system.threads import thread_map

MOST_FEATURES = 1000

_WINDOW = 2048
_MARGIN = 32  # Rows at each end of a window that only serve as context.
_SAMPLE_STRETCH = 512
_SAMPLE_STRETCHES = 192
_ANCHOR = 0.1
# A step carries news one row along a gap, so rows in a long gap get more of them.
_STEPS, _LONG_STEPS = 10, 36


class Dynamics(NamedTuple):
    """x_t = A x_{t−1} + e with e ~ N(0, Σ), as `now` x_t + `before` x_{t−1} ~ N(0, I)."""

    now: Float[np.ndarray, "features features"]
    before: Float[np.ndarray, "features features"]


class Moments(NamedTuple):
    """The sum of the outer products of (x_t, x_{t−1}), and the number of such pairs."""

    products: Float[np.ndarray, "twice_features twice_features"]
    pairs: float


def fill(
    z: Float[np.ndarray, "features rows"],
    gaps: Float[np.ndarray, " rows"],
    lines: Sequence[tuple[np.ndarray, np.ndarray]],
    model: Sequence[np.ndarray],
    noise: Float[np.ndarray, " features"],
    known: Moments | None,
) -> Moments | None:
    """Starts each blank between interpolation's value and the factors', and smooths, in place.

    Args:
        z: The panel.
        gaps: The time since the item's row before. Any finite gap counts as one step.
        lines: For each feature, what `interpolate` gives.
        model: For each feature, the factors' fills.
        noise: The factors' residual variances.
        known: The autoregression's moments. By default they are learnt from this panel.

    Returns:
        The moments. A panel that is too wide keeps its start, and has None.
    """
    blank, follows = np.isnan(z), np.isfinite(gaps)
    unseen = (blank.sum(0, dtype=np.float32) / len(z)) ** 2

    def blend(j: int) -> None:
        cells, (line, precision), steps = np.flatnonzero(blank[j]), lines[j], np.diff(z[j])
        steps = steps.compress(follows[1:] & ~np.isnan(steps))
        precision = precision / ((np.square(steps).sum() + 1) / (len(steps) + 1))
        # The factors know less of a row the more of it is blank, and nothing of an empty one.
        weight = 1 / (np.clip(noise[j], 0.03, 1) * (1 - unseen[cells]) + unseen[cells])
        z[j, cells] = (precision * line + weight * model[j]) / (precision + weight)

    thread_map(blend, range(len(z)))
    if len(z) <= MOST_FEATURES:
        known = known or learn(z, blank, follows)
        smooth(estimate(known), z, blank, follows)
    return known


def moments(x: Float[np.ndarray, "features rows"], follows: Bool[np.ndarray, " rows"]) -> Moments:
    """Sums over the rows that follow another of their item. `x` has no blanks."""
    products = np.zeros((2 * len(x), 2 * len(x)))
    for start in range(0, len(follows) - 1, _WINDOW):
        rows = slice(start, start + _WINDOW + 1)
        pairs = np.concatenate([x[:, rows][:, 1:], x[:, rows][:, :-1]], dtype=np.float64)
        pairs *= follows[rows][1:]
        products += pairs @ pairs.T
    return Moments(products, float(follows[1:].sum()))


def estimate(sums: Moments) -> Dynamics:
    """Least squares. The fewer the pairs for each feature, the more diagonal A and Σ are held."""
    features, count = len(sums.products) // 2, max(sums.pairs, 1)
    means, eye = sums.products / count, np.eye(features)
    cross, earlier = means[features:, :features], means[features:, features:]
    scarcity = features / count
    own = np.diag(np.clip(cross.diagonal() / (earlier.diagonal() + 1e-9), -1, 1))
    ridge = 1e-4 + scarcity
    a = np.linalg.solve(earlier + ridge * eye, cross + ridge * own).T
    residual = np.concatenate([eye, -a], axis=1)
    sigma = residual @ means @ residual.T
    sigma += np.diag((1e-3 + scarcity) * sigma.diagonal() + 1e-4 + 1 / count**2)
    whitened = np.linalg.solve(np.linalg.cholesky(sigma), residual).astype(np.float32)
    return Dynamics(whitened[:, :features], whitened[:, features:])


@jax.jit
@linalg.full_precision()
def conditional_mean(
    dynamics: Dynamics,
    x: Float[Array, "features rows"],
    blank: Bool[Array, "features rows"],
    follows: Bool[Array, " rows"],
    steps: int,
) -> Float[Array, "features rows"]:
    """`x` with its `blank` cells moved to their conditional mean, by conjugate gradients.

    What `x` holds in those cells is the start, and a weak prior. The prior has unit precision in
    an item's first row, of which the autoregression says nothing.
    """
    chex.assert_equal_shape([x, blank])
    sides, linked = jnp.stack(dynamics), follows[None, 1:].astype(x.dtype)
    forward, backward = sides.reshape(-1, len(x)), sides.mT.reshape(-1, len(x))

    def spread(now: Array, before: Array) -> Array:
        return jnp.pad(now, ((0, 0), (1, 0))) + jnp.pad(before, ((0, 0), (0, 1)))

    def precision(x: Array) -> Array:
        now, before = jnp.split(forward @ x, 2)
        return blank * spread(*jnp.split(backward @ (linked * (now[:, 1:] + before[:, :-1])), 2))

    anchor = _ANCHOR + 1 - jnp.pad(linked, ((0, 0), (1, 0)))
    diagonal = anchor + spread(*((side**2).sum(0)[:, None] * linked for side in sides))
    # Only blanks have a residual, so the steps leave the other cells as they are.
    return linalg.conjugate_gradients(
        lambda x: precision(x) + blank * anchor * x, blank * anchor * x, x, diagonal, steps
    )


def learn(
    x: Float[np.ndarray, "features rows"],
    blank: Bool[np.ndarray, "features rows"],
    follows: Bool[np.ndarray, " rows"],
) -> Moments:
    """Estimates the autoregression on a sample of rows, smooths those, and gives their moments."""
    stride = max(-(-len(follows) // (_SAMPLE_STRETCH * _SAMPLE_STRETCHES)), 1)
    rows = np.flatnonzero(np.arange(len(follows)) // _SAMPLE_STRETCH % stride == 0)
    x, blank, follows = x.take(rows, 1), blank.take(rows, 1), _still_follows(follows, rows)
    smooth(estimate(moments(x, follows)), x, blank, follows)
    return moments(x, follows)


def smooth(
    dynamics: Dynamics,
    x: Float[np.ndarray, "features rows"],
    blank: Bool[np.ndarray, "features rows"],
    follows: Bool[np.ndarray, " rows"],
) -> None:
    """Applies `conditional_mean` to a panel of any length, in place."""
    eight = blank
    for span in (1, 2, 4):
        eight = eight[:, span:] & eight[:, :-span]
    long = np.convolve(np.r_[eight.any(0), False], np.ones(12))[2 : len(follows) + 2] > 0
    _smooth(dynamics, x, blank, follows, long, _LONG_STEPS)
    _smooth(dynamics, x, blank, follows, ~long, _STEPS)


def _smooth(
    dynamics: Dynamics,
    x: np.ndarray,
    blank: np.ndarray,
    follows: np.ndarray,
    chosen: np.ndarray,
    steps: int,
) -> None:
    """Solves for the blanks in the `chosen` rows, window by window."""
    # A full row screens off all beyond it, so only rows with blanks and their neighbours count.
    rows = np.flatnonzero(np.convolve(blank.any(0) & chosen, np.ones(3))[1:-1])
    linked = _still_follows(follows, rows)
    width = min(_WINDOW, max(4 * _MARGIN, 1 << len(follows).bit_length()))
    inner = slice(_MARGIN, width - _MARGIN)

    def solve(start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        places = np.arange(start - _MARGIN, start - _MARGIN + width)
        real, taken = (places >= 0) & (places < len(rows)), rows.take(places, mode="clip")
        unknown = blank.take(taken, 1) & (real & chosen[taken])
        chained = linked.take(places, mode="clip") & real
        solved = conditional_mean(dynamics, x.take(taken, 1), unknown, chained, steps)
        cells = np.flatnonzero(unknown[:, inner]).astype(np.int32)
        return taken[inner], cells, np.asarray(solved)[:, inner].take(cells)

    # Nothing is written until every window has been read, so their order has no effect.
    for taken, cells, solved in thread_map(solve, range(0, len(rows), width - 2 * _MARGIN)):
        x[cells // len(taken), taken[cells % len(taken)]] = solved


def _still_follows(follows: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`follows` for a selection of rows."""
    return follows[rows] & (np.diff(rows, prepend=-2) == 1)
