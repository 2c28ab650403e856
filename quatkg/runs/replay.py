"""The paper's online experiment: a table's early rows are fitted, and the rest arrive in blocks."""

import time
from typing import Any

import numpy as np
import pandas as pd
import tqdm
from ml_collections import ConfigDict

from quatkg.data.series import links as graphs
from quatkg.data.series.panels import Panel
from quatkg.data.series.stacking import select_rows
from quatkg.errors import QuatkgError
from quatkg.factorization import scaling
from quatkg.factorization.baselines import METHODS
from quatkg.factorization.holdout import Holdout
from quatkg.factorization.interpolation import interpolate
from quatkg.runs.held_out import Tally, rmse
from quatkg.runs.imputing import Imputation, fit_panel
from quatkg.runs.stream import Stream
from quatkg.runs.table_config import as_published

_DASH_DECAY = 0.7


def replay(
    config: ConfigDict, panel: Panel, triples: pd.DataFrame | None
) -> tuple[Tally, list[dict[str, Any]]]:
    """The errors on the hidden cells of arriving rows, and a line of history for each update.

    An error's unit is the standard deviation of its series up to the end of its block.
    """
    block = _blocks(config, panel)
    hidden, seen = _hide(config, panel)
    line = _interpolated(seen, block)
    history = select_rows(seen, np.flatnonzero(block == 0))
    streams = {"": _stream(config, history, triples)}
    streams["_dash"] = _stream(_baseline(config, "dash"), history, None)
    refits = {"_refit": config} | {
        f"_refit_{name.replace('-', '_')}": _baseline(config, name)
        for name in ("ctf-als", "parafac2-als")
    }
    refit_at = np.linspace(0, block.max(), config.replay.refits + 1)[1:].round()

    item = np.repeat(np.arange(len(panel.items)), panel.lengths)
    tally = Tally(
        panel, [np.flatnonzero(test & (block > 0)) for test in hidden["test"]], config.seed
    )
    scale = scaling.Scale(*np.zeros((4, len(panel.features), len(panel.items))))
    visible, lines = scale, []
    for step in tqdm.trange(block.max() + 1, unit="update", delay=1):
        rows = np.flatnonzero(block == step)
        truth, arrived = select_rows(panel, rows).values(), select_rows(seen, rows)
        lengths = np.bincount(item[rows], minlength=len(panel.items))
        scale = scaling.extend(scale, truth, lengths)
        visible = scaling.extend(visible, arrived.values(), lengths)
        if not step:
            continue
        fills = {"_interpolation": select_rows(line, rows).values()}
        record: dict[str, float] = {"step": step}
        for name, stream in streams.items():
            began = time.perf_counter()
            filled = stream.add(arrived)
            fills[name], record[f"seconds{name}"] = filled.values, time.perf_counter() - began
            if not name:
                fills["_factors"], record["loss"] = filled.by_factors, filled.loss
        for name, settings in refits.items() if step in refit_at else ():
            so_far = np.flatnonzero(block <= step)
            table, began = select_rows(seen, so_far), time.perf_counter()
            fit, places = _fit(settings, table, triples)[0], so_far.searchsorted(rows)
            fills[name] = np.stack([fit.completed(j, places) for j in range(len(truth))])
            fills["_at_refits"], record[f"seconds{name}"] = fills[""], time.perf_counter() - began

        unit = np.where((scale.deviation > 0) & (visible.seen > 1), scale.deviation, np.nan)
        for split, cells in hidden.items():
            scored = cells[:, rows] & ~np.isnan(unit[:, item[rows]])
            for name, fill in fills.items() if scored.any() else ():
                errors = np.where(scored, (fill - truth) / unit[:, item[rows]], 0)
                sums = np.stack([np.square(errors).sum(axis=1), scored.sum(axis=1)])
                tally.add(split + name, sums)
                record[split + name] = rmse(sums)["rmse"]
        for j, shown in tally.shown.items():
            places = np.flatnonzero(np.isin(rows, shown))
            tally.keep(j, rows[places], fills[""][j, places], fills["_interpolation"][j, places])
        lines.append(record)
    return tally, lines


def _blocks(config: ConfigDict, panel: Panel) -> np.ndarray:
    """Each row's update by the calendar of all items, or 0 for the history."""
    day, calendar = pd.factorize(panel.times, sort=True)
    history = round(config.replay.history * len(calendar))
    if not 0 < history < len(calendar):
        raise QuatkgError(
            f"replay.history={config.replay.history} of {len(calendar)} times leaves no history, or"
            " nothing to arrive. Choose a share nearer 0.5."
        )
    return np.maximum((day - history) // config.replay.block + 1, 0)


def _hide(config: ConfigDict, panel: Panel) -> tuple[dict[str, np.ndarray], Panel]:
    """The masks of the hidden cells, and the panel without them."""
    data, shape = config.data, (len(panel.features), len(panel.order))
    holdout = Holdout(data.holdout, data.holdout_pattern, data.holdout_run, config.seed)
    hidden = {split: np.zeros(shape, bool) for split in ("valid", "test")}
    for j in range(shape[0]):
        drawn = holdout.draw(panel.lots[j], shape[0], ~np.isnan(panel.column(j)), panel.lengths)
        for split, rows in drawn.items():
            hidden[split][j, rows] = True
    return hidden, panel.emptied(lambda j: hidden["valid"][j] | hidden["test"][j])


def _interpolated(panel: Panel, block: np.ndarray) -> Panel:
    """The panel, with each blank interpolated from the rows up to the end of its block."""
    item = np.repeat(np.arange(len(panel.items)), panel.lengths)
    keys = item * (block.max() + 1) + block
    horizon = keys.searchsorted(keys, "right")

    def values(j: int, rows: np.ndarray) -> np.ndarray:
        column = panel.column(j)
        column[np.isnan(column)] = interpolate(column, panel.lengths, horizon)[0]
        return column[rows]

    return panel.filled(values)


def _baseline(config: ConfigDict, name: str) -> ConfigDict:
    """A published method at the config's rank, with none of the default's additions."""
    baseline = as_published(ConfigDict(config.to_dict()))
    baseline.model.update(name=name, rank=config.model.rank)
    baseline.stream.update(sweeps=1, forgetting=_DASH_DECAY, decay=_DASH_DECAY)
    return baseline


def _fit(
    config: ConfigDict, panel: Panel, triples: pd.DataFrame | None
) -> tuple[Imputation, graphs.ItemLinks | None]:
    links = None
    if triples is not None and METHODS[config.model.name].coupled:
        links = graphs.extend(triples, panel.items, config.model.rank, None)
    return fit_panel(config, panel, links, 0)[0], links


def _stream(config: ConfigDict, history: Panel, triples: pd.DataFrame | None) -> Stream:
    fit, links = _fit(config, history, triples)
    return Stream.after(config, history, triples, links, fit.learnt)
