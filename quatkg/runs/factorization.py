"""Fits a factorization from a config."""

import contextlib
import dataclasses
import hashlib
import logging
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from ml_collections import ConfigDict

from quatkg.data import downloads, links
from quatkg.data.panels import Panel, PanelSource
from quatkg.data.synthetic_stocks import synthetic_stocks
from quatkg.data.tables import Source
from quatkg.errors import QuatkgError
from quatkg.factorization.baselines import METHODS
from quatkg.factorization.holdout import Holdout
from quatkg.factorization.smoother import MOST_FEATURES
from quatkg.runs import fit_files
from quatkg.runs.factorized import Factorization, read_panel
from quatkg.runs.imputing import Imputation, packed_links
from quatkg.runs.table_config import check_table_config
from quatkg.runs.workdir import Workdir

_log = logging.getLogger(__name__)


def train(
    config: ConfigDict, data: PanelSource | None, graph: Source | None, folder: Workdir | None
) -> Factorization:
    """Scores the method on a hold-out, and then continues the fit on every observed cell."""
    check_table_config(config)
    panel, triples = _load(config, data, graph)
    pyarrow.default_memory_pool().release_unused()  # It would keep what the files' text took.
    with folder.locked() if folder else contextlib.nullcontext():
        if folder:
            fingerprint = _fingerprint(panel, triples)
            folder.claim(task="factorization", config=config.to_dict(), fingerprint=fingerprint)
        if folder and folder.latest_step() == config.train.iterations:
            _log.info("The run is complete.")
            run = fit_files.load(folder)
        else:
            run = _fit(config, panel, triples)
            if folder:
                fit_files.save(folder, run)
        if folder:
            folder.write_history(run.history)
            folder.write_json("metrics.json", run.metrics)
    return run


def _fit(config: ConfigDict, panel: Panel, triples: pd.DataFrame | None) -> Factorization:
    blank = panel.blank()
    counts = {"items": len(panel.items), "rows": len(panel.order), "features": len(blank)}
    counts["blanks"] = int(np.bitwise_count(blank).sum())
    method, rank = METHODS.get(config.model.name), min(config.model.rank, len(blank))
    smoothing, linked = bool(method and config.smoother.enabled), None
    if triples is not None and method and method.coupled:
        linked = links.link(triples, panel.items, rank)
        counts |= links.summary(triples, panel.items)
    _log.info("Data: %s.", ", ".join(f"{k.replace('_', ' ')} {n:,}" for k, n in counts.items()))
    if method and rank < config.model.rank:
        _log.info("The rank is lowered from %d to the %d features.", config.model.rank, rank)
    if smoothing and len(blank) > MOST_FEATURES:
        _log.info("Past %d features the smoother only blends in interpolation.", MOST_FEATURES)

    packed, data = packed_links(config, linked, len(panel.items)), config.data
    metrics: dict[str, Any] = {}
    fit = start = None
    if data.holdout or (smoothing and counts["blanks"]):
        holdout = Holdout(data.holdout, data.holdout_pattern, data.holdout_run, config.seed)
        scored = Imputation(config, panel, packed, holdout)
        metrics, fit, start = scored.score(), scored.fit, scored.learnt
        del scored
    final = Imputation(config, panel, packed, start=start)

    history = []
    if fit := fit or final.fit:
        lines = enumerate(zip(fit.losses, fit.seconds, strict=True), 1)
        history = [{"step": i, "loss": loss, "seconds": seconds} for i, (loss, seconds) in lines]
        metrics |= {"rank": rank, "sweeps": len(history), "converged": fit.converged}
    if smoothing:
        metrics["smoother_trust"] = final.learnt.trust
    metrics |= {"devices": 1, "data": counts}
    filled = dataclasses.replace(panel, frame=final.filled())
    config = ConfigDict(config.to_dict())
    triples = triples if linked else None
    return Factorization(config, filled, blank, triples, linked, final.learnt, metrics, history)


def _load(
    config: ConfigDict, source: PanelSource | None, graph: Source | None
) -> tuple[Panel, pd.DataFrame | None]:
    data = config.data
    if graph is None and data.graph:
        graph = data.graph
    if source is None and data.path:
        source = data.path
    if source is None and data.name == "synthetic":
        source, planted = synthetic_stocks()
        graph = planted if graph is None else graph
    elif source is None and data.name:
        (file,) = downloads.DATASETS[data.name].files
        source = downloads.fetch(data.name) / file
    elif source is None:
        raise QuatkgError("Set data.path to your table, as in --config.data.path=prices.csv.")
    triples = None if graph is None else links.load_triples(graph)
    return read_panel(config, source), triples


def _fingerprint(panel: Panel, triples: pd.DataFrame | None) -> str:
    graph = "" if triples is None else triples.to_csv(index=False)
    return hashlib.sha256((panel.fingerprint() + graph).encode()).hexdigest()
