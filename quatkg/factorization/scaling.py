"""Z-scores for each item's series of one feature, from the cells that have a value."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from quatkg.factorization.packing import series_counts, series_sums


class Scale(NamedTuple):
    """The number of values in each series, their mean and deviation, and a lower bound."""

    seen: Float[np.ndarray, "features items"]
    mean: Float[np.ndarray, "features items"]
    deviation: Float[np.ndarray, "features items"]
    least: Float[np.ndarray, "features items"]

    @property
    def unit(self) -> Float[np.ndarray, "features items"]:
        """The deviation, or NaN for a constant series, which has no unit."""
        return np.where(self.deviation > 0, self.deviation, np.nan)


def measure(
    values: Float[np.ndarray, "features rows"], lengths: Int[np.ndarray, " items"]
) -> Scale:
    """The scale of each series. An item may have no rows."""
    parts, present = np.zeros((len(Scale._fields), len(values), len(lengths))), lengths > 0
    column, lengths = values.ravel(), np.tile(lengths[present], len(values))
    blanks = np.flatnonzero(np.isnan(column))
    counts = lengths - series_counts(blanks, lengths)
    # Measured from its least value, a constant series is exactly zero.
    least = np.nan_to_num(np.fmin.reduceat(column, np.cumsum(lengths) - lengths))
    z = column - np.repeat(least, lengths)
    z[blanks] = 0
    offset = series_sums(z, lengths) / np.maximum(counts, 1)
    z -= np.repeat(offset, lengths)
    z[blanks] = 0
    deviation = np.sqrt(series_sums(np.square(z, out=z), lengths) / np.maximum(counts, 1))
    found = [counts, least + offset, deviation, least]
    parts[:, :, present] = np.reshape(found, (len(found), len(values), -1))
    return Scale(*parts)


def merge(old: Scale, new: Scale) -> Scale:
    """The scale of two stretches of the same series."""
    total = old.seen + new.seen
    share, gap = new.seen / np.maximum(total, 1), new.mean - old.mean
    variance = (1 - share) * (old.deviation**2 + share * gap**2) + share * new.deviation**2
    mean = np.where(old.seen > 0, old.mean + share * gap, new.mean)
    return Scale(total, mean, np.sqrt(variance), np.minimum(old.least, new.least))


def z_scores(
    values: Float[np.ndarray, "features rows"], lengths: Int[np.ndarray, " items"], scale: Scale
) -> Float[np.ndarray, "features rows"]:
    """NaN marks a blank, and every cell of a constant series."""
    z = values - np.repeat(scale.mean, lengths, axis=1)
    z /= np.repeat(scale.unit, lengths, axis=1)
    return z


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
