"""A factorization's files: the fit, and a folder for each update. docs/workdirs.md lists them."""

import contextlib
import dataclasses
import pathlib
import shutil
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from quatkg import files
from quatkg.data.reading.writing import write_table
from quatkg.data.series.links import ItemLinks
from quatkg.data.series.panels import Panel, Schema
from quatkg.data.series.stacking import stack_panels
from quatkg.errors import QuatkgError
from quatkg.factorization.fitting import Factors
from quatkg.factorization.scaling import Scale
from quatkg.factorization.smoother import Moments
from quatkg.factorization.solver import Sums
from quatkg.factorization.streaming import Learnt
from quatkg.runs import hosts
from quatkg.runs.factorized import Factorization
from quatkg.runs.stream import Stream, require_streaming
from quatkg.runs.workdir import Workdir

_ROWS = ("lengths", "times", "order", "place")
_FACTORS = ("q", "s", "v", "h", "m", "r", "noise")
_OUTCOME = ("metrics", "history", "held_out")
_STATE_FILES = ("state.npz", "state.json")


@hosts.once
def save(folder: Workdir, run: Factorization) -> None:
    """Saves a fit, all or nothing, in place of any earlier one."""
    step = str(run.config.train.iterations)
    with _whole(folder.checkpoints / step) as path:
        _write_rows(path, run.panel, run.blank, run.learnt)
        files.write_json(path / "fit.json", {name: getattr(run, name) for name in _OUTCOME})
        if run.triples is not None:
            write_table(run.triples, path / "graph.parquet")
        if run.learnt:
            _write_state(path, run.panel.items, run.panel.latest, run.links, run.learnt)
    for path in folder.checkpoints.iterdir():
        if path.name != step:
            shutil.rmtree(path, ignore_errors=True)


def save_update(
    folder: Workdir,
    key: str,
    stream: Stream,
    rows: Panel,
    blank: np.ndarray,
    new_graph: bool,
    line: dict[str, float],
) -> None:
    """Saves an update's rows, state and `line` of figures, all or nothing. The old state goes."""
    earlier = folder.updates()
    with _whole(folder.path / "updates" / f"{len(earlier) + 1:06}-{key}") as path:
        _write_rows(path, rows, blank, stream.learnt)
        _write_state(path, stream.items, stream.latest, stream.links, stream.learnt)
        files.write_json(path / "update.json", {"step": len(earlier) + 1, **line})
        if new_graph and (triples := stream.triples()) is not None:
            write_table(triples, path / "graph.parquet")
    for path in earlier[-2:]:
        for name in _STATE_FILES:
            (path / name).unlink(missing_ok=True)


def load(folder: Workdir) -> Factorization:
    """Opens the fit, with every row added since."""
    config, parts = ConfigDict(folder.record()["config"]), _parts(folder)
    panels, arrays = zip(*map(read_rows, parts), strict=True)
    items, links, learnt = panels[0].items, None, None
    if "u" in arrays[0]:
        items, _, links, learnt = _read_state(parts[-1])
    panel, blank = panels[0], arrays[0]["blank"]
    u = arrays[0].get("u")
    if len(parts) > 1:
        panel, rows = stack_panels(panels, items)
        pairs = zip(arrays, panels, strict=True)
        bits = [np.unpackbits(part["blank"], 1, len(one.order)) for part, one in pairs]
        blank = np.packbits(np.concatenate(bits, axis=1).take(rows, 1), axis=1)
        u = np.concatenate([part["u"] for part in arrays], axis=1).take(rows, 1)
    if learnt and u is not None:
        learnt = learnt._replace(factors=learnt.factors._replace(u=u))
    outcome = files.read_json(parts[0] / "fit.json")
    lines = (part / "update.json" for part in parts)
    outcome["updates"] = [files.read_json(line) for line in lines if line.exists()]
    return Factorization(config, panel, blank, _read_graph(parts), links, learnt, **outcome)


def load_stream(folder: Workdir) -> Stream:
    """Opens the latest state alone. No old row is read."""
    config, parts = ConfigDict(folder.record()["config"]), _parts(folder)
    require_streaming(config)
    schema = Schema(**files.read_json(parts[0] / "table.json")["schema"])
    items, latest, links, learnt = _read_state(parts[-1])
    return Stream(config, schema, items, latest, lambda: _read_graph(parts), links, learnt)


def read_rows(path: pathlib.Path) -> tuple[Panel, dict[str, Any]]:
    """The filled rows of a fit or an update, with their `blank` bits and their `u`."""
    record, arrays = files.read_json(path / "table.json"), _arrays(path / "rows.npz")
    frame, schema = _table(path / "table.parquet"), Schema(**record["schema"])
    rows = map(arrays.pop, _ROWS)
    return Panel(frame, schema, record["features"], record["items"], *rows), arrays


def _parts(folder: Workdir) -> list[pathlib.Path]:
    return [folder.checkpoints / str(folder.saved_step()), *folder.updates()]


@contextlib.contextmanager
def _whole(path: pathlib.Path) -> Iterator[pathlib.Path]:
    """A folder that gets its name once the block has filled it."""
    partial = path.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        yield partial
        partial.rename(path)
    except OSError as error:
        raise QuatkgError(f"Could not write {path}: {error.strerror}. Check its disk.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _write_rows(path: pathlib.Path, panel: Panel, blank: np.ndarray, learnt: Learnt | None) -> None:
    write_table(panel.frame, path / "table.parquet")
    labels = {"items": panel.items, "features": list(map(str, panel.features))}
    files.write_json(path / "table.json", {"schema": dataclasses.asdict(panel.schema), **labels})
    rows = {name: getattr(panel, name) for name in _ROWS}
    _write_arrays(path / "rows.npz", rows | {"blank": blank, "u": learnt and learnt.factors.u})


def _write_state(
    path: pathlib.Path,
    items: list[str],
    latest: np.ndarray,
    links: ItemLinks | None,
    learnt: Learnt,
) -> None:
    arrays = {name: getattr(learnt.factors, name) for name in _FACTORS}
    arrays |= learnt.factors.sums._asdict() | learnt.scale._asdict()
    arrays |= learnt.moments._asdict() if learnt.moments else {}
    arrays |= {"ranking": learnt.ranking, "last": learnt.last, "trust": learnt.trust}
    _write_arrays(path / "state.npz", arrays | {"latest": latest, "links": links and links.triples})
    labels = {"entities": links.entities, "relations": links.relations} if links else {}
    files.write_json(path / "state.json", {"items": items, **labels})


def _read_state(path: pathlib.Path) -> tuple[list[str], np.ndarray, ItemLinks | None, Learnt]:
    labels = files.read_json(path / "state.json")
    arrays: dict[str, Any] = dict.fromkeys("mr") | _arrays(path / "state.npz")

    def group(kind: Any) -> Any:
        return kind(*(arrays[name] for name in kind._fields))

    arrays |= {"u": np.zeros((len(arrays["h"]), 0), np.float32), "trust": float(arrays["trust"])}
    arrays |= {"sums": group(Sums), "scale": group(Scale)}
    arrays |= {"factors": group(Factors), "moments": group(Moments) if "pairs" in arrays else None}
    links = None
    if "links" in arrays:
        links = ItemLinks(labels["entities"], labels["relations"], arrays["links"])
    return labels["items"], arrays["latest"], links, group(Learnt)


def _read_graph(parts: list[pathlib.Path]) -> pd.DataFrame | None:
    paths = (part / "graph.parquet" for part in reversed(parts))
    return next((_table(path) for path in paths if path.exists()), None)


def _write_arrays(path: pathlib.Path, arrays: dict[str, Any]) -> None:
    with files.replacing(path) as file:
        np.savez(file, allow_pickle=False, **{k: a for k, a in arrays.items() if a is not None})


def _arrays(path: pathlib.Path) -> dict[str, Any]:
    with files.reading(path), np.load(path) as saved:
        return {name: saved[name][()] for name in saved}


def _table(path: pathlib.Path) -> pd.DataFrame:
    with files.reading(path):
        return pd.read_parquet(path)
