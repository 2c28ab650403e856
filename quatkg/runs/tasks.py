"""Hands a config or a workdir to its task. Neither task imports the other's libraries."""

import importlib
import os
import pathlib
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from ml_collections import ConfigDict

from quatkg.data.sources import local
from quatkg.errors import QuatkgError
from quatkg.runs.config import load_config
from quatkg.runs.workdir import Workdir
from quatkg.system import files

if TYPE_CHECKING:
    import optax

    from quatkg.completion.training import Objective
    from quatkg.runs.facts.run import Completer
    from quatkg.runs.reports.page import Page
    from quatkg.runs.series.run import Factorization

Path: TypeAlias = str | os.PathLike[str]
Run: TypeAlias = "Completer | Factorization"

# Each task's package has the modules `train` and `report`.
_PACKAGES = {"completion": "facts", "factorization": "series"}


def module(task: str, name: str = "train") -> ModuleType:
    """One of a task's modules."""
    if not isinstance(task, str) or task not in _PACKAGES:
        raise QuatkgError(f"task must be completion or factorization, not {task!r}.")
    return importlib.import_module(f"quatkg.runs.{_PACKAGES[task]}.{name}")


def as_config(config: ConfigDict | Path) -> ConfigDict:
    """The config itself, or the one that a name or a path stands for."""
    config = load_config(os.fspath(config)) if isinstance(config, str | os.PathLike) else config
    if not isinstance(config, ConfigDict):
        raise QuatkgError("config must be a config's name, or what quatkg.load_config returns.")
    return config


def train(
    config: ConfigDict | Path,
    data: Any = None,
    *,
    graph: Any = None,
    optimizer: "optax.GradientTransformation | None" = None,
    objective: "Objective | None" = None,
    workdir: Path | None = None,
    tensorboard: bool = False,
) -> Run:
    """Trains a completion model, or factorizes series, as the config's `task` says.

    Args:
        config: From `load_config`, or a name for it to load.
        data: In place of the config's. For completion, a graph or anything that `load_facts`
            reads. For factorization, a long table as a path or DataFrame, or a list of arrays.
        graph: For factorization, in place of `data.graph`: triples, as a path, DataFrame or list.
        optimizer: For completion, in place of Adagrad at `train.learning_rate`.
        objective: For completion, the loss to minimise, as `objective(model, params, batch, key)`.
        workdir: Where to save the run, and to resume it from. Without one, nothing is written.
        tensorboard: Whether to log the history in the workdir's `tensorboard` folder as well.
    """
    config = as_config(config)
    if tensorboard and workdir is None:
        raise QuatkgError("TensorBoard logs are kept in the workdir. Give one.")
    task = module(config.get("task"))
    folder = None if workdir is None else Workdir(workdir, tensorboard)
    if config.task == "factorization":
        if optimizer or objective:
            raise QuatkgError("Only completion takes an optimiser or an objective.")
        return task.train(config, data, folder, graph)
    if graph is not None:
        raise QuatkgError("Only factorization takes a graph. Use a config such as `table`.")
    return task.train(config, data, folder, optimizer, objective)


def load(workdir: Path) -> Run:
    """Opens a saved run, even while it is being written."""
    folder = Workdir(workdir)
    return folder.read_latest(module(folder.record()["task"]).load)


def update(workdir: Path, rows: Any, graph: Any = None) -> Any:
    """Adds rows to a saved factorization, all or nothing, and returns them filled.

    Rows that were added before are not added again. `graph` holds new links, if there are any.
    """
    folder = Workdir(workdir).of_task("factorization", "update")
    return module("factorization", "updating").update(folder, rows, graph)


def refit(workdir: Path, output: Path | None = None) -> "Factorization":
    """Fits all the rows of a saved factorization afresh. `output` is a new workdir for it."""
    sources = Workdir(workdir).of_task("factorization", "refit").sources()
    folder = None if output is None else Workdir(output)
    return module("factorization").refit(load(workdir), sources, folder)


def export(run: "Run | Path", output: Path) -> None:
    """Writes a run's labelled embeddings or factors to a folder, as Parquet and NumPy files.

    Of what the folder holds, only an earlier export is replaced. `run` may be a workdir.
    """
    from quatkg.runs import exporting

    folder, opened = _opened(run)
    path = _output(folder, opened, output)
    for earlier in exporting.listed(path):
        _output(folder, opened, path / earlier)
    exporting.export(opened.embeddings() if opened.task == "completion" else opened.factors(), path)


def report(run: "Run | Path", output: Path | None = None) -> "Page":
    """A run as one HTML page, which a notebook shows in place.

    `output` is a file to write. If `run` is a workdir, the default is its `report.html`.
    """
    from quatkg.runs.reports import figures
    from quatkg.runs.reports.page import Page

    folder, opened = _opened(run)
    output = folder.path / "report.html" if folder and not output else output
    path = _output(folder, opened, output) if output else None
    page = Page(folder.path.resolve().name if folder else "quatkg report")
    with figures.styled():
        module(opened.task, "report").write(page, opened)
    if folder:
        page.fields(folder.record()["config"], "The config")
    if path:
        files.write_text(path, str(page))
    return page


def _opened(run: "Run | Path") -> tuple[Workdir | None, Run]:
    if isinstance(run, str | os.PathLike):
        return Workdir(run), load(run)
    if isinstance(run, ConfigDict) or getattr(run, "task", None) not in _PACKAGES:
        raise QuatkgError("run must be a workdir, or what quatkg.train returns.")
    return None, run


def _output(folder: Workdir | None, run: Run, name: Path) -> pathlib.Path:
    path = folder.output(name) if folder else pathlib.Path(name).expanduser()
    local.require_other(path, run.graph.files if run.task == "completion" else run.files)
    return path
