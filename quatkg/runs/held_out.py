"""What a factorization records of its hidden cells: the errors, and a few fills to look at."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from quatkg.data.series.panels import Panel

_STRETCHES = 4
_REACH = 60


class Tally:
    """Adds up squared errors by feature, under the names of the metrics.

    Args:
        panel: The series.
        test: Each feature's hidden test rows.
        seed: Chooses the stretches of series whose fills are kept.

    Attributes:
        shown: For a few features, the test rows of one such stretch.
    """

    def __init__(self, panel: Panel, test: Sequence[np.ndarray], seed: int) -> None:
        self._panel = panel
        self._sums: dict[str, np.ndarray] = collections.defaultdict(
            lambda: np.zeros((2, len(test)))
        )
        self._samples: list[dict[str, Any]] = []
        self.shown: dict[int, np.ndarray] = {}
        rng = np.random.default_rng(seed)
        for j in rng.permutation(np.flatnonzero(list(map(len, test))))[:_STRETCHES].tolist():
            middle = rng.choice(test[j])
            near = test[j][abs(test[j] - middle) <= _REACH]
            self.shown[j] = near[panel.item_of(near) == panel.item_of(middle)]

    def add(self, name: str, sums: Float[np.ndarray, "2 features"]) -> None:
        """Counts each feature's sum of squared errors, and its number of cells."""
        self._sums[name] += sums

    def keep(
        self, j: int, rows: Int[np.ndarray, " cells"], filled: np.ndarray, line: np.ndarray
    ) -> None:
        """Keeps the method's and interpolation's fills of some of `shown[j]`."""
        panel = self._panel
        for row, k, ours, plain in zip(rows, panel.item_of(rows), filled, line, strict=True):
            place = {"item": panel.items[k], "feature": j, "row": int(row - panel.bounds[k])}
            self._samples.append(place | {"filled": float(ours), "interpolation": float(plain)})

    def metrics(self) -> dict[str, dict[str, float]]:
        """The errors over all features, as metrics.json holds them."""
        return {name: rmse(sums) for name, sums in sorted(self._sums.items()) if sums[1].any()}

    def record(self) -> dict[str, Any]:
        """The test cells' sums and the kept fills, as JSON values."""
        sums = {name: self._sums[name].tolist() for name in self.metrics() if name[:4] == "test"}
        return {"sums": sums, "samples": self._samples if sums else []}


def rmse(sums: Float[np.ndarray, "2 features"]) -> dict[str, float]:
    """A figure as metrics.json holds it, from each feature's squared errors and cells."""
    squares, cells = sums.sum(axis=1)
    return {"rmse": float(np.sqrt(squares / cells)), "cells": int(cells)}
