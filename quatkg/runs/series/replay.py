"""The paper's online experiment: a table's early rows are fitted, and the rest arrive in blocks."""

import functools
import time
from typing import Any

import numpy as np
import pandas as pd
import tqdm
from ml_collections import ConfigDict

from quatkg.data.reading.labels import Vocabulary
from quatkg.data.series import links as graphs
from quatkg.data.series.panels import Panel
from quatkg.data.series.stacking import select_rows
from quatkg.errors import QuatkgError
from quatkg.factorization import scaling
from quatkg.factorization.baselines import METHODS
from quatkg.factorization.interpolation import interpolate
from quatkg.factorization.packing import series_counts
from quatkg.runs.series.fitting import fit_panel
from quatkg.runs.series.scoring import Lookup, Tally, hide
from quatkg.runs.series.stream import Stream
from quatkg.runs.table_config import as_published

_DASH_DECAY = 0.7


def replay(
    config: ConfigDict, panel: Panel, triples: pd.DataFrame | None
) -> tuple[Tally, list[dict[str, Any]]]:
    """The errors on the hidden cells of arriving rows, and a line of history for each update.

    An error's unit is the standard deviation of its series up to the end of its block.
    """
    block, hidden = _blocks(config, panel), hide(config, panel, config.data.holdout)
    seen = panel.emptied(lambda j: np.isin(np.arange(len(block)), hidden.rows(j)))
    line, arrival = _interpolated(seen, block), block[hidden.row]
    history = select_rows(seen, np.flatnonzero(block == 0))
    streams = {"": _fit(config, history, triples)[1]}
    streams["_dash"] = _fit(_baseline(config, "dash"), history, None)[1]
    refits = {"_refit": config, "_refit_ctf_als": _baseline(config, "ctf-als")}
    refits["_refit_parafac2_als"] = _baseline(config, "parafac2-als")
    refit_at = np.linspace(0, block.max(), config.replay.refits + 1)[1:].round()

    tally, lines = Tally(panel, hidden.some(arrival > 0), config.seed), []
    scale = visible = scaling.Scale(*np.zeros((4, len(panel.features), len(panel.items))))
    for step in tqdm.trange(block.max() + 1, unit="update", delay=1):
        rows = np.flatnonzero(block == step)
        arrived, lengths = select_rows(seen, rows), series_counts(rows, panel.lengths)
        scale = scaling.merge(scale, scaling.measure(select_rows(panel, rows).values(), lengths))
        visible = scaling.merge(visible, scaling.measure(arrived.values(), lengths))
        if not step:
            continue
        fills: dict[str, Lookup] = {"_interpolation": lambda feature, row: line[feature, row]}
        record: dict[str, float] = {"step": step}
        for name, stream in streams.items():
            began = time.perf_counter()
            fills[name] = _within(rows, stream.add(arrived))
            record[f"seconds{name}"] = time.perf_counter() - began
        fills["_factors"] = functools.partial(fills[""], kind="_factors")
        record["loss"] = float(streams[""].fitted.factors.loss)
        for name, settings in refits.items() if step in refit_at else ():
            so_far = np.flatnonzero(block <= step)
            table, began = select_rows(seen, so_far), time.perf_counter()
            fills[name] = _within(so_far, _fit(settings, table, triples)[0])
            fills["_at_refits"], record[f"seconds{name}"] = fills[""], time.perf_counter() - began
        cells = hidden.some(np.flatnonzero(arrival == step))
        unit = np.where(visible.seen > 1, scale.unit, np.nan)
        cells = cells._replace(unit=unit[cells.feature, panel.item_of(cells.row)])
        lines.append(record | tally.score(cells, fills))
    return tally, lines


def _within(rows: np.ndarray, at: Any) -> Any:
    """Looks up rows of the whole panel in the fills of some of them."""
    return lambda feature, row, kind="": at(feature, rows.searchsorted(row), kind)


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


def _interpolated(panel: Panel, block: np.ndarray) -> np.ndarray:
    """The values, with each blank interpolated from the rows up to the end of its block."""
    keys = panel.item_of(np.arange(len(block))) * (block.max() + 1) + block
    horizon, values = keys.searchsorted(keys, "right"), panel.values()
    for column in values:
        column[np.isnan(column)] = interpolate(column, panel.lengths, horizon)[0]
    return values


def _baseline(config: ConfigDict, name: str) -> ConfigDict:
    """A published method at the config's rank, with none of the default's additions."""
    baseline = as_published(ConfigDict(config.to_dict()))
    baseline.model.update(name=name, rank=config.model.rank)
    baseline.stream.update(sweeps=1, forgetting=_DASH_DECAY, decay=_DASH_DECAY)
    return baseline


def _fit(config: ConfigDict, panel: Panel, triples: pd.DataFrame | None) -> tuple[Any, Stream]:
    """Its `Fills.at`, and the stream that goes on from it."""
    links = None
    if triples is not None and METHODS[config.model.name].coupled:
        links = graphs.extend(triples, panel.items, config.model.rank, None)
    fit, items = fit_panel(config, panel, links), Vocabulary(panel.items)
    assert fit.fitted is not None
    return fit.fills.at, Stream(config, panel.schema, items, lambda: triples, links, fit.fitted)
