"""A factorization's files: the fit, and a folder for each update. docs/workdirs.md lists them."""

import dataclasses
import pathlib
from typing import Any

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from quatkg.data.reading.labels import Vocabulary
from quatkg.data.reading.writing import write_table
from quatkg.data.series.links import ItemLinks
from quatkg.data.series.panels import Panel, Schema
from quatkg.data.series.stacking import stack_panels
from quatkg.factorization.filling import Fitted
from quatkg.runs import migrations
from quatkg.runs.series.run import Factorization
from quatkg.runs.series.stream import Stream, require_streaming
from quatkg.runs.workdir import Workdir
from quatkg.system import files, hosts, store

_ROWS = ("lengths", "times", "order", "place")
_OUTCOME = ("metrics", "history", "held_out")
_STATE_FILES = ("state.npz", "state.json")


@hosts.once
def save(folder: Workdir, run: Factorization) -> None:
    """Saves a fit, all or nothing, in place of any earlier one."""
    with folder.new_checkpoint(run.config.train.iterations) as path:
        _write_rows(path, run.panel, run.blank, run.fitted)
        files.write_json(path / "fit.json", {name: getattr(run, name) for name in _OUTCOME})
        if run.triples is not None:
            write_table(run.triples, path / "graph.parquet")
        if run.fitted:
            _write_state(path, run.panel.items, run.links, run.fitted)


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
    with files.whole_folder(folder.path / "updates" / f"{len(earlier) + 1:06}-{key}") as path:
        _write_rows(path, rows, blank, stream.fitted)
        _write_state(path, stream.items, stream.links, stream.fitted)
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
    items, links, fitted = Vocabulary(panels[0].items), None, None
    if "u" in arrays[0]:
        items, links, fitted = _read_state(parts[-1])
    panel, blank = panels[0], arrays[0]["blank"]
    u = arrays[0].get("u")
    if len(parts) > 1:
        panel, rows = stack_panels(panels, items)
        pairs = zip(arrays, panels, strict=True)
        bits = [np.unpackbits(part["blank"], 1, len(one.order)) for part, one in pairs]
        blank = np.packbits(np.concatenate(bits, axis=1).take(rows, 1), axis=1)
        u = np.concatenate([part["u"] for part in arrays], axis=1).take(rows, 1)
    if fitted and u is not None:
        fitted = fitted._replace(factors=fitted.factors._replace(u=u))
    outcome = files.read_json(parts[0] / "fit.json")
    lines = (part / "update.json" for part in parts)
    outcome["updates"] = [files.read_json(line) for line in lines if line.exists()]
    return Factorization(config, panel, blank, _read_graph(parts), links, fitted, **outcome)


def load_stream(folder: Workdir) -> Stream:
    """Opens the latest state alone. No old row is read."""
    config, parts = ConfigDict(folder.record()["config"]), _parts(folder)
    require_streaming(config)
    schema = Schema(**files.read_json(parts[0] / "table.json")["schema"])
    items, links, fitted = _read_state(parts[-1])
    return Stream(config, schema, items, lambda: _read_graph(parts), links, fitted)


def read_rows(path: pathlib.Path) -> tuple[Panel, dict[str, Any]]:
    """The filled rows of a fit or an update, with their `blank` bits and their `u`."""
    record, arrays = files.read_json(path / "table.json"), store.load(path / "rows.npz")
    frame, schema = _table(path / "table.parquet"), Schema(**record["schema"])
    rows = map(arrays.pop, _ROWS)
    return Panel(frame, schema, record["features"], record["items"], *rows), arrays


def _parts(folder: Workdir) -> list[pathlib.Path]:
    return [folder.checkpoints / str(folder.saved_step()), *folder.updates()]


def _write_rows(path: pathlib.Path, panel: Panel, blank: np.ndarray, fitted: Fitted | None) -> None:
    write_table(panel.frame, path / "table.parquet")
    labels = {"items": panel.items, "features": list(map(str, panel.features))}
    files.write_json(path / "table.json", {"schema": dataclasses.asdict(panel.schema), **labels})
    rows = {name: getattr(panel, name) for name in _ROWS}
    store.save(path / "rows.npz", rows | {"blank": blank, "u": fitted and fitted.factors.u})


def _write_state(
    path: pathlib.Path, items: list[str], links: ItemLinks | None, fitted: Fitted
) -> None:
    fitted = fitted._replace(factors=fitted.factors._replace(u=fitted.factors.u[:, :0]))
    store.save(path / "state.npz", fitted._asdict() | {"links": links and links.triples})
    labels = {"entities": links.entities, "relations": links.relations} if links else {}
    files.write_json(path / "state.json", {"items": items, **labels})


def _read_state(path: pathlib.Path) -> tuple[Vocabulary, ItemLinks | None, Fitted]:
    labels = {key: Vocabulary(names) for key, names in files.read_json(path / "state.json").items()}
    arrays, links = migrations.fit_state(store.load(path / "state.npz")), None
    if "links" in arrays:
        links = ItemLinks(labels["entities"], labels["relations"], arrays["links"])
    return labels["items"], links, store.nested(arrays, Fitted)


def _read_graph(parts: list[pathlib.Path]) -> pd.DataFrame | None:
    paths = (part / "graph.parquet" for part in reversed(parts))
    return next((_table(path) for path in paths if path.exists()), None)


def _table(path: pathlib.Path) -> pd.DataFrame:
    with files.reading(path):
        return pd.read_parquet(path)
