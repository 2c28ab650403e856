"""Linear interpolation along each item's rows."""

import numpy as np
from jaxtyping import Float, Int


def interpolate(
    column: Float[np.ndarray, " rows"],
    lengths: Int[np.ndarray, " items"],
    horizon: Int[np.ndarray, " rows"] | None = None,
) -> tuple[Float[np.ndarray, " blanks"], Float[np.ndarray, " blanks"]]:
    """A value for each NaN, from the nearest values on either side within its item.

    A gap at an item's end takes the one value beside it, and an empty series takes zero. With a
    `horizon`, a row sees only the rows before that one.

    Returns:
        The values, and their precisions under a random walk whose steps have unit variance.
    """
    blanks, ends = np.flatnonzero(np.isnan(column)), np.cumsum(lengths)
    item = np.searchsorted(ends, blanks, "right")
    starts = np.flatnonzero(np.diff(blanks, prepend=-2) > 1)
    sizes = np.diff(starts, append=len(blanks))
    before = np.repeat(blanks[starts] - 1, sizes)
    after = before + np.repeat(sizes + 1, sizes)
    total, precision = np.zeros((2, len(blanks)), column.dtype)
    limit = ends[item] if horizon is None else horizon[blanks]
    for side, inside in ((before, before >= (ends - lengths)[item]), (after, after < limit)):
        weight = inside / np.abs(side - blanks)
        total += weight * np.where(inside, column.take(side, mode="clip"), 0)
        precision += weight
    return total / np.maximum(precision, 1e-30), precision
