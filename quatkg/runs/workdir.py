"""A run's folder: what it holds, who may write to it, and which run it belongs to."""

import contextlib
import json
import os
import pathlib
import zipfile
from collections.abc import Iterator
from typing import Any

import filelock
import numpy as np

from quatkg.data.facts import SPLITS, Graph
from quatkg.data.times import Timeline
from quatkg.errors import QuatkgError
from quatkg.runs import checkpoints, files
from quatkg.runs.config import flatten

FORMAT = 1

_OWN = ("run.json", "labels.json", "facts.npz", "checkpoints", "metrics.json", "history.jsonl")
# These do not change what is trained. The data is compared by its content, wherever it lies.
_MAY_CHANGE = ("train.epochs", "train.checkpoint_seconds", "data.path")


class Workdir:
    """The files that docs/runs.md describes."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = pathlib.Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"

    def owns(self, path: pathlib.Path) -> bool:
        """Whether a path is one of the run's own files."""
        return any(path.resolve().is_relative_to(self.path.resolve() / name) for name in _OWN)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder if need be, and keeps other writers out of it."""
        clashes = [name for name in _OWN if (self.path / name).exists()]
        if clashes and "run.json" not in clashes:
            raise QuatkgError(
                f"{self.path} is not a quatkg run, and a run would overwrite its {clashes[0]}."
                " Choose another workdir."
            )
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise QuatkgError(
                f"Another process is training in {self.path}. Wait, or choose another workdir."
            ) from None
        except OSError as error:
            raise QuatkgError(
                f"Cannot use {self.path} as a workdir: {error.strerror}. Choose another."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def claim(self, config: dict[str, Any], graph: Graph, precision: str) -> str:
        """Starts a run here, or checks that the one here is this one. Returns the run's precision.

        A run that never reached a checkpoint has nothing to lose, and is replaced.
        """
        record = {"format": FORMAT, "task": "completion", "config": config}
        record |= {"precision": precision, "fingerprint": graph.fingerprint()}
        old = self.record() if (self.path / "run.json").exists() else None
        saved = checkpoints.latest_step(self.checkpoints) is not None
        if old is not None and (saved or (self.path / "history.jsonl").exists()):
            self._require_same(old, record)
            return old["precision"]
        self.write_json("run.json", record)
        self.write_json("labels.json", graph.labels())
        with files.replacing(self.path / "facts.npz") as file:
            np.savez(file, allow_pickle=False, **graph.splits)
        return precision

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
        return record

    def graph(self) -> Graph:
        """The labels and facts that the run was trained on."""
        labels = self.read_json("labels.json")
        with self._reading("facts.npz") as path, np.load(path) as facts:
            splits = {split: facts[split] for split in SPLITS}
        return Graph(
            labels["entities"], labels["relations"], Timeline(**labels["timeline"]), splits
        )

    def read_json(self, name: str) -> Any:
        """The value in one of the run's JSON files."""
        with self._reading(name) as path:
            return json.loads(path.read_bytes())

    def write_json(self, name: str, value: Any) -> None:
        """Replaces one of the run's JSON files."""
        files.write_text(self.path / name, json.dumps(value, indent=2, ensure_ascii=False) + "\n")

    def write_history(self, history: list[dict[str, Any]]) -> None:
        """Replaces history.jsonl."""
        lines = "".join(json.dumps(line) + "\n" for line in history)
        files.write_text(self.path / "history.jsonl", lines)

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[pathlib.Path]:
        try:
            yield self.path / name
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise QuatkgError(
                f"Could not read {self.path / name}: {error}. Restore it from a copy, or train in a"
                " new workdir."
            ) from error

    def _require_same(self, old: dict[str, Any], new: dict[str, Any]) -> None:
        was, now = flatten(old["config"]), flatten(new["config"])
        changes = [
            f"{field}={was.get(field)!r}, not {value!r}"
            for field, value in now.items()
            if was.get(field) != value and field not in _MAY_CHANGE
        ]
        if now["train.epochs"] < was["train.epochs"]:
            changes.append(f"train.epochs={was['train.epochs']}, which may only grow")
        if not changes and old["fingerprint"] != new["fingerprint"]:
            changes.append("other facts than those now given (data.path)")
        if changes:
            raise QuatkgError(
                f"{self.path} holds a run with {'; '.join(changes)}.\n"
                "Choose another workdir for a new run."
            )
        if now != was:
            self.write_json("run.json", {**old, "config": new["config"]})
