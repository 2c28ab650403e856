"""From queries in the user's labels to ids."""

import difflib

import numpy as np
import pandas as pd

from quatkg.data.facts.queries import Queries
from quatkg.data.facts.timeline import TimeError, Timeline
from quatkg.data.reading.tables import Table


def encode_queries(
    table: Table, entities: pd.Index, relations: pd.Index, timeline: Timeline
) -> Queries:
    """Looks up rows of head, relation, tail and time, each with the head or the tail empty."""
    cells = table.cells
    asks_head = cells["head"] == ""
    if (unclear := asks_head == (cells["tail"] == "")).any():
        raise table.error_at(
            unclear, "give either the head or the tail, and leave the other empty."
        )
    for role in ("relation", "time"):
        if (empty := cells[role] == "").any():
            raise table.error_at(empty, f"the {role} is missing. A query needs one.")
    entity = _ids(table, cells["head"].mask(asks_head, cells["tail"]), entities, "entity")
    relation = _ids(table, cells["relation"], relations, "relation")
    time_ids, texts = pd.factorize(cells["time"])
    try:
        times, blend = timeline.locate(texts.tolist())
    except TimeError as error:
        raise table.error_at(cells["time"] == error.text, str(error)) from None
    reciprocal = len(relations) * asks_head.to_numpy(int)
    return Queries(entity, relation + reciprocal, times[time_ids], blend[time_ids])


def encode_triple(table: Table, entities: pd.Index, relations: pd.Index) -> list[int]:
    """The ids of the first row's head, relation and tail."""
    kinds = {"head": "entity", "relation": "relation", "tail": "entity"}
    labels = {"entity": entities, "relation": relations}
    return [int(_ids(table, table.cells[role], labels[k], k)[0]) for role, k in kinds.items()]


def _ids(table: Table, column: pd.Series, labels: pd.Index, kind: str) -> np.ndarray:
    ids = labels.get_indexer(pd.Index(column, dtype=object))
    if (ids < 0).any():
        label = column.iloc[np.argmax(ids < 0)]
        folded = {known.casefold(): known for known in labels}
        within = sorted((known for known in folded if label.casefold() in known), key=len)
        # A high cutoff lets difflib skip most labels unseen, so the low one comes last.
        searches = (difflib.get_close_matches(label.casefold(), folded, 3, c) for c in (0.7, 0))
        close = next(filter(None, searches))
        nearest = [folded[known] for known in dict.fromkeys(close[:1] + within[:2] + close[1:])]
        message = f"unknown {kind} {label!r}. The nearest are {', '.join(map(repr, nearest[:3]))}."
        raise table.error_at(ids < 0, message)
    return ids
