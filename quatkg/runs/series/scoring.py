"""Hides cells, and keeps the errors of their fills with a few fills to look at."""

import collections
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from quatkg.data.series.panels import Panel
from quatkg.factorization import scaling
from quatkg.factorization.filling import Series
from quatkg.factorization.holdout import Holdout
from quatkg.system.threads import thread_map

Lookup = Callable[..., np.ndarray]  # From features and rows to their fills.

_STRETCHES = 4
_REACH = 60
_CELLS_AT_ONCE = 2**19


class Hidden(NamedTuple):
    """Cells that a fit does not see, by feature and then by row.

    Attributes:
        truth: Their values.
        unit: The deviation of each one's whole series, or NaN if that is constant.
        test: Whether each is a test cell, and not for validation.
    """

    feature: Int[np.ndarray, " cells"]
    row: Int[np.ndarray, " cells"]
    truth: Float[np.ndarray, " cells"]
    unit: Float[np.ndarray, " cells"]
    test: np.ndarray

    def some(self, index: Any) -> "Hidden":
        """Those at an index."""
        return Hidden(*(field[index] for field in self))

    def rows(self, feature: int) -> np.ndarray:
        """The hidden rows of one feature."""
        start, stop = self.feature.searchsorted(np.array([feature, feature + 1], np.int16))
        return self.row[start:stop]


def hide(config: ConfigDict, panel: Panel, share: float) -> Hidden:
    """Draws a `share` of the observed cells for the test, and a few more for validation."""
    holdout = Holdout(share, config.data.holdout_pattern, config.data.holdout_run, config.seed)

    def draw(j: int) -> Hidden:
        column, features = panel.column(j), len(panel.features)
        rows, test = holdout.draw(panel.draw_order[j], features, ~np.isnan(column), panel.lengths)
        unit = scaling.measure(column[None], panel.lengths).unit[0, panel.item_of(rows)]
        return Hidden(np.full(len(rows), j, np.int16), rows, column[rows], unit, test)

    parts = thread_map(draw, range(len(panel.features)))
    return Hidden(*map(np.concatenate, zip(*parts, strict=True)))


def visible(panel: Panel, hidden: Hidden | None = None) -> Series:
    """A panel as `filling.fill` takes it, with blanks for any `hidden` cells."""

    def values(features: slice) -> np.ndarray:
        found = panel.values(features)
        for j, column in zip(range(len(panel.features))[features], found, strict=True):
            column[hidden.rows(j) if hidden else []] = np.nan
        return found

    return Series(values, len(panel.features), panel.lengths, panel.times)


class Tally:
    """Adds up squared errors by feature, under the names of the metrics.

    `seed` chooses a few stretches of series among the `hidden` cells, whose fills are kept.
    """

    def __init__(self, panel: Panel, hidden: Hidden, seed: int) -> None:
        self._panel, rng, features = panel, np.random.default_rng(seed), len(panel.features)
        self._sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros((2, features)))
        self._samples: list[dict[str, Any]] = []
        self._shown: dict[int, np.ndarray] = {}
        tested = np.flatnonzero(np.bincount(hidden.feature, hidden.test))
        for j in rng.permutation(tested)[:_STRETCHES].tolist():
            middle = rng.choice(rows := hidden.row[(hidden.feature == j) & hidden.test])
            near = rows[abs(rows - middle) <= _REACH]
            self._shown[j] = near[panel.item_of(near) == panel.item_of(middle)]

    def score(self, hidden: Hidden, fills: Mapping[str, Lookup]) -> dict[str, float]:
        """Counts each kind of fill's errors on the cells that have a unit, and gives their RMSE."""
        features = len(self._panel.features)

        def squares(start: int) -> np.ndarray:
            cells = hidden.some(slice(start, start + _CELLS_AT_ONCE))
            feature, row, truth, unit, test = cells.some(~np.isnan(cells.unit))
            feature = feature.astype(int)
            errors = [((fill(feature, row) - truth) / unit) ** 2 for fill in fills.values()]
            bins = feature + features * test
            return np.array([np.bincount(bins, error, 2 * features) for error in (None, *errors)])

        found, starts = {}, range(0, len(hidden.row) + 1, _CELLS_AT_ONCE)
        valid, test = np.split(sum(thread_map(squares, starts)), 2, axis=1)
        for split, (cells, *sums) in {"valid": valid, "test": test}.items():
            for kind, total in zip(fills, sums, strict=True) if cells.any() else ():
                self._sums[split + kind] += total, cells
                found[split + kind] = float(np.sqrt(total.sum() / cells.sum()))
        for j, shown in self._shown.items():
            self._keep(j, np.intersect1d(hidden.rows(j), shown), fills)
        return found

    def metrics(self) -> dict[str, dict[str, float]]:
        """The errors over all features, as metrics.json holds them."""
        totals = {name: sums.sum(axis=1) for name, sums in sorted(self._sums.items())}
        return {k: {"rmse": float(s / n) ** 0.5, "cells": int(n)} for k, (s, n) in totals.items()}

    def record(self) -> dict[str, Any]:
        """The test cells' sums and the kept fills, as JSON values."""
        names = sorted(name for name in self._sums if name.startswith("test"))
        sums = {name: self._sums[name].tolist() for name in names}
        return {"sums": sums, "samples": self._samples if sums else []}

    def _keep(self, j: int, rows: np.ndarray, fills: Mapping[str, Lookup]) -> None:
        panel, kinds = self._panel, ("", "_interpolation")
        values = (fills[kind](np.full(len(rows), j), rows).tolist() for kind in kinds)
        for row, k, ours, plain in zip(rows, panel.item_of(rows), *values, strict=True):
            place = {"item": panel.items[k], "feature": j, "row": int(row - panel.bounds[k])}
            self._samples.append(place | {"filled": ours, "interpolation": plain})
