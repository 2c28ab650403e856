"""Joins panels that follow one another in time, and cuts a stretch of time out of one."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from quatkg.data.reading.cells import as_text, is_number, key_levels
from quatkg.data.reading.labels import Vocabulary
from quatkg.data.series.panels import Panel
from quatkg.data.series.reader import ROW_NUMBERS


def stack_panels(panels: Sequence[Panel], items: Vocabulary) -> tuple[Panel, np.ndarray]:
    """One panel with all their rows and columns, and where its distinct rows lie among theirs."""
    first, *later = (panel.frame.reset_index(key_levels(panel.frame)) for panel in panels)
    names = {str(name).strip().lower(): name for name in first}
    frames = [first]
    for frame in later:
        spare = [name for name in ROW_NUMBERS if name in frame and name not in first]
        frame = frame.drop(columns=spare)
        frames.append(frame.rename(columns=lambda n: names.setdefault(n.strip().lower(), n)))
    for name in names.values():
        having = [frame for frame in frames if name in frame]
        kinds = {frame[name].dtype for frame in having}
        if (
            len(kinds) > 1
            and name not in panels[0].features
            and not all(_fits_a_float(frame[name]) for frame in having)
        ):
            # A column that came as dates once and as text later, say, can only be text.
            for frame in having:
                frame[name] = as_text(frame[name])
        elif len(having) < len(frames):  # Its blanks must not turn whole numbers into floats.
            for frame in (frame for frame in having if frame[name].dtype.kind in "iub"):
                frame[name] = frame[name].convert_dtypes()
    frame = pd.concat(frames, ignore_index=True)
    if levels := [panels[0].frame.index.names[n] for n in key_levels(panels[0].frame)]:
        frame = frame.set_index(levels)

    ids = [np.repeat(items.ids(p.items), p.lengths) for p in panels]
    rows = np.argsort(np.concatenate(ids), kind="stable")
    starts = np.cumsum([(0, 0), *((len(p.place), len(p.order)) for p in panels)], axis=0)
    order = np.concatenate([p.order + starts[i, 0] for i, p in enumerate(panels)])
    place = np.concatenate([p.place + starts[i, 1] for i, p in enumerate(panels)])
    return dataclasses.replace(
        panels[0],
        frame=frame,
        items=items,
        lengths=np.bincount(np.concatenate(ids)),
        times=np.concatenate([panel.times for panel in panels])[rows],
        order=order[rows],
        place=np.argsort(rows)[place],
    ), rows


def _fits_a_float(column: pd.Series) -> bool:
    return is_number(column) and (column.dtype.kind == "f" or not (column.abs() > 2**53).any())


def select_rows(panel: Panel, rows: np.ndarray) -> Panel:
    """The panel of some distinct rows, given in ascending order, and of the items that have any."""
    ids, lengths = np.unique(panel.item_of(rows), return_counts=True)
    return dataclasses.replace(
        panel,
        frame=panel.frame.take(panel.order[rows]),
        items=[panel.items[k] for k in ids],
        lengths=lengths,
        times=panel.times[rows],
        order=np.arange(len(rows)),
        place=np.arange(len(rows)),
    )
