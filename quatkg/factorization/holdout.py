"""Chooses the cells that are hidden in order to score a fill."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from quatkg.factorization.packing import series_counts, series_sums

PATTERNS = ("cells", "runs", "rows")

_VALID_SHARE = 0.02
_VALID_CELLS = (2_000, 200_000)


class Holdout(NamedTuple):
    """A test set, and beside it a small validation set of the same pattern.

    Attributes:
        share: Of the cells, the test set's.
        pattern: Scattered `cells`, `runs` of one feature, or whole `rows`.
        run: The rows in a run.
        seed: Decides the draw.
    """

    share: float = 0.1
    pattern: str = "cells"
    run: int = 20
    seed: int = 0

    def draw(
        self,
        feature: int,
        features: int,
        observed: Bool[np.ndarray, " rows"],
        lengths: Int[np.ndarray, " items"],
    ) -> tuple[Int[np.ndarray, " cells"], Bool[np.ndarray, " cells"]]:
        """One feature's hidden rows, and which are test cells. No value has a say in them.

        A series that would keep fewer than two values, and so no scale, is left whole.
        """
        rows = len(observed)
        rng = np.random.default_rng([self.seed, 0 if self.pattern == "rows" else feature])
        if self.pattern == "runs":
            draws = np.repeat(rng.random(rows // self.run + 2, np.float32), self.run)
            draws = draws[rng.integers(self.run) :][:rows]
        else:
            draws = rng.random(rows, np.float32)
        valid_share = np.clip(_VALID_SHARE, *np.divide(_VALID_CELLS, rows * features))
        valid_share = min(valid_share, (1 - self.share) / 10)
        hidden = np.flatnonzero(observed & (draws < self.share + valid_share))
        taken = series_counts(hidden, lengths)
        hidden = hidden[np.repeat(series_sums(observed, lengths) - taken >= 2, taken)]
        return hidden.astype(np.int32), draws[hidden] < self.share
