"""Z-scores for each item's series of one feature, from the cells that have a value."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from quatkg.factorization.packing import series_counts, series_sums


class Scale(NamedTuple):
    """The number of values in each series, their mean and deviation, and a lower bound."""

    seen: Float[np.ndarray, "*features items"]
    mean: Float[np.ndarray, "*features items"]
    deviation: Float[np.ndarray, "*features items"]
    least: Float[np.ndarray, "*features items"]


def standardize(
    column: Float[np.ndarray, " rows"], lengths: Int[np.ndarray, " items"]
) -> tuple[Float[np.ndarray, " rows"], Scale]:
    """A feature's z-scores, with NaN where it is blank or its series is constant."""
    starts, blanks = np.cumsum(lengths) - lengths, np.flatnonzero(np.isnan(column))
    counts = lengths - series_counts(blanks, lengths)
    # Measured from its least value, a constant series is exactly zero.
    least = np.nan_to_num(np.fmin.reduceat(column, starts))
    z = column - np.repeat(least, lengths)
    z[blanks] = 0
    offset = series_sums(z, lengths) / np.maximum(counts, 1)
    z -= np.repeat(offset, lengths)
    z[blanks] = 0
    deviation = np.sqrt(series_sums(z * z, lengths) / np.maximum(counts, 1))
    z /= np.repeat(np.where(deviation > 0, deviation, np.nan), lengths)
    z[blanks] = np.nan
    return z, Scale(counts.astype(float), least + offset, deviation, least)


def extend(
    old: Scale, values: Float[np.ndarray, "features rows"], lengths: Int[np.ndarray, " items"]
) -> Scale:
    """The scale of every series with more rows added. An item may have none."""
    parts, present = np.zeros((len(old), *old.mean.shape)), lengths > 0
    measured = standardize(values.ravel(), np.tile(lengths[present], len(values)))[1]
    parts[:, :, present] = np.reshape(measured, (len(old), len(values), -1))
    new = Scale(*parts)
    total = old.seen + new.seen
    share, gap = new.seen / np.maximum(total, 1), new.mean - old.mean
    variance = (1 - share) * (old.deviation**2 + share * gap**2) + share * new.deviation**2
    mean = np.where(old.seen > 0, old.mean + share * gap, new.mean)
    return Scale(total, mean, np.sqrt(variance), np.minimum(old.least, new.least))


def borrow(scale: Scale, others: Scale) -> Scale:
    """Gives each series with no values the median mean and deviation of its feature in `others`."""
    mean, deviation = scale.mean.copy(), scale.deviation.copy()
    for j in np.flatnonzero((scale.seen == 0).any(1) & (others.seen > 0).any(1)):
        empty, known = scale.seen[j] == 0, others.seen[j] > 0
        mean[j, empty] = np.median(others.mean[j, known])
        deviation[j, empty] = np.median(others.deviation[j, known])
    return scale._replace(mean=mean, deviation=deviation)


def floors(*scales: Scale) -> Float[np.ndarray, " features"]:
    """Zero for a feature that has never been negative, and otherwise −∞."""
    return np.where(np.any([(scale.least < 0).any(1) for scale in scales], axis=0), -np.inf, 0)
