"""Trains a completion run from a config, or opens a saved one."""

import contextlib
import logging
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from quatkg import files
from quatkg.completion import shards
from quatkg.completion.catalog import make_model
from quatkg.completion.model import Model, Sizes
from quatkg.completion.shortlists import Embedding
from quatkg.data.facts.graph import SPLITS, FactSource, Graph, load_facts
from quatkg.data.facts.timeline import Timeline
from quatkg.data.reading.cells import Dialect
from quatkg.data.sources import downloads
from quatkg.data.sources.synthetic import synthetic_facts
from quatkg.devices import Devices
from quatkg.errors import QuatkgError
from quatkg.runs import checkpoints, hardware, hosts, reranking
from quatkg.runs.completer import Completer
from quatkg.runs.config import check_config
from quatkg.runs.fitting import fit
from quatkg.runs.workdir import Workdir, require_one_run

_log = logging.getLogger(__name__)


def train(config: ConfigDict, data: FactSource | Graph | None, folder: Workdir | None) -> Completer:
    """Trains a model and keeps the parameters with the best validation MRR, then the re-ranker."""
    with hosts.together():
        check_config(config)
        graph = data if isinstance(data, Graph) else _load_graph(config, data)
        _log_data(graph)
        if graph.is_split_by_time():
            raise QuatkgError(
                "These splits follow one another in time. That asks for forecasts, and completion"
                " learns nothing of a time that train lacks.\nTo fill gaps instead, set data.path"
                " to one file of all the facts, which is split at random."
            )
        model = _model(config.model.to_dict(), graph)
        hardware.require_room(model, min(config.train.batch_size, 2 * len(graph.splits["train"])))
    require_one_run(config, graph.fingerprint)
    precision = config.train.precision
    precision = hosts.firsts(hardware.fastest_precision()) if precision == "auto" else precision

    with folder.locked() if folder else contextlib.nullcontext():
        if folder:
            precision = _claim(folder, config, graph, precision)
            folder.require_shared()
            folder.add_sources(graph.files)
        best, progress = fit(config, graph, model, precision, folder)
        embedding = Embedding.of(model, best, precision)
        stages = reranking.load(folder, progress.best_epoch) if folder else None
        if stages is None:
            rerank = config.rerank
            stages = reranking.fit(graph, embedding, rerank.enabled, rerank.candidates, config.seed)
            if folder:
                reranking.save(folder, stages, progress.best_epoch)
        completer = Completer(graph, embedding, stages, **vars(progress))
        if folder:
            folder.write_json("metrics.json", completer.metrics)
    return completer


def load(folder: Workdir) -> Completer:
    """Opens the best parameters that a run has saved so far."""
    record = folder.record()
    (best,), progress = checkpoints.restore(folder.checkpoints, folder.saved_step(), "best")
    labels = folder.read_json("labels.json")
    with files.reading(folder.path / "facts.npz") as path, np.load(path) as facts:
        splits = {split: facts[split] for split in SPLITS}
    timeline, dialect = Timeline(**labels["timeline"]), Dialect(**labels.get("dialect", {}))
    graph = Graph(labels["entities"], labels["relations"], timeline, splits, dialect=dialect)
    model = _model(record["config"]["model"], graph)
    if (stages := reranking.load(folder, progress["best_epoch"])) is None:
        _log.warning("This run is not yet calibrated or re-ranked. Its training command does that.")
        stages = reranking.plain(graph, record["config"]["rerank"]["candidates"])
    embedding = Embedding.of(model, shards.split(model, best), record["precision"])
    return Completer(graph, embedding, stages, **progress)


def _model(settings: dict[str, Any], graph: Graph) -> Model:
    return make_model({**settings, "devices": Devices.visible()}, Sizes(*graph.sizes))


@hosts.once
def _claim(folder: Workdir, config: ConfigDict, graph: Graph, precision: str) -> str:
    """Takes the workdir for this run. Returns the precision in which the run began."""
    record = {"config": config.to_dict(), "fingerprint": graph.fingerprint()}
    if old := folder.claim(task="completion", precision=precision, **record):
        return old["precision"]
    reranking.discard(folder)
    folder.write_json("labels.json", graph.labels())
    with files.replacing(folder.path / "facts.npz") as file:
        np.savez(file, allow_pickle=False, **graph.splits)
    return precision


def _load_graph(config: ConfigDict, source: FactSource | None) -> Graph:
    data = config.data
    if source is None and data.path:
        source = data.path
    if source is None:
        if not data.name:
            raise QuatkgError("Set data.path to your facts, as in --config.data.path=events.csv.")
        source = synthetic_facts() if data.name == "synthetic" else downloads.fetch(data.name)
    return load_facts(
        source,
        seed=config.seed,
        columns=data.columns.split(",") if data.columns else (),
        time_unit=data.time_unit,
        date_format=data.date_format,
        encoding=data.encoding,
        delimiter=data.delimiter,
    )


def _log_data(graph: Graph) -> None:
    timeline = graph.timeline
    counts = (f"{name.replace('_', ' ')} {n:,}" for name, n in graph.summary().items() if n)
    _log.info("Data: %s.", ", ".join(counts))
    _log.info(
        "Time: %s to %s, with data.time_unit=%s.",
        timeline.label(0),
        timeline.label(-1),
        timeline.unit,
    )
