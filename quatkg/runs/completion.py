"""Trains a completion run from a config, or opens a saved one."""

import contextlib
import logging
import os

import jax
from ml_collections import ConfigDict

from quatkg.completion.catalog import make_model
from quatkg.completion.model import Sizes
from quatkg.data import downloads
from quatkg.data.facts import FactSource, Graph, load_facts
from quatkg.data.synthetic import synthetic_facts
from quatkg.errors import QuatkgError
from quatkg.runs import checkpoints, hardware
from quatkg.runs.completer import Completer
from quatkg.runs.config import check_config, load_config
from quatkg.runs.fitting import fit
from quatkg.runs.workdir import Workdir

_log = logging.getLogger(__name__)


def train(
    config: ConfigDict | str,
    data: FactSource | Graph | None = None,
    *,
    workdir: str | os.PathLike[str] | None = None,
) -> Completer:
    """Trains a model and keeps the parameters with the best validation MRR.

    Args:
        config: From `load_config`, or a name for it to load.
        data: In place of the config's data: a graph, or anything that `load_facts` reads.
        workdir: Where to save the run, and to resume it from. Without one, nothing is written.
    """
    config = load_config(config) if isinstance(config, str) else config
    check_config(config)
    graph = data if isinstance(data, Graph) else _load_graph(config, data)
    _log_data(graph)
    model = make_model(config.model.to_dict(), Sizes(*graph.sizes))
    hardware.require_room(model, min(config.train.batch_size, 2 * len(graph.splits["train"])))
    precision = config.train.precision
    precision = hardware.fastest_precision() if precision == "auto" else precision

    folder = None if workdir is None else Workdir(workdir)
    with folder.locked() if folder else contextlib.nullcontext():
        if folder:
            precision = folder.claim(config.to_dict(), graph, precision)
        best, progress = fit(config, graph, model, precision, folder)
        completer = Completer(graph, model, best, precision, **vars(progress))
        if folder:
            folder.write_json("metrics.json", completer.metrics)
    return completer


def load(workdir: str | os.PathLike[str]) -> Completer:
    """Opens the best parameters that a run has saved so far."""
    folder = Workdir(workdir)
    record = folder.record()
    step = checkpoints.latest_step(folder.checkpoints)
    if step is None:
        raise QuatkgError(f"{folder.path} has no checkpoint yet. Run its training command again.")
    (best,), progress = checkpoints.restore(folder.checkpoints, step, "best")
    graph = folder.graph()
    model = make_model(record["config"]["model"], Sizes(*graph.sizes))
    return Completer(graph, model, jax.device_put(best), record["precision"], **progress)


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
