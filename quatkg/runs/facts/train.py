"""Trains a completion run from a config, or opens a saved one."""

import contextlib
import logging
from typing import Any

import optax
from ml_collections import ConfigDict

from quatkg.completion import catalog, shards
from quatkg.completion.model import Model, Sizes
from quatkg.completion.shortlists import Embedding
from quatkg.completion.training import Objective
from quatkg.data.facts.graph import FactSource, Graph, load_facts
from quatkg.data.sources import downloads
from quatkg.data.sources.synthetic import synthetic_facts
from quatkg.devices import Devices
from quatkg.errors import QuatkgError
from quatkg.runs.checks import undefined
from quatkg.runs.config import checked_config
from quatkg.runs.facts import hardware, reranking, storage
from quatkg.runs.facts.epochs import Recipe
from quatkg.runs.facts.fitting import fit, signature
from quatkg.runs.facts.run import Completer
from quatkg.runs.workdir import Workdir, require_one_run
from quatkg.system import hosts, store

check = checked_config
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
        config = checked_config(config)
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
    precision = hosts.broadcast(hardware.fastest_precision()) if precision == "auto" else precision
    recipe = Recipe(precision, optimizer, objective)

    with folder.locked() if folder else contextlib.nullcontext():
        if folder:
            recipe = recipe._replace(precision=_claim(folder, config, graph, model, recipe))
            folder.require_shared()
            folder.add_sources(graph.files)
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
    best, progress = storage.load_checkpoint(folder, folder.saved_step(), "best")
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


@hosts.once
def _claim(folder: Workdir, config: ConfigDict, graph: Graph, model: Model, recipe: Recipe) -> str:
    """Takes the workdir for this run. Returns the precision in which the run began."""
    record = {
        "config": config.to_dict(),
        "fingerprint": graph.fingerprint(),
        "recipe": signature(config, graph, model, recipe),
    }
    defaults = {f"model.{name}": value for name, value in catalog.fields(config.model.name).items()}
    if old := folder.claim(defaults, task="completion", precision=recipe.precision, **record):
        return old["precision"]
    storage.save_graph(folder, graph)
    return recipe.precision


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
