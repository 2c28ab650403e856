"""Reports on, or exports, a run that is in memory or in a workdir."""

import os
import pathlib
from typing import TYPE_CHECKING, Any

from quatkg import files
from quatkg.data.sources import local
from quatkg.errors import QuatkgError
from quatkg.runs import exporting, tasks
from quatkg.runs.workdir import Workdir

if TYPE_CHECKING:
    from quatkg.runs.reports.page import Page


def export(run: Any, output: str | os.PathLike[str]) -> None:
    """Writes a run's labelled embeddings or factors to a folder, as Parquet and NumPy files.

    Args:
        run: A workdir, a `Completer` or a `Factorization`.
        output: The folder. Of what it holds, only an earlier export is replaced.
    """
    folder, run = _workdir(run), _opened(run)
    path = _output(folder, run, output)
    for earlier in exporting.listed(path):
        _output(folder, run, path / earlier)
    exporting.export(run.embeddings() if _completes(run) else run.factors(), path)


def report(run: Any, output: str | os.PathLike[str] | None = None) -> "Page":
    """A run as one HTML page, which a notebook shows in place.

    Args:
        run: A workdir, a `Completer` or a `Factorization`.
        output: A file to write. For a workdir, the default is its `report.html`.
    """
    from quatkg.runs.reports import figures
    from quatkg.runs.reports.page import Page

    folder = _workdir(run)
    output = folder.path / "report.html" if folder and not output else output
    run = _opened(run)
    path = _output(folder, run, output) if output else None
    page = Page(folder.path.resolve().name if folder else "quatkg report")
    with figures.styled():
        if _completes(run):
            from quatkg.runs.reports import completion

            completion.write(page, run)
        else:
            from quatkg.runs.reports import factorization

            factorization.write(page, run)
    if folder:
        page.fields(folder.record()["config"], "The config")
    if path:
        files.write_text(path, str(page))
    return page


def _workdir(run: Any) -> Workdir | None:
    return Workdir(run) if isinstance(run, str | os.PathLike) else None


def _output(folder: Workdir | None, run: Any, name: str | os.PathLike[str]) -> pathlib.Path:
    path = folder.output(name) if folder else pathlib.Path(name).expanduser()
    local.require_other(path, run.graph.files if _completes(run) else run.files)
    return path


def _opened(run: Any) -> Any:
    if isinstance(run, str | os.PathLike):
        return tasks.load(run)
    if not _completes(run) and not hasattr(run, "factors"):
        raise QuatkgError("run must be a workdir, or what quatkg.train returns.")
    return run


def _completes(run: Any) -> bool:
    # Not `isinstance`, which would import the other task's libraries.
    return hasattr(run, "embeddings")
