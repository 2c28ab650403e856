"""One pass of the whole method over a panel: hide, scale, factorize, fill, and score."""

import dataclasses
import functools

import numpy as np
import tqdm
from ml_collections import ConfigDict

from quatkg.data.series.links import ItemLinks
from quatkg.data.series.panels import Panel
from quatkg.devices import Devices
from quatkg.factorization import components, filling, fitting, scaling
from quatkg.factorization.baselines import METHODS
from quatkg.factorization.coupling import Links, pack_links
from quatkg.factorization.holdout import Holdout
from quatkg.factorization.streaming import Learnt
from quatkg.runs.held_out import Tally
from quatkg.runs.table_config import solver_settings
from quatkg.threads import thread_map


def packed_links(config: ConfigDict, links: ItemLinks | None, items: int) -> Links | None:
    """The links as the solver takes them."""
    if links is None:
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
        self._panel = panel
        lengths, given = panel.lengths, start if frozen else None
        values = np.empty((len(panel.features), len(panel.order)), np.float32)
        standardize = functools.partial(self._standardize, values, holdout)
        scales, self._blanks, self._hidden = zip(
            *thread_map(standardize, range(len(values))), strict=True
        )
        scale = scaling.Scale(*np.stack(scales, axis=1))
        self._scale = scaling.borrow(scale, given.scale if given else scale)

        # The fills are named by what they add to the name of a metric.
        line = filling.from_interpolation(values, lengths)
        self._fills = {"": line, "_interpolation": line}
        self._floors = np.full(len(values), -np.inf)
        self.fit: fitting.Fit | None = None
        self.learnt: Learnt | None = None
        if config.model.name not in METHODS:
            return
        self.fit = _factorize(config, values, panel, links, start, frozen)
        factors, moments, trust = self.fit.factors, None, start.trust if start else 1.0
        self._fills[""] = self._fills["_factors"] = filling.from_factors(values, lengths, factors)
        if config.smoother.enabled:
            smoothed, moments = filling.from_smoother(
                values, lengths, self._fills[""], factors.noise, given.moments if given else None
            )
            trust = self._choose_trust(smoothed, line) if holdout else trust
            self._fills[""] = filling.trusted(smoothed, line, trust)
            self._floors = scaling.floors(scale, given.scale if given else scale)
        ranking = given.ranking if given else components.by_strength(factors, lengths)
        last = np.stack([self.completed(j, panel.bounds[1:] - 1) for j in range(len(values))])
        self.learnt = Learnt(factors, ranking, self._scale, last, moments, trust)

    def completed(self, j: int, rows: np.ndarray, fill: str = "") -> np.ndarray:
        """These rows of a feature in its own units, with an estimate wherever the fit saw none."""
        values, blanks = self._panel.column(j, rows), self._blanks[j]
        cells = np.searchsorted(blanks, rows)
        blank = np.r_[blanks, -1][cells] == rows
        item = self._panel.item_of(rows[blank])
        z = self._fills[fill][j][cells[blank]]
        found = self._scale.mean[j, item] + self._scale.deviation[j, item] * z
        values[blank] = found if fill else np.maximum(found, self._floors[j])
        return values

    def score(self, seed: int = 0) -> Tally:
        """The errors on the hidden cells, in standard deviations of each whole series."""
        tally = Tally(self._panel, [hidden["test"] for hidden in self._hidden], seed)
        sums = thread_map(self._squared_errors, range(len(self._blanks)))
        for name in sums[0]:
            tally.add(name, np.transpose([feature[name] for feature in sums]))
        for j, rows in tally.shown.items():
            tally.keep(j, rows, self.completed(j, rows), self.completed(j, rows, "_interpolation"))
        return tally

    def _standardize(
        self, values: np.ndarray, holdout: Holdout | None, j: int
    ) -> tuple[scaling.Scale, np.ndarray, dict[str, np.ndarray]]:
        column, lengths = self._panel.column(j), self._panel.lengths
        lot = self._panel.lots[j]
        hidden = holdout.draw(lot, len(values), ~np.isnan(column), lengths) if holdout else {}
        for rows in hidden.values():
            column[rows] = np.nan
        values[j], scale = scaling.standardize(column, lengths)
        return scale, np.flatnonzero(np.isnan(values[j])).astype(np.int32), hidden

    def _choose_trust(self, smoothed: filling.Fills, line: filling.Fills) -> float:
        cells = []
        for j, (mean, deviation) in enumerate(zip(*self._scale[1:3], strict=True)):
            rows = self._varying(self._hidden[j]["valid"], deviation)
            item, places = self._panel.item_of(rows), np.searchsorted(self._blanks[j], rows)
            truth = (self._panel.column(j, rows) - mean[item]) / deviation[item]
            cells.append([smoothed[j][places], line[j][places], truth])
        return filling.choose_trust(*np.concatenate(cells, axis=1))

    def _varying(self, rows: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """The rows whose series is not constant. The others have no unit for an error."""
        return rows[deviation[self._panel.item_of(rows)] > 0]

    def _squared_errors(self, j: int) -> dict[str, tuple[float, int]]:
        truth, sums = self._panel.column(j), {}
        deviation = scaling.standardize(truth, self._panel.lengths)[1].deviation
        for split, rows in self._hidden[j].items():
            rows = self._varying(rows, deviation)
            unit = deviation[self._panel.item_of(rows)]
            for fill in self._fills:
                errors = (self.completed(j, rows, fill) - truth[rows]) / unit
                sums[split + fill] = np.square(errors).sum(), len(rows)
        return sums


def fit_panel(
    config: ConfigDict, panel: Panel, links: ItemLinks | None, share: float
) -> tuple[Imputation, fitting.Fit | None, Tally | None]:
    """Fits with a `share` of the cells hidden, and then continues on all of them.

    Returns:
        The second pass, the first one's sweeps, and its scores. With no share to hide, and no
        blanks for which to choose the smoother's trust, there is only one pass.
    """
    packed, data = packed_links(config, links, len(panel.items)), config.data
    smoothing = config.smoother.enabled and config.model.name in METHODS
    fit, start, scores = None, None, None
    blanks = (np.isnan(panel.column(j)).any() for j in range(len(panel.features)))
    if share or (smoothing and any(blanks)):
        holdout = Holdout(share, data.holdout_pattern, data.holdout_run, config.seed)
        first = Imputation(config, panel, packed, holdout)
        fit, start, scores = first.fit, first.learnt, first.score(config.seed)
        del first
    final = Imputation(config, panel, packed, start=start)
    return final, fit or final.fit, scores


def filled_alone(config: ConfigDict, panel: Panel) -> Panel:
    """A panel with its blanks filled by a fit of its own, with no graph."""
    return (
        panel.filled(fit_panel(config, panel, None, 0)[0].completed)
        if panel.blank().any()
        else panel
    )


def _factorize(
    config: ConfigDict,
    values: np.ndarray,
    panel: Panel,
    links: Links | None,
    start: Learnt | None,
    frozen: bool,
) -> fitting.Fit:
    settings = solver_settings(config, len(values))
    settings = dataclasses.replace(settings, frozen=frozen, devices=Devices.visible())
    with tqdm.tqdm(total=config.train.iterations, unit="sweep", delay=1, leave=False) as bar:
        return fitting.fit(
            values,
            panel.lengths,
            links,
            settings,
            step=METHODS[config.model.name].step,
            iterations=config.train.iterations,
            seed=config.seed,
            lots=panel.lots,
            start=start.factors if start else None,
            report=bar.update,
        )
