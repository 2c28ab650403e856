"""One pass of the whole method over a panel: hide, scale, factorize, fill, and score."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import pandas as pd
import tqdm
from ml_collections import ConfigDict

from quatkg.data.links import ItemLinks
from quatkg.data.panels import Panel
from quatkg.factorization import components, filling, fitting, scaling
from quatkg.factorization.baselines import METHODS
from quatkg.factorization.coupling import Links, pack_links
from quatkg.factorization.holdout import Holdout
from quatkg.factorization.smoother import Dynamics
from quatkg.runs.table_config import solver_settings
from quatkg.threads import thread_map


@dataclasses.dataclass(frozen=True)
class Learnt:
    """What a fit can pass on to another.

    Attributes:
        factors: None for interpolation.
        ranking: Their components, with the strongest first.
        dynamics: None without the smoother.
        trust: The share of the smoother in a fill. The rest is interpolation.
        typical: For each feature, the median of the items' means and of their deviations.
        signed: Whether each feature is ever negative.
    """

    factors: fitting.Factors | None
    ranking: np.ndarray
    dynamics: Dynamics | None
    trust: float
    typical: np.ndarray
    signed: np.ndarray


def packed_links(config: ConfigDict, links: ItemLinks | None, items: int) -> Links | None:
    """The links as the solver takes them."""
    if links is None or not len(links.triples):
        return None
    sizes = len(links.entities), len(links.relations), items
    return pack_links(links.triples, sizes, shared=config.model.entities == "shared")


class Imputation:
    """Fits a panel, less the cells of a hold-out, and estimates its blanks.

    Args:
        config: A factorization's.
        panel: The series.
        links: From `packed_links`.
        holdout: Cells to hide, and so to `score`.
        start: An earlier fit of this panel to continue. If `frozen`, one of other items to apply.
        frozen: Whether all that the items share is held as `start` has it.
    """

    def __init__(
        self,
        config: ConfigDict,
        panel: Panel,
        links: Links | None,
        holdout: Holdout | None = None,
        start: Learnt | None = None,
        frozen: bool = False,
    ) -> None:
        self._panel, self._ends = panel, np.cumsum(panel.lengths)
        lengths, given = panel.lengths, start if frozen else None
        values = np.empty((len(panel.features), len(panel.order)), np.float32)
        standardize = functools.partial(self._standardize, values, holdout, given)
        self._scales, self._blanks, self._hidden = zip(
            *thread_map(standardize, range(len(values))), strict=True
        )
        typical = np.median([[scale.mean, scale.deviation] for scale in self._scales], axis=2)
        signed = np.array([scale.signed for scale in self._scales])
        signed |= given.signed if given else False

        # The fills are named by what they add to the name of a metric.
        line = filling.from_interpolation(values, lengths)
        self._fills = {"": line, "_interpolation": line}
        self._floors = np.full(len(values), -np.inf)
        self.fit: fitting.Fit | None = None
        ranking = np.arange(0)
        factors, dynamics, trust = None, None, start.trust if start else 1.0
        if config.model.name in METHODS:
            self.fit = _factorize(config, values, lengths, links, start, frozen)
            factors = self.fit.factors
            ranking = given.ranking if given else components.by_strength(factors, lengths)
            self._fills[""] = self._fills["_factors"] = filling.from_factors(
                values, lengths, factors
            )
        if factors and config.smoother.enabled:
            smoothed, dynamics = filling.from_smoother(
                values, lengths, self._fills[""], factors.noise, given.dynamics if given else None
            )
            trust = self._choose_trust(smoothed, line) if holdout else trust
            self._fills[""] = [b + trust * (a - b) for a, b in zip(smoothed, line, strict=True)]
            self._floors = np.where(signed, -np.inf, 0)
        self.learnt = Learnt(factors, ranking, dynamics, trust, typical, signed)

    def score(self) -> dict[str, dict[str, float]]:
        """The error on the hidden cells, in standard deviations of each whole series."""
        sums = thread_map(self._squared_errors, range(len(self._scales)))
        scores = {}
        for name in sums[0]:
            squares, cells = np.sum([feature[name] for feature in sums], axis=0)
            if cells:
                scores[name] = {"rmse": float(np.sqrt(squares / cells)), "cells": int(cells)}
        return dict(sorted(scores.items()))

    def filled(self) -> pd.DataFrame:
        """The panel's own table, with every blank of a feature filled."""
        panel, frame = self._panel, self._panel.frame.copy(deep=False)
        for j, name in enumerate(panel.features):
            if (empty := frame[name].isna().to_numpy()).any():
                kind = np.float32 if frame[name].dtype == np.float32 else np.float64
                column = frame[name].to_numpy(kind, copy=True, na_value=np.nan)
                column[empty] = self._estimator(j, panel.place[empty])("")
                frame[name] = pd.Series(column, frame.index, copy=False)
        return frame

    def _standardize(
        self, values: np.ndarray, holdout: Holdout | None, given: Learnt | None, j: int
    ) -> tuple[scaling.Scale, np.ndarray, dict[str, np.ndarray]]:
        column, lengths = self._panel.column(j), self._panel.lengths
        hidden = holdout.draw(j, len(values), ~np.isnan(column), lengths) if holdout else {}
        for rows in hidden.values():
            column[rows] = np.nan
        values[j], scale = scaling.standardize(column, lengths, given.typical[j] if given else None)
        return scale, np.flatnonzero(np.isnan(values[j])).astype(np.int32), hidden

    def _choose_trust(self, smoothed: filling.Fills, line: filling.Fills) -> float:
        cells = []
        for j, (mean, deviation, _) in enumerate(self._scales):
            rows = self._varying(self._hidden[j]["valid"], deviation)
            item, places = self._item(rows), np.searchsorted(self._blanks[j], rows)
            truth = (self._panel.column(j, rows) - mean[item]) / deviation[item]
            cells.append([smoothed[j][places], line[j][places], truth])
        return filling.choose_trust(*np.concatenate(cells, axis=1))

    def _varying(self, rows: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """The rows whose series is not constant. The others have no unit for an error."""
        return rows[deviation[self._item(rows)] > 0]

    def _estimator(self, j: int, rows: np.ndarray) -> Callable[[str], np.ndarray]:
        """From the name of a fill to its values for these blank rows, in the feature's units."""
        cells, item = np.searchsorted(self._blanks[j], rows), self._item(rows)

        def estimate(name: str) -> np.ndarray:
            values = scaling.restore(self._fills[name][j][cells], item, self._scales[j])
            return values if name else np.maximum(values, self._floors[j])

        return estimate

    def _item(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._ends, rows, "right")

    def _squared_errors(self, j: int) -> dict[str, tuple[float, int]]:
        truth, sums = self._panel.column(j), {}
        deviation = scaling.standardize(truth, self._panel.lengths)[1].deviation
        for split, rows in self._hidden[j].items():
            rows = self._varying(rows, deviation)
            estimate, unit = self._estimator(j, rows), deviation[self._item(rows)]
            for name in self._fills:
                errors = (estimate(name) - truth[rows]) / unit
                sums[split + name] = np.square(errors).sum(), len(rows)
        return sums


def _factorize(
    config: ConfigDict,
    values: np.ndarray,
    lengths: np.ndarray,
    links: Links | None,
    start: Learnt | None,
    frozen: bool,
) -> fitting.Fit:
    settings = dataclasses.replace(solver_settings(config, len(values)), frozen=frozen)
    with tqdm.tqdm(total=config.train.iterations, unit="sweep", delay=1, leave=False) as bar:
        return fitting.fit(
            values,
            lengths,
            links,
            settings,
            step=METHODS[config.model.name].step,
            iterations=config.train.iterations,
            seed=config.seed,
            start=start.factors if start else None,
            report=bar.update,
        )
