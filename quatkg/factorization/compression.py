"""Replaces each long series with no blanks by a square one that has the same XᵀX.

X = B C with orthonormal columns in B, so a fit to C is a fit to X, with U = B U_C.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from quatkg.factorization.packing import series_sums


def compress(
    values: Float[np.ndarray, "features rows"], lengths: Int[np.ndarray, " items"], allowed: bool
) -> tuple[np.ndarray, Int[np.ndarray, " items"], Callable[[np.ndarray], np.ndarray]]:
    """The values and lengths to fit, and what turns their U into the panel's."""
    chosen = (lengths > len(values)) & ~np.isnan(series_sums(values.sum(0), lengths))
    if not allowed or 2 * (lengths - len(values))[chosen].sum() < lengths.sum():
        return values, lengths, lambda u: u
    series, fewer = _split(values, lengths), np.where(chosen, len(values), lengths)
    short = [_triangle(x) if replace else x for x, replace in zip(series, chosen, strict=True)]

    def expand(u: np.ndarray) -> np.ndarray:
        parts = _split(u, fewer)
        for k in np.flatnonzero(chosen):
            parts[k] = np.linalg.solve(short[k].T, parts[k].T).T @ series[k]
        return np.concatenate(parts, axis=1, dtype=u.dtype)

    return np.concatenate(short, axis=1, dtype=values.dtype), fewer, expand


def _split(columns: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    return np.split(columns, np.cumsum(lengths)[:-1], axis=1)


def _triangle(x: Float[np.ndarray, "features rows"]) -> Float[np.ndarray, "features features"]:
    x = x.astype(np.float64)
    gram = x @ x.T
    return np.linalg.cholesky(gram + (1e-10 * gram.trace() / len(x) + 1e-30) * np.eye(len(x)))
