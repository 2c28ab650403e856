"""Runs a grid, and sums up each setting over its seeds."""

import logging
import os
import pathlib
from typing import Any

import pandas as pd
from ml_collections import ConfigDict

from quatkg.data.reading.writing import write_table
from quatkg.data.sources import local
from quatkg.errors import Diverged, QuatkgError
from quatkg.runs import grids, tasks
from quatkg.runs.reports import sweep as plots
from quatkg.system import files, hosts

_log = logging.getLogger(__name__)


def sweep(
    config: ConfigDict | str | os.PathLike[str],
    grid: grids.Grid,
    data: Any = None,
    *,
    graph: Any = None,
    workdir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Trains once for each combination of a grid's values.

    Args:
        config: What the grid leaves as it is.
        grid: Lists of values by dotted field name, or text such as `model.dim=200,400 seed=0,1`.
        data: As for `train`, as is `graph`.
        workdir: Gets a folder for each run, from which a repeated sweep resumes, and the results.
        options: For `train`: `optimizer`, `objective` and `tensorboard`.

    Returns:
        A row for each setting: the mean and standard deviation over its seeds of the MRR or RMSE
        on valid and test, and whether it is the `best` on valid.
    """
    if hosts.several():
        raise QuatkgError("A sweep runs on one host. Run it without jax.distributed.")
    config = tasks.as_config(config)
    points = grids.points(config, grid)
    for point in points:
        _check(point, data, graph)
    metric, alone = ("rmse", "factors") if config.task == "factorization" else ("mrr", "embedding")
    parts = [split + suffix for split in ("valid", "test") for suffix in ("", f"_{alone}")]
    folder = None if workdir is None else pathlib.Path(workdir).expanduser()
    reranks = metric == "mrr" and any(point.config.rerank.enabled for point in points)
    if folder:
        named = (point.config.data.get(field) for point in points for field in ("path", "graph"))
        sources = local.files_of(data, graph, *set(named))
        for name in ("sweep.csv", "sweep_runs.csv"):
            local.require_other(folder / name, sources)

    def measure(point: grids.Point) -> dict[str, float]:
        try:
            own = folder / point.name if folder else None
            run = tasks.train(point.config, data, graph=graph, workdir=own, **options)
        except Diverged as error:
            _log.warning("%s has no score. %s", point.name, error)
            return {}
        metrics = run.metrics
        if reranks and run.task == "completion":  # Some have been fitted on validation facts.
            from quatkg.runs.facts.reranking import reserved

            metrics = metrics | run.validate(reserved(run.graph, point.config.seed))
        scores = {part: metrics[part][metric] for part in parts if part in metrics}
        seconds = sum(line["seconds"] for line in run.history)
        return scores | {"steps": len(run.history), "seconds": seconds}

    rows = []
    for number, point in enumerate(points, 1):
        _log.info("Run %d of %d: %s", number, len(points), point.name)
        rows.append(point.values | measure(point) | {"folder": point.name})
    runs, fields = pd.DataFrame(rows), [field for field in points[0].values if field != "seed"]
    table = _summary(runs, fields, parts, higher_is_better=metric == "mrr")
    if folder:
        write_table(runs, folder / "sweep_runs.csv")
        write_table(table, folder / "sweep.csv")
        with files.replacing(folder / "sweep.png") as file:
            file.write(plots.plot(table, fields, metric))
    return table


def _check(point: grids.Point, data: Any, graph: Any) -> None:
    tasks.module(point.config.task).check(point.config)
    if point.config.task == "factorization" and not point.config.data.holdout:
        raise QuatkgError("A sweep compares errors on hidden cells. Set data.holdout above 0.")
    for field, given in {"data.name": data, "data.path": data, "data.graph": graph}.items():
        if given is not None and field in point.values:
            raise QuatkgError(f"The grid varies {field}, so do not also give that data itself.")


def _summary(
    runs: pd.DataFrame, fields: list[str], parts: list[str], higher_is_better: bool
) -> pd.DataFrame:
    """A setting of which any seed has no score has no mean, and so cannot be the best."""
    if "valid" not in runs:
        raise QuatkgError("No run of the sweep has a validation score, so none can be chosen.")
    groups = runs.groupby(fields or (lambda _: 0), sort=False)
    table = groups.size().to_frame("runs")
    for part in runs.columns.intersection(parts):
        whole = groups[part].count() == table["runs"]
        table[f"{part}_mean"] = groups[part].mean().where(whole)
        table[f"{part}_std"] = groups[part].std().where(whole)
    table = table.join(groups[["steps", "seconds"]].mean()).reset_index(drop=not fields)
    place = table["valid_mean"].rank(method="first", ascending=not higher_is_better)
    return table.assign(best=place == 1)
