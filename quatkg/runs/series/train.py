"""Fits a factorization from a config."""

import dataclasses
import hashlib
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from ml_collections import ConfigDict

from quatkg.data.reading.tables import Source
from quatkg.data.series import links
from quatkg.data.series.indicators import add_indicators, without_indicators
from quatkg.data.series.panels import Panel
from quatkg.data.series.reader import PanelSource
from quatkg.data.sources import downloads, local
from quatkg.data.sources.synthetic_stocks import synthetic_stocks
from quatkg.devices import Devices
from quatkg.errors import QuatkgError
from quatkg.factorization.baselines import METHODS
from quatkg.factorization.smoother import MOST_FEATURES
from quatkg.runs.series import storage
from quatkg.runs.series.fitting import filled_alone, fit_panel
from quatkg.runs.series.replay import replay
from quatkg.runs.series.run import Factorization, read_panel
from quatkg.runs.series.storage import load
from quatkg.runs.table_config import check_table_config as check
from quatkg.runs.table_config import dialect
from quatkg.runs.workdir import Workdir, running
from quatkg.system import hosts, memory

_log = logging.getLogger(__name__)


def train(config: ConfigDict, data: Any, folder: Workdir | None, graph: Any) -> Factorization:
    """Scores the method on a hold-out, and then continues the fit on every observed cell."""
    with hosts.together():
        check(config)
        panel, triples, files = _load(config, data, graph)
    pyarrow.default_memory_pool().release_unused()  # It would keep what the files' text took.
    return _run(config, panel, triples, files, folder)


def refit(run: Factorization, files: list[Path], folder: Workdir | None) -> Factorization:
    """Fits every row of a run afresh, those of its updates too, from their observed cells."""
    check(run.config)
    config, schema = ConfigDict(run.config.to_dict()), run.panel.schema
    config.data.update(name="", path="", graph="", indicators=schema.indicators > 0)
    config.data.update(item_column=schema.item_column, time_column=schema.time_column)
    config.replay.history = 0.0
    rows = len(run.panel.order)
    panel = run.panel.emptied(lambda j: np.unpackbits(run.blank[j], count=rows) > 0)
    if not config.data.holdout_indicators:
        panel = without_indicators(panel)
    return _run(config, panel, run.triples, files, folder)


def _run(
    config: ConfigDict, panel: Panel, triples: Any, files: list[Path], folder: Workdir | None
) -> Factorization:
    def fingerprint() -> str:
        graph = "" if triples is None else triples.to_csv(index=False)
        return hashlib.sha256((panel.fingerprint() + graph).encode()).hexdigest()

    _require_room(config, panel)
    with running(folder, config, fingerprint, files):
        if folder and folder.latest_step() == config.train.iterations:
            _log.info("The run is complete.")
            run = load(folder)
        else:
            run = (_fit_with_indicators if config.data.indicators else _fit)(config, panel, triples)
            if folder:
                storage.save(folder, run)
        if folder:
            folder.write_history(run.history)
            folder.write_json("metrics.json", run.metrics)
    return dataclasses.replace(run, files=[path.resolve() for path in files])


@hosts.together()
def _require_room(config: ConfigDict, panel: Panel) -> None:
    items, rows, features = len(panel.items), len(panel.order), len(panel.features)
    rank = min(config.model.rank, features) if config.model.name in METHODS else 0
    # The table as given and filled, the solver's copies and U; then each item's scales and sums.
    needed = rows * (24 * features + 16 * rank) + items * (features + 3 * rank) * (16 * rank + 64)
    memory.require(
        needed,
        f"Fitting {items:,} items, {rows:,} rows and {features:,} features at rank {rank}",
        "Lower model.rank, or list fewer columns in data.features",
    )


def _fit_with_indicators(
    config: ConfigDict, panel: Panel, triples: pd.DataFrame | None
) -> Factorization:
    """Indicators know no more than the prices, whose blanks are therefore filled without them."""
    if config.data.holdout_indicators:
        _log.info(
            "This is the paper's protocol: indicators are computed before cells are hidden, so a"
            " hidden price shows through them. The score is not what a missing price costs."
        )
        own, run = without_indicators(panel), _fit(config, panel, triples)
        prices, frame = filled_alone(config, own).frame, run.panel.frame.copy(deep=False)
        for name in own.features:
            frame[name] = prices[name]
        return dataclasses.replace(run, panel=dataclasses.replace(run.panel, frame=frame))
    scored = _fit(config, panel, triples)
    wide = add_indicators(scored.panel)
    _require_room(config, wide)
    _log.info("Fitting again, with %d indicators of the filled prices.", wide.schema.indicators)
    rank = min(config.model.rank, len(wide.features))
    final = fit_panel(config, wide, scored.links)
    return dataclasses.replace(
        scored,
        panel=wide.filled(final.fills.at),
        blank=np.concatenate([scored.blank, wide.blank()[len(scored.blank) :]]),
        fitted=final.fitted,
        metrics=scored.metrics | ({"rank": rank} if "rank" in scored.metrics else {}),
    )


def _fit(config: ConfigDict, panel: Panel, triples: pd.DataFrame | None) -> Factorization:
    config, blank = ConfigDict(config.to_dict()), panel.blank()
    counts = {"items": len(panel.items), "rows": len(panel.order), "features": len(blank)}
    counts["blanks"] = int(np.bitwise_count(blank).sum())
    method, rank = METHODS.get(config.model.name), min(config.model.rank, len(blank))
    if triples is not None and not (method and method.coupled):
        _log.info("%s uses no graph, so the links are left out.", config.model.name)
        triples = None
    linked = None if triples is None else links.link(triples, panel.items, rank)
    counts |= {} if triples is None else links.summary(triples, panel.items)
    _log.info("Data: %s.", ", ".join(f"{k.replace('_', ' ')} {n:,}" for k, n in counts.items()))
    if method and rank < config.model.rank:
        _log.info("The rank is lowered from %d to the %d features.", config.model.rank, rank)
    if method and config.smoother.enabled and len(blank) > MOST_FEATURES:
        _log.warning(
            f"{len(blank):,} features are too many for the smoother, which takes {MOST_FEATURES:,}."
            " Blanks are filled from the factors and interpolation."
        )

    replayed = replay(config, panel, triples) if config.replay.history else None
    final = fit_panel(config, panel, linked, 0 if replayed else config.data.holdout)
    fit, tally = final.first, final.tally
    metrics: dict[str, Any]
    if replayed:
        tally, history = replayed
        seconds = pd.DataFrame(history).filter(like="seconds").median()
        metrics = {"updates": len(history), "median": seconds.to_dict()}
    else:
        lines = enumerate(zip(fit.losses, fit.seconds, strict=True) if fit else (), 1)
        history = [{"step": i, "loss": loss, "seconds": seconds} for i, (loss, seconds) in lines]
        metrics = {}
        if fit:
            metrics = dict(rank=rank, sweeps=len(history), converged=bool(fit.factors.converged))
        if final.fitted and config.smoother.enabled:
            metrics["smoother_trust"] = final.fitted.trust
    scores, held_out = (tally.metrics(), tally.record()) if tally else ({}, {})
    metrics = scores | metrics | {"devices": Devices.visible().count if fit else 1, "data": counts}
    filled = panel.filled(final.fills.at)
    return Factorization(
        config, filled, blank, triples, linked, final.fitted, metrics, history, held_out
    )


def _load(
    config: ConfigDict, source: PanelSource | None, graph: Source | None
) -> tuple[Panel, pd.DataFrame | None, list[Path]]:
    data = config.data
    graph = (data.graph or None) if graph is None else graph
    source = (data.path or None) if source is None else source
    if source is None and data.name == "synthetic":
        source, planted = synthetic_stocks()
        graph = planted if graph is None else graph
    elif source is None and data.name:
        (file,) = downloads.DATASETS[data.name].files
        source = downloads.fetch(data.name) / file
    elif source is None:
        raise QuatkgError("Set data.path to your table, as in --config.data.path=prices.csv.")
    triples = None if graph is None else links.load_triples(graph, dialect(config))
    return read_panel(config, source), triples, local.files_of(source, graph)
