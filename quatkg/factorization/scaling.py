"""Z-scores for each item's series of one feature, from the cells that have a value."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from quatkg.factorization.packing import series_sums


class Scale(NamedTuple):
    """Each item's mean and standard deviation of a feature, and whether it is ever negative."""

    mean: Float[np.ndarray, " items"]
    deviation: Float[np.ndarray, " items"]
    signed: bool


def standardize(
    column: Float[np.ndarray, " rows"],
    lengths: Int[np.ndarray, " items"],
    typical: Float[np.ndarray, " 2"] | None = None,
) -> tuple[Float[np.ndarray, " rows"], Scale]:
    """A feature's z-scores, with NaN where it is blank or its series is constant.

    An item that never has the feature is given the `typical` mean and deviation: by default, the
    medians over the other items.
    """
    starts, blanks = np.cumsum(lengths) - lengths, np.flatnonzero(np.isnan(column))
    counts = lengths - np.diff(np.searchsorted(blanks, np.r_[starts, len(column)]))
    # Measured from its least value, a constant series is exactly zero.
    least = np.fmin.reduceat(column, starts)
    z = column - np.repeat(least, lengths)
    z[blanks] = 0
    offset = series_sums(z, lengths) / np.maximum(counts, 1)
    z -= np.repeat(offset, lengths)
    z[blanks] = 0
    deviation = np.sqrt(series_sums(z * z, lengths) / np.maximum(counts, 1))
    z /= np.repeat(np.where(deviation > 0, deviation, np.nan), lengths)
    z[blanks] = np.nan
    mean, empty = least + offset, counts == 0
    if empty.any():
        medians = (np.median(part[~empty]) for part in (mean, deviation))
        mean[empty], deviation[empty] = medians if typical is None else typical
    return z, Scale(mean, deviation, bool((least < 0).any()))


def restore(
    z: Float[np.ndarray, " cells"], item: Int[np.ndarray, " cells"], scale: Scale
) -> Float[np.ndarray, " cells"]:
    """Values in the feature's own units."""
    return scale.mean[item] + scale.deviation[item] * z
