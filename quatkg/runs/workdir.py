"""A run's folder: what it holds, who may write to it, and which run it belongs to."""

import contextlib
import functools
import json
import os
import pathlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import filelock
import jax
import numpy as np
from ml_collections import ConfigDict

from quatkg.data.sources import local
from quatkg.errors import QuatkgError
from quatkg.runs import board
from quatkg.runs.checks import flatten
from quatkg.runs.migrations import FORMAT, upgraded
from quatkg.system import files, hosts

_T = TypeVar("_T")

_OWN = ["run.json", "labels.json", "facts.npz", "reranker.npz", "metrics.json", "history.jsonl"]
_OWN += ["sources.json", "checkpoints", "updates"]
# These do not change what is trained. The data is compared by its content, wherever it lies.
_MAY_CHANGE = ("train.checkpoint_seconds", "data.path", "data.graph")
_MAY_GROW = ("train.epochs", "train.iterations")


@contextlib.contextmanager
def running(
    folder: "Workdir | None",
    config: ConfigDict,
    fingerprint: Callable[[], str],
    sources: Iterable[pathlib.Path],
    defaults: Mapping[str, Any] | None = None,
    **more: Any,
) -> Iterator[dict[str, Any]]:
    """Holds a workdir, if any, for a run that all hosts agree on. Gives the run's own `more`.

    `defaults` stand in for config fields that a model has gained since its run began.
    """
    fingerprint = functools.cache(fingerprint)
    if hosts.several():
        fields = {name: value for name, value in flatten(config).items() if name not in _MAY_CHANGE}
        hosts.require_same(fields, "have different configs. Give each the same flags.")
        hosts.require_same(fingerprint(), "read different data. Give each the same files.")
        hosts.require_same(jax.local_device_count(), "need the same number of devices.")
    with folder.locked() if folder else contextlib.nullcontext():
        if folder:
            record = {"format": FORMAT, "task": config.task, "config": config.to_dict()}
            more = folder.claim(record | more | {"fingerprint": fingerprint()}, defaults or {})
            problem = f"see different checkpoints in {folder.path}. To resume, share that folder."
            hosts.require_same(folder.latest_step(), problem)
            folder.add_sources(sources)
        yield more


class Workdir:
    """The files that docs/workdirs.md describes. `tensorboard` adds logs of the history."""

    def __init__(self, path: str | os.PathLike[str], tensorboard: bool = False) -> None:
        if tensorboard:
            board.require_writer()
        self._tensorboard = tensorboard
        self.path = pathlib.Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"

    def output(self, name: str | os.PathLike[str], *inputs: object) -> pathlib.Path:
        """The path of an output, unless it is one of the run's files or sources, or of `inputs`."""
        path = pathlib.Path(name).expanduser()
        if any(path.resolve().is_relative_to((self.path / own).resolve()) for own in _OWN):
            raise QuatkgError(f"The output {name} would overwrite the run. Choose another.")
        local.require_other(path, [*self.sources(), *local.files_of(*inputs)])
        return path

    def sources(self) -> list[pathlib.Path]:
        """Where the files that the run was made from may be, even if moved along with it."""
        data = self.record()["config"]["data"]
        named = local.files_of(data["path"], data.get("graph"))
        return named + [self.path / name for name in self._source_names()]

    @hosts.once
    def add_sources(self, paths: Iterable[pathlib.Path]) -> None:
        """Records files that the run is made from, so that no output replaces one."""
        if self.read_json("run.json")["format"] < FORMAT:  # What is written next is of this format.
            self.write_json("run.json", self.record())
        here, known = self.path.resolve(), self._source_names()
        found = (path.resolve() for path in paths)
        names = [name for path in found for name in (str(path), os.path.relpath(path, here))]
        if not set(names) <= set(known):
            self.write_json("sources.json", list(dict.fromkeys(known + names)))

    def _source_names(self) -> list[str]:
        return self.read_json("sources.json") if (self.path / "sources.json").exists() else []

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder if need be, and keeps other writers out of it."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        self._acquire(lock)
        try:
            yield
        finally:
            lock.release()

    @hosts.once
    def _acquire(self, lock: filelock.BaseFileLock) -> None:
        clashes = [name for name in _OWN if (self.path / name).exists()]
        if clashes and "run.json" not in clashes:
            raise QuatkgError(
                f"{self.path} is not a quatkg run, and a run would overwrite its {clashes[0]}."
                " Choose another workdir."
            )
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise QuatkgError(
                f"Another process is writing to {self.path}. Wait, or choose another workdir."
            ) from None
        except (OSError, NotImplementedError) as error:
            why = getattr(error, "strerror", "its file system has no locks")
            raise QuatkgError(f"Cannot use {self.path} as a workdir: {why}.") from error

    def latest_step(self) -> int | None:
        """The newest finished checkpoint. One gets a number for a name only when it is whole."""
        steps = (int(path.name) for path in self.checkpoints.glob("*") if path.name.isdigit())
        return max(steps, default=None)

    @contextlib.contextmanager
    def new_checkpoint(self, step: int) -> Iterator[pathlib.Path]:
        """A folder to fill, which then takes the place of the earlier checkpoint."""
        with files.whole_folder(self.checkpoints / str(step)) as path:
            yield path
        for path in self.checkpoints.iterdir():
            if path.name != str(step):
                shutil.rmtree(path, ignore_errors=True)

    def updates(self) -> list[pathlib.Path]:
        """A factorization's updates, oldest first."""
        return sorted((self.path / "updates").glob("[0-9]*"))

    def read_latest(self, read: Callable[["Workdir"], _T]) -> _T:
        """What `read` gives, tried again if a writer has meanwhile replaced what it was reading."""
        while True:
            seen = self.latest_step(), self.updates()
            try:
                return read(self)
            except QuatkgError:
                if seen == (self.latest_step(), self.updates()):
                    raise

    @hosts.once
    def claim(self, new: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
        """Starts a run here, or checks that the one here is this one. Returns its record.

        A run that never reached a checkpoint has nothing to lose, and is replaced.
        """
        old = self.record() if (self.path / "run.json").exists() else None
        if old and (self.latest_step() is not None or (self.path / "history.jsonl").exists()):
            self._require_same(old, new, {**defaults, **flatten(old["config"])})
            new = old | {"config": new["config"]}
        if new != old:
            self.write_json("run.json", new)
        return new

    def record(self) -> dict[str, Any]:
        """The contents of run.json, if this release can read the run."""
        if not (self.path / "run.json").exists():
            raise QuatkgError(f"{self.path} holds no run. Check the workdir, or train there first.")
        record = self.read_json("run.json")
        if not isinstance(record, dict) or not isinstance(record.get("format"), int):
            raise QuatkgError(f"{self.path / 'run.json'} is not quatkg's. Choose another workdir.")
        if record["format"] > FORMAT:
            raise QuatkgError(
                f"{self.path} has format {record['format']}, and this release reads up to"
                f" {FORMAT}. Upgrade quatkg."
            )
        return upgraded(record)

    def of_task(self, task: str, command: str) -> "Workdir":
        """This workdir, if its run is of the task that a command needs."""
        if (found := self.record()["task"]) != task:
            raise QuatkgError(f"{command} needs a {task} run, and {self.path} holds a {found} run.")
        return self

    def saved_step(self) -> int:
        """The checkpoint to open."""
        if (step := self.latest_step()) is None:
            raise QuatkgError(f"{self.path} has no checkpoint yet. Run its training command again.")
        return step

    def read_json(self, name: str) -> Any:
        """The value in one of the run's JSON files."""
        return files.read_json(self.path / name)

    @hosts.once
    def write_json(self, name: str, value: Any) -> None:
        """Replaces one of the run's JSON files."""
        files.write_json(self.path / name, value)

    @hosts.once
    def write_history(self, history: list[dict[str, Any]]) -> None:
        """Replaces history.jsonl."""
        lines = "".join(json.dumps(line) + "\n" for line in history)
        files.write_text(self.path / "history.jsonl", lines)
        if self._tensorboard:
            board.write(self.path / "tensorboard", history)

    def _require_same(self, old: dict[str, Any], new: dict[str, Any], was: dict[str, Any]) -> None:
        now = flatten(new["config"])
        if old["task"] != new["task"]:
            raise QuatkgError(f"{self.path} holds a {old['task']} run. Choose another workdir.")
        changes = [
            f"{field}={was.get(field)!r}, not {value!r}"
            for field, value in now.items()
            if was.get(field) != value and field not in _MAY_CHANGE + _MAY_GROW
        ]
        shrunk = [field for field in _MAY_GROW if field in now and now[field] < was[field]]
        changes += [f"{field}={was[field]}, which may only grow" for field in shrunk]
        if self.updates() and now["train.iterations"] > was["train.iterations"]:
            changes.append("fixed train.iterations, since it has been updated. Use refit")
        if not changes and old["fingerprint"] != new["fingerprint"]:
            sources = " or ".join(field for field in ("data.path", "data.graph") if field in now)
            changes.append(f"other data than is now given ({sources})")
        mine, theirs = (record.get("recipe") or [0, 0] for record in (old, new))
        if not changes and not np.allclose(mine, theirs, rtol=1e-3, atol=0):
            changes.append("another optimiser or objective than is now given")
        if changes:
            raise QuatkgError(
                f"{self.path} holds a run with {'; '.join(changes)}.\n"
                "Choose another workdir for a new run."
            )
