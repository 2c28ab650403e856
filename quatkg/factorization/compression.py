"""Replaces each long series with no blanks by a square one that has the same XᵀX.

X = B C with orthonormal columns in B, so a fit to C is a fit to X, with U = B U_C.
"""

import numpy as np
from jaxtyping import Bool, Float, Int


class Compression:
    """A panel in which the items marked in `chosen` are their triangles."""

    def __init__(
        self,
        values: Float[np.ndarray, "features rows"],
        lengths: Int[np.ndarray, " items"],
        chosen: Bool[np.ndarray, " items"],
    ) -> None:
        self._series, self._chosen = _split(values, lengths), chosen
        pairs = zip(self._series, chosen, strict=True)
        self._short = [_triangle(x) if replace else x for x, replace in pairs]
        self.lengths = np.where(chosen, len(values), lengths)
        self.values = np.concatenate(self._short, axis=1, dtype=values.dtype)

    def expand(self, u: Float[np.ndarray, "rank short"]) -> Float[np.ndarray, "rank rows"]:
        """U for the rows of the whole panel."""
        parts = _split(u, self.lengths)
        for k in np.flatnonzero(self._chosen):
            parts[k] = np.linalg.solve(self._short[k].T, parts[k].T).T @ self._series[k]
        return np.concatenate(parts, axis=1, dtype=u.dtype)


def _split(columns: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    return np.split(columns, np.cumsum(lengths)[:-1], axis=1)


def _triangle(x: Float[np.ndarray, "features rows"]) -> Float[np.ndarray, "features features"]:
    x = x.astype(np.float64)
    gram = x @ x.T
    return np.linalg.cholesky(gram + (1e-10 * gram.trace() / len(x) + 1e-30) * np.eye(len(x)))
