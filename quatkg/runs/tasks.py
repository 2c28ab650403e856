"""Hands a config or a workdir to its task. Neither task imports the other's libraries."""

import os
from typing import Any

from ml_collections import ConfigDict

from quatkg.errors import QuatkgError
from quatkg.runs.config import load_config
from quatkg.runs.workdir import Workdir


def train(
    config: ConfigDict | str | os.PathLike[str],
    data: Any = None,
    *,
    graph: Any = None,
    workdir: str | os.PathLike[str] | None = None,
) -> Any:
    """Trains a completion model, or factorizes series, as the config says.

    Args:
        config: From `load_config`, or a name for it to load.
        data: In place of the config's. For completion, a graph or anything that `load_facts`
            reads. For factorization, a long table as a path or DataFrame, or a list of arrays.
        graph: For factorization, in place of `data.graph`: triples, as a path, DataFrame or list.
        workdir: Where to save the run, and to resume it from. Without one, nothing is written.

    Returns:
        A `Completer` or a `Factorization`.
    """
    config = load_config(os.fspath(config)) if isinstance(config, str | os.PathLike) else config
    if not isinstance(config, ConfigDict):
        raise QuatkgError("config must be a config's name, or what quatkg.load_config returns.")
    folder = None if workdir is None else Workdir(workdir)
    if "smoother" in config:
        from quatkg.runs import factorization

        return factorization.train(config, data, graph, folder)
    if graph is not None:
        raise QuatkgError("Only factorization takes a graph. Use a config such as `table`.")
    from quatkg.runs import completion

    return completion.train(config, data, folder)


def load(workdir: str | os.PathLike[str]) -> Any:
    """Opens a saved run as a `Completer` or a `Factorization`, even while it is being written."""
    folder = Workdir(workdir)
    if folder.record()["task"] == "factorization":
        from quatkg.runs import fit_files

        return folder.read_latest(fit_files.load)
    from quatkg.runs import completion

    return folder.read_latest(completion.load)


def update(workdir: str | os.PathLike[str], rows: Any, graph: Any = None) -> Any:
    """Adds rows to a saved factorization, all or nothing, and returns them filled.

    Rows that were added before are not added again. `graph` holds new links, if there are any.
    """
    from quatkg.runs import updating

    return updating.update(Workdir(workdir).of_task("factorization", "update"), rows, graph)


def refit(workdir: str | os.PathLike[str], output: str | os.PathLike[str] | None = None) -> Any:
    """Fits all the rows of a saved factorization afresh. `output` is a new workdir for it."""
    from quatkg.runs import factorization, fit_files

    run = Workdir(workdir).of_task("factorization", "refit").read_latest(fit_files.load)
    return factorization.refit(run, None if output is None else Workdir(output))
