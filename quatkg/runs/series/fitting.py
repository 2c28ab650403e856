"""Fits a panel as a config says: first without some hidden cells, and then with all of them."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import tqdm
from ml_collections import ConfigDict

from quatkg.data.series.links import ItemLinks
from quatkg.data.series.panels import Panel
from quatkg.devices import Devices
from quatkg.factorization import filling, fitting
from quatkg.factorization.baselines import METHODS
from quatkg.factorization.coupling import Links, pack_links
from quatkg.factorization.filling import Fills, Fitted
from quatkg.factorization.state import State
from quatkg.runs.series import scoring
from quatkg.runs.table_config import solver_settings


class Outcome(NamedTuple):
    """The fills and the fit of all cells, and the iterations and scores of the first pass."""

    fills: Fills
    fitted: Fitted | None
    first: fitting.Fit | None
    tally: scoring.Tally | None


def packed(
    config: ConfigDict, links: ItemLinks | None, items: int, bucketed: bool = False
) -> Links | None:
    """The links as the solver takes them."""
    if links is None:
        return None
    sizes = len(links.entities), len(links.relations), items
    return pack_links(links.triples, sizes, config.model.entities == "shared", bucketed)


def fit_panel(
    config: ConfigDict,
    panel: Panel,
    links: ItemLinks | None = None,
    share: float = 0,
    earlier: Fitted | None = None,
) -> Outcome:
    """Fits with a `share` of the cells hidden, and then continues on all of them.

    With no share to hide, and no blanks for which to choose the smoother's trust, there is only
    one pass. So too with an `earlier` fit of other items, whose shared factors are held.
    """
    graph, fits = packed(config, links, len(panel.items)), list[fitting.Fit]()

    def factorize(z: np.ndarray) -> State:
        settings = solver_settings(config, len(z))
        settings = dataclasses.replace(settings, frozen=bool(earlier), devices=Devices.visible())
        start = earlier.factors if earlier else fits[0].factors if fits else None
        step, most = METHODS[config.model.name].step, config.train.iterations
        with tqdm.tqdm(total=most, unit="iteration", delay=1, leave=False) as bar:
            options: Any = dict(step=step, iterations=most, seed=config.seed, start=start)
            options |= dict(order=panel.draw_order, report=bar.update)
            fits.append(fitting.fit(z, panel.lengths, graph, settings, **options))
        return fits[-1].factors

    method = None if config.model.name == "interpolation" else factorize
    smooth, trust, tally = bool(method and config.smoother.enabled), 1.0, None
    if earlier:
        trust = earlier.trust
    elif share or (smooth and panel.blank().any()):
        hidden = scoring.hide(config, panel, share)
        fills = filling.fill(scoring.visible(panel, hidden), method, smooth)[0]
        if smooth:
            valid = hidden.some(~hidden.test)
            trust = fills.best_trust(valid.feature.astype(int), valid.row, valid.truth)
            fills = fills.trusting(trust)
        tally = scoring.Tally(panel, hidden, config.seed)
        tally.score(hidden, {kind: functools.partial(fills.at, kind=kind) for kind in fills.z})
        del hidden, fills
    final = filling.fill(scoring.visible(panel), method, smooth, trust, earlier)
    return Outcome(*final, fits[0] if fits else None, tally)


def filled_alone(config: ConfigDict, panel: Panel) -> Panel:
    """A panel with its blanks filled by a fit of its own, with no graph."""
    return panel.filled(fit_panel(config, panel).fills.at) if panel.blank().any() else panel
