"""From queries in the user's labels to ids."""

import collections
import functools
from collections.abc import Callable

import numpy as np
import pandas as pd

from quatkg.data.facts.graph import Graph
from quatkg.data.facts.queries import NO_HORIZON, Queries
from quatkg.data.reading.cells import Table
from quatkg.data.reading.dates import TimeError
from quatkg.data.reading.labels import nearest
from quatkg.errors import QuatkgError

_MOST_EXPLAINED = 20


class _Faults:
    """Gathers what is wrong with a table, so that one message can name every bad row."""

    def __init__(self, table: Table, graph: Graph) -> None:
        self._table, self._graph = table, graph
        self._found: list[tuple[np.ndarray, Callable[[], str]]] = []

    def add(self, rows: pd.Series, message: str) -> None:
        if rows.any():
            self._found.append((np.flatnonzero(rows), lambda: message))

    def add_each(self, cells: pd.Series, wrong: np.ndarray, explain: Callable[[str], str]) -> None:
        rows = collections.defaultdict(list)
        for row, text in zip(np.flatnonzero(wrong), cells[wrong], strict=True):
            rows[text].append(row)
        self._found += [(np.array(at), functools.partial(explain, t)) for t, at in rows.items()]

    def ids(self, cells: pd.Series, role: object) -> np.ndarray:
        kind = "relation" if role == "relation" else "entity"
        labels = self._graph.relations if role == "relation" else self._graph.entities

        def explain(label: str) -> str:
            close = ", ".join(map(repr, nearest(label, labels)))
            return f"unknown {kind} {label!r}. The nearest are {close}."

        ids = labels.ids(cells)
        self.add_each(cells, (ids < 0) & (cells != "").to_numpy(bool), explain)
        return ids

    def require_none(self) -> None:
        found, table = sorted(self._found, key=lambda fault: fault[0][0]), self._table
        lines = [f"{self._place(rows)}: {explain()}" for rows, explain in found[:_MOST_EXPLAINED]]
        if rest := [rows for rows, _ in found[_MOST_EXPLAINED:]]:
            lines.append(f"{self._place(np.unique(np.concatenate(rest)))}: more such faults.")
        if lines:
            raise QuatkgError("\n".join(table.name + line for line in lines))

    def _place(self, rows: np.ndarray) -> str:
        if not self._table.numbered:
            return ""
        numbers = self._table.cells.index[rows].to_numpy()
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
        spans = (
            f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs
        )
        return f", row{'s' * (len(rows) > 1)} {', '.join(spans)}"


def encode_queries(table: Table, graph: Graph) -> Queries:
    """Looks up rows of head, relation, tail and time, each with the head or the tail empty."""
    cells, faults = table.cells, _Faults(table, graph)
    asks_head = cells["head"] == ""
    unclear = asks_head == (cells["tail"] == "")
    faults.add(unclear, "give either the head or the tail, and leave the other empty.")
    for role in ("relation", "time"):
        faults.add(cells[role] == "", f"the {role} is missing. A query needs one.")
    entity = faults.ids(cells["head"].mask(asks_head, cells["tail"]), "entity")
    relation = faults.ids(cells["relation"], "relation")
    time_ids, texts = pd.factorize(cells["time"])
    usable = [text for text in texts if text]
    while usable:  # Times that cannot be read hide those that are out of range.
        try:
            times, blend = graph.timeline.locate(usable)
            break
        except TimeError as error:
            wrong = cells["time"].isin(list(error.problems)).to_numpy()
            faults.add_each(cells["time"], wrong, error.problems.__getitem__)
            usable = [text for text in usable if text not in error.problems]
    faults.require_none()
    reciprocal = len(graph.relations) * asks_head.to_numpy(int)
    return Queries(
        entity,
        relation + reciprocal,
        times[time_ids],
        blend[time_ids],
        np.full(len(entity), NO_HORIZON),
    )


def encode_triple(table: Table, graph: Graph) -> list[int]:
    """The ids of the first row's head, relation and tail."""
    faults = _Faults(table, graph)
    ids = [int(faults.ids(cells, role)[0]) for role, cells in table.cells.items()]
    faults.require_none()
    return ids
