"""Estimates of a panel's blanks: from the factors, by interpolation, and by the smoother.

Each is a list with an array for each feature, holding a value for each of its blanks in turn.
"""

import numpy as np
from jaxtyping import Float, Int

from quatkg.factorization import smoother
from quatkg.factorization.fitting import Factors
from quatkg.factorization.interpolation import interpolate
from quatkg.factorization.packing import positions
from quatkg.threads import thread_map

Fills = list[Float[np.ndarray, " blanks"]]

_FEATURES_AT_ONCE = 16


def from_factors(
    values: Float[np.ndarray, "features rows"], lengths: Int[np.ndarray, " items"], factors: Factors
) -> Fills:
    """The blanks' cells of U S Vᵀ."""
    us = np.repeat(factors.s.T, lengths, axis=1)
    us *= factors.u
    fills: Fills = []
    for start in range(0, len(values), _FEATURES_AT_ONCE):
        part = slice(start, start + _FEATURES_AT_ONCE)
        fills += map(np.compress, np.isnan(values[part]), factors.v[part] @ us)
    return fills


def from_interpolation(
    values: Float[np.ndarray, "features rows"], lengths: Int[np.ndarray, " items"]
) -> Fills:
    """Straight lines between each gap's ends."""
    return thread_map(lambda column: interpolate(column, lengths)[0], values)


def from_smoother(
    values: Float[np.ndarray, "features rows"],
    lengths: Int[np.ndarray, " items"],
    start: Fills,
    noise: Float[np.ndarray, " features"],
    moments: smoother.Moments | None = None,
) -> tuple[Fills, smoother.Moments | None]:
    """Blends the factors' fills with interpolation's, and smooths. It writes them into `values`.

    Args:
        values: The panel.
        lengths: Each item's rows.
        start: What `from_factors` gave.
        noise: The factors' residual variances.
        moments: Those of the autoregression. By default they are learnt from this panel.

    Returns:
        The fills and the moments. A panel that is too wide has the blend, and None.
    """
    blank, follows = np.isnan(values), positions(lengths) > 0
    unseen = (blank.sum(0, dtype=np.float32) / len(values)) ** 2

    def blend(j: int) -> None:
        column, cells = values[j], np.flatnonzero(blank[j])
        line, precision = interpolate(column, lengths)
        steps = np.diff(column)
        steps = steps.compress(follows[1:] & ~np.isnan(steps))
        precision /= (np.square(steps).sum() + 1) / (len(steps) + 1)
        # The factors know less of a row the more of it is blank, and nothing of an empty one.
        weight = 1 / (np.clip(noise[j], 0.03, 1) * (1 - unseen[cells]) + unseen[cells])
        column[cells] = (precision * line + weight * start[j]) / (precision + weight)

    thread_map(blend, range(len(values)))
    if len(values) <= smoother.MOST_FEATURES:
        moments = moments or smoother.learn(values, blank, follows)
        smoother.smooth(smoother.estimate(moments), values, blank, follows)
    return list(map(np.compress, blank, values)), moments


def trusted(smoothed: Fills, line: Fills, trust: float) -> Fills:
    """The fills that lie a share `trust` of the way from interpolation's to the smoother's."""
    return [b + trust * (a - b) for a, b in zip(smoothed, line, strict=True)]


def choose_trust(
    smoothed: Float[np.ndarray, " cells"],
    line: Float[np.ndarray, " cells"],
    truth: Float[np.ndarray, " cells"],
) -> float:
    """How far to go from interpolation to the smoother, from 0 to 1, by validation cells.

    It is the least-squares answer plus its standard error, so it is 1 unless they speak against it.
    """
    change, needed = (smoothed - line).astype(np.float64), truth - line
    if not (size := change @ change):
        return 1.0
    best = change @ needed / size
    error = np.linalg.norm(change * (needed - best * change)) / size
    return float(np.clip(best + error, 0, 1))
