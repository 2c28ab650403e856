"""Finds the facts nearest in time to a candidate fact, at a cost that density does not raise.

Positions are looked up on the host, since the keys need 64 bits, and read on the device.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from quatkg.completion.examples import with_reciprocals
from quatkg.completion.model import Sizes
from quatkg.data.facts.queries import HEAD, NO_HORIZON, RELATION, TAIL, TIME, Facts
from quatkg.system.threads import thread_map

# Facts that agree on the columns before the time form a group, which is thus in order of time.
_ORDERS = {
    "pair": (HEAD, TAIL, TIME, RELATION),
    "triple": (HEAD, TAIL, RELATION, TIME),
    "entity": (HEAD, TIME, TAIL, RELATION),
    "role": (HEAD, RELATION, TIME, TAIL),
}
# The groups of a candidate (h, r, c, τ): an order, and whether it is seen as (c, r⁻¹, h, τ).
_GROUPS = (
    ("pair", False),
    ("entity", False),
    ("entity", True),
    ("triple", False),
    ("role", False),
    ("role", True),
)
PAIR, ENDS = 0, slice(1, 3)


class Columns(NamedTuple):
    """The facts in each order, one order after another. `when` is on the clock."""

    relation: Int[Array, "facts"]
    tail: Int[Array, "facts"]
    when: Float[Array, "facts"]


class Index(NamedTuple):
    """Distinct facts in both directions, sorted in each order.

    Attributes:
        sizes: Of the graph.
        clock: The time of each step, from `Timeline.clock`.
        keys: By order, an integer for each fact.
        columns: The facts, at the positions that `locate` gives.
    """

    sizes: Sizes
    clock: Float[np.ndarray, "times"]
    keys: dict[str, np.ndarray]
    columns: Columns

    def in_order(self, order: str) -> tuple[np.ndarray, ...]:
        """One order's part of `columns`."""
        part = list(_ORDERS).index(order)
        return tuple(np.split(np.asarray(column), len(_ORDERS))[part] for column in self.columns)


class Span(NamedTuple):
    """A group's facts before a candidate, `start:before`, and after it, `after:stop`.

    If the candidate is itself in the index, it lies between the two, so it is never read.
    """

    start: Int[Array, "*groups rows"]
    before: Int[Array, "*groups rows"]
    after: Int[Array, "*groups rows"]
    stop: Int[Array, "*groups rows"]


def build_index(facts: Facts, sizes: Sizes, clock: Float[np.ndarray, "times"]) -> Index:
    """Indexes the facts and their reciprocals."""
    both = _one_way_loops(with_reciprocals(facts, sizes), sizes)

    def sort(order: str) -> tuple[np.ndarray, ...]:
        keys = np.sort(_keys(both, sizes, order))
        keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
        _, relation, tail, time = _facts(keys, sizes, order).T
        return keys, relation, tail, clock[time]

    keys, *columns = zip(*thread_map(sort, _ORDERS), strict=True)
    joined = Columns(*(jax.device_put(np.concatenate(column)) for column in columns))
    return Index(sizes, clock, dict(zip(_ORDERS, keys, strict=True)), joined)


def locate(
    index: Index,
    facts: Facts,
    on_step: Bool[np.ndarray, "facts"],
    horizon: np.ndarray | int = NO_HORIZON,
) -> Span:
    """Where each candidate fact falls in each of its groups.

    The groups hold the facts between h and c (`PAIR`); those of h and those of c (`ENDS`); those
    between h and c under r; those of h under r; and those of c under r⁻¹. A fact that is not
    `on_step` lies between its time step and the one before. Each sees only the facts before its
    `horizon`, a time step.
    """
    sizes, spans = index.sizes, np.empty((4, len(_GROUPS), len(facts)), np.int32)
    steps = np.minimum(horizon, sizes.times).astype(np.uint64)
    sides = np.split(_one_way_loops(with_reciprocals(facts, sizes), sizes), 2)
    for group, (order, reverse) in enumerate(_GROUPS):
        keys, key = index.keys[order], _keys(sides[reverse], sizes, order)
        per_step = math.prod(_radices(sizes, order)[_ORDERS[order].index(TIME) + 1 :])
        per_group = per_step * sizes.times
        first = key // per_group * per_group
        before = np.searchsorted(keys, np.where(on_step, key, key // per_step * per_step))
        after = before + (on_step & (keys.take(before, mode="clip") == key))
        start, stop = np.searchsorted(keys, first), np.searchsorted(keys, first + per_step * steps)
        spans[:, group] = start, np.minimum(before, stop), np.minimum(after, stop), stop
        spans[:, group] += list(_ORDERS).index(order) * len(keys)
    return Span(*spans)


def positions(
    span: Span, distances: Sequence[int]
) -> tuple[Int[Array, "slots *groups rows"], Bool[Array, "slots *groups rows"]]:
    """The nth fact before and then after, for each n in `distances`, and whether there is one."""
    nth = np.array(distances, np.int32)
    offset = np.r_[-nth, nth - 1].reshape(-1, *[1] * span.start.ndim)
    at = offset + jnp.where(offset < 0, span.before[None], span.after[None])
    return at, (span.start[None] <= at) & (at < span.stop[None])


def facts_at(index: Index, at: Int[np.ndarray, "facts"]) -> Facts:
    """The facts at some positions, each turned the way that it was given."""
    sizes, facts = index.sizes, np.empty((len(at), 4), np.int32)
    part, row = np.divmod(at, len(index.keys["pair"]))
    for i, order in enumerate(_ORDERS):
        facts[part == i] = _facts(index.keys[order][row[part == i]], sizes, order)
    facts, turned = np.split(with_reciprocals(facts, sizes), 2)
    return np.where(facts[:, [RELATION]] < sizes.relations, facts, turned)


def _one_way_loops(facts: Facts, sizes: Sizes) -> Facts:
    """Makes (e, r⁻¹, e, τ) into (e, r, e, τ), or one fact would stand twice in the same group."""
    facts[facts[:, HEAD] == facts[:, TAIL], RELATION] %= sizes.relations
    return facts


def _radices(sizes: Sizes, order: str) -> list[int]:
    counts = (sizes.entities, 2 * sizes.relations, sizes.entities, sizes.times)
    return [counts[column] for column in _ORDERS[order]]


def _keys(facts: Facts, sizes: Sizes, order: str) -> np.ndarray:
    keys = np.zeros(len(facts), np.uint64)
    for column, radix in zip(_ORDERS[order], _radices(sizes, order), strict=True):
        keys = keys * radix + facts[:, column].astype(np.uint64)
    return keys


def _facts(keys: np.ndarray, sizes: Sizes, order: str) -> Facts:
    columns = np.empty((4, len(keys)), np.int32)
    for column, radix in zip(_ORDERS[order][::-1], _radices(sizes, order)[::-1], strict=True):
        keys, columns[column] = np.divmod(keys, radix)
    return columns.T
