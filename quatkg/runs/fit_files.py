"""Saves a factorization in a workdir, all or nothing, and opens it again."""

import shutil
from typing import Any

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from quatkg import files
from quatkg.data.links import ItemLinks
from quatkg.data.panels import Panel
from quatkg.data.writing import write_table
from quatkg.factorization.fitting import Factors
from quatkg.factorization.smoother import Dynamics
from quatkg.runs.factorized import Factorization
from quatkg.runs.imputing import Learnt
from quatkg.runs.workdir import Workdir

_ROWS = ("lengths", "times", "order", "place")
_LEARNT = ("ranking", "trust", "typical", "signed")


def save(folder: Workdir, run: Factorization) -> None:
    """Writes the checkpoint under a passing name, renames it, and deletes any other."""
    panel, learnt, links = run.panel, run.learnt, run.links
    arrays = {name: getattr(panel, name) for name in _ROWS}
    arrays |= {name: getattr(learnt, name) for name in _LEARNT}
    arrays |= {"blank": run.blank, "links": links and links.triples}
    arrays |= learnt.factors._asdict() if learnt.factors else {}
    arrays |= learnt.dynamics._asdict() if learnt.dynamics else {}
    record = {"items": panel.items, "features": [str(name) for name in panel.features]}
    if links:
        record |= {"entities": links.entities, "relations": links.relations}

    partial = folder.checkpoints / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with files.replacing(partial / "arrays.npz", make_folder=True) as file:
            np.savez(file, allow_pickle=False, **{k: a for k, a in arrays.items() if a is not None})
        write_table(panel.frame, partial / "table.parquet")
        if run.triples is not None:
            write_table(run.triples, partial / "graph.parquet")
        outcome = {"metrics": run.metrics, "history": run.history, "from_arrays": panel.from_arrays}
        folder.write_json("checkpoints/partial/fit.json", record | outcome)
        partial.rename(folder.checkpoints / str(run.config.train.iterations))
    finally:
        latest = str(folder.latest_step())
        for path in folder.checkpoints.glob("*"):
            if path.name != latest:
                shutil.rmtree(path, ignore_errors=True)


def load(folder: Workdir) -> Factorization:
    """Opens the saved fit."""
    checkpoint = f"checkpoints/{folder.saved_step()}"
    record = folder.read_json(f"{checkpoint}/fit.json")
    with folder.reading(f"{checkpoint}/arrays.npz") as path, np.load(path) as saved:
        arrays: dict[str, Any] = {name: saved[name][()] for name in saved}

    def table(name: str) -> pd.DataFrame:
        with folder.reading(f"{checkpoint}/{name}.parquet") as path:
            return pd.read_parquet(path)

    lengths, times, order, place = map(arrays.pop, _ROWS)
    panel = Panel(
        table("table"),
        record["features"],
        record["items"],
        lengths,
        times,
        order,
        place,
        record["from_arrays"],
    )
    triples = links = None
    if "links" in arrays:
        triples = table("graph")
        links = ItemLinks(record["entities"], record["relations"], arrays["links"])
    arrays = {"m": None, "r": None} | arrays
    factors = Factors(*map(arrays.pop, Factors._fields)) if "u" in arrays else None
    dynamics = Dynamics(*map(arrays.pop, Dynamics._fields)) if "now" in arrays else None
    learnt = Learnt(factors, dynamics=dynamics, **{name: arrays[name] for name in _LEARNT})
    outcome = record["metrics"], record["history"]
    config = ConfigDict(folder.record()["config"])
    return Factorization(config, panel, arrays["blank"], triples, links, learnt, *outcome)
