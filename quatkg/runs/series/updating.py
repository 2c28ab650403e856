"""Adds rows to a saved factorization, once."""

import hashlib
import logging
import time
from typing import Any

import numpy as np

from quatkg.data.reading.tables import Source
from quatkg.data.series.reader import PanelSource
from quatkg.data.sources import local
from quatkg.errors import QuatkgError
from quatkg.runs.series import storage
from quatkg.runs.workdir import Workdir
from quatkg.system import hosts

_log = logging.getLogger(__name__)


def update(folder: Workdir, rows: PanelSource, graph: Source | None) -> Any:
    """The rows, filled. An update is known again by its values, in whatever order or format."""
    if hosts.several():
        raise QuatkgError("An update runs on one host. Run it without jax.distributed.")
    with folder.locked():
        stream = storage.load_stream(folder)
        panel, more = stream.read(rows), stream.read_links(graph)
        links = "" if more is None else more.to_csv(index=False)
        digest = hashlib.sha256(repr([panel.items, links]).encode())
        times = panel.times if panel.times.dtype.kind == "M" else panel.times.astype(float)
        if panel.schema.from_arrays:  # Their times follow from what has been added so far.
            times = times[:0]
        for array in (panel.lengths, times, np.nan_to_num(panel.values(), nan=np.inf)):
            digest.update(array.tobytes())
        key = digest.hexdigest()[:24]

        done = [path for path in folder.updates() if path.name.endswith(key)]
        if done:
            _log.info("These rows were added before. Nothing has changed.")
            return panel.filled(storage.read_rows(done[0])[0].column).as_given()
        known, began = len(stream.items), time.perf_counter()
        filled = panel.filled(stream.add(panel, more))
        loss = float(stream.fitted.factors.loss)
        line = {"rows": len(panel.order), "loss": loss, "seconds": time.perf_counter() - began}
        folder.add_sources(local.files_of(rows, graph))
        storage.save_update(folder, key, stream, filled, panel.blank(), more is not None, line)
    counts = len(panel.order), len(panel.items), len(stream.items) - known
    _log.info("Added: rows %d, items %d, of which new %d.", *counts)
    if more is not None:
        matched = more["tail"].isin(stream.items).sum()
        _log.info("Of %d triples given, %d end in an item.", len(more), matched)
    return filled.as_given()
