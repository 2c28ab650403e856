"""Trains a completion run from a config, or opens a saved one."""

import dataclasses
import logging
from typing import Any

import optax
from ml_collections import ConfigDict

from quatkg.completion import catalog, shards
from quatkg.completion.model import Model, Sizes
from quatkg.completion.ranking import Embedding
from quatkg.completion.training import Objective
from quatkg.data.facts.graph import FactSource, Graph, load_facts
from quatkg.data.sources import downloads
from quatkg.data.sources.synthetic import synthetic_facts
from quatkg.devices import Devices
from quatkg.errors import QuatkgError
from quatkg.runs.checks import flatten, undefined
from quatkg.runs.config import checked_config as check
from quatkg.runs.facts import hardware, reranking, storage
from quatkg.runs.facts.epochs import Recipe
from quatkg.runs.facts.fitting import fit, signature
from quatkg.runs.facts.run import Completer
from quatkg.runs.workdir import Workdir, running
from quatkg.system import hosts, store

_log = logging.getLogger(__name__)


def train(
    config: ConfigDict,
    data: FactSource | Graph | None,
    folder: Workdir | None,
    optimizer: optax.GradientTransformation | None = None,
    objective: Objective | None = None,
) -> Completer:
    """Trains a model and keeps the parameters with the best validation MRR, then the re-ranker."""
    with hosts.together():
        config = check(config)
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
    precision = config.train.precision
    precision = hosts.broadcast(hardware.fastest_precision()) if precision == "auto" else precision
    recipe = Recipe(precision, config.train.learning_rate, optimizer, objective)
    more: Any = {"precision": precision, "recipe": folder and signature(graph, model, recipe)}
    defaults = flatten({"model": catalog.fields(config.model.name)})

    with running(folder, config, graph.fingerprint, graph.files, defaults, **more) as record:
        recipe = dataclasses.replace(recipe, precision=record["precision"])  # As the run began.
        if folder and folder.latest_step() is None:
            storage.save_graph(folder, graph)
        best, progress = fit(config, graph, model, recipe, folder)
        embedding = Embedding.of(model, best, recipe.precision)
        stages = storage.load_reranking(folder, progress.best_epoch) if folder else None
        if stages is None:
            rerank = config.rerank
            stages = reranking.fit(graph, embedding, rerank.enabled, rerank.candidates, config.seed)
            if folder:
                storage.save_reranking(folder, stages, progress.best_epoch)
        completer = Completer(graph, embedding, stages, **vars(progress))
        if folder:
            folder.write_json("metrics.json", completer.metrics)
    return completer


def load(folder: Workdir) -> Completer:
    """Opens the best parameters that a run has saved so far."""
    record = folder.record()
    best, progress = storage.load_checkpoint(folder, folder.saved_step(), "best.")
    graph = storage.load_graph(folder)
    model = _model(record["config"]["model"], graph)
    if (stages := storage.load_reranking(folder, progress["best_epoch"])) is None:
        _log.warning("This run is not yet calibrated or re-ranked. Its training command does that.")
        stages = reranking.plain(graph, record["config"]["rerank"]["candidates"])
    embedding = Embedding.of(model, shards.split(model, store.nested(best)), record["precision"])
    return Completer(graph, embedding, stages, **progress)


def _model(settings: dict[str, Any], graph: Graph) -> Model:
    if settings["name"] not in catalog.MODELS:
        raise undefined(settings["name"])
    return catalog.make_model(settings, Sizes(*graph.sizes)).clone(devices=Devices.visible())


def _load_graph(config: ConfigDict, source: FactSource | None) -> Graph:
    data = config.data
    source = (data.path or None) if source is None else source
    if source is None and data.name:
        source = synthetic_facts() if data.name == "synthetic" else downloads.fetch(data.name)
    elif source is None:
        raise QuatkgError("Set data.path to your facts, as in --config.data.path=events.csv.")
    columns = data.columns.split(",") if data.columns else ()
    written = {name: data[name] for name in ("time_unit", "date_format", "encoding", "delimiter")}
    return load_facts(source, seed=config.seed, columns=columns, **written)


def _log_data(graph: Graph) -> None:
    counts = (f"{name.replace('_', ' ')} {n:,}" for name, n in graph.summary().items() if n)
    _log.info("Data: %s.", ", ".join(counts))
    first, last = map(graph.timeline.label, (0, -1))
    _log.info("Time: %s to %s, with data.time_unit=%s.", first, last, graph.timeline.unit)
