"""Hands a config or a workdir to its task. Neither task imports the other's libraries."""

import os
from typing import Any

from ml_collections import ConfigDict

from quatkg.errors import QuatkgError
from quatkg.runs.config import check_config, load_config
from quatkg.runs.workdir import Workdir


def as_config(config: ConfigDict | str | os.PathLike[str]) -> ConfigDict:
    """The config itself, or the one that a name or a path stands for."""
    config = load_config(os.fspath(config)) if isinstance(config, str | os.PathLike) else config
    if not isinstance(config, ConfigDict):
        raise QuatkgError("config must be a config's name, or what quatkg.load_config returns.")
    return config


def factorizes(config: ConfigDict) -> bool:
    """Whether a config is for series, and not for facts."""
    return "smoother" in config


def check(config: ConfigDict) -> None:
    """Raises `QuatkgError` for the first field whose value cannot be used."""
    if factorizes(config):
        from quatkg.runs.table_config import check_table_config

        return check_table_config(config)
    return check_config(config)


def train(
    config: ConfigDict | str | os.PathLike[str],
    data: Any = None,
    *,
    graph: Any = None,
    workdir: str | os.PathLike[str] | None = None,
    tensorboard: bool = False,
) -> Any:
    """Trains a completion model, or factorizes series, as the config says.

    Args:
        config: From `load_config`, or a name for it to load.
        data: In place of the config's. For completion, a graph or anything that `load_facts`
            reads. For factorization, a long table as a path or DataFrame, or a list of arrays.
        graph: For factorization, in place of `data.graph`: triples, as a path, DataFrame or list.
        workdir: Where to save the run, and to resume it from. Without one, nothing is written.
        tensorboard: Whether to log the history in the workdir's `tensorboard` folder as well.

    Returns:
        A `Completer` or a `Factorization`.
    """
    config = as_config(config)
    if tensorboard and workdir is None:
        raise QuatkgError("TensorBoard logs are kept in the workdir. Give one.")
    folder = None if workdir is None else Workdir(workdir, tensorboard)
    if factorizes(config):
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

    folder = Workdir(workdir).of_task("factorization", "refit")
    run = folder.read_latest(fit_files.load)
    return factorization.refit(run, folder.sources(), None if output is None else Workdir(output))
