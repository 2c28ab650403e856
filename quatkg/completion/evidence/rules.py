"""Which relations, and which entities, come together in the training facts."""

from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from quatkg.completion.evidence.nearby import Index
from quatkg.completion.evidence.walks import count_walks

REACH = 16

_SCALE_POWERS = np.array([0, 0.2, 0.4, 0.65, 1])
_BANDS = len(_SCALE_POWERS)
_MOST_KINDS = 256
_MOST_COUNTED = 500_000
_MOST_SLOTS = 2**22

# Tables are written with NumPy and read with JAX, through the same functions.
_Either = TypeVar("_Either", np.ndarray, Array)


class Rules(NamedTuple):
    """Counted on the training facts. Axes run over the candidate's kind, then the evidence's.

    Attributes:
        scales: Time scales from one step to the data's span.
        kind: Each relation's row in the tables. The rarest of very many relations share one.
        share: Each kind's share of all facts.
        affinity: The share of the facts near a fact of the second kind that are of the first.
        rate: How many lie in one step of each lag band. In the same step it is the odds, since
            a rule that nearly always holds points to a missing fact wherever it fails.
        alongside: As `affinity`, for facts that share only the head and are at most a step apart.
        partners: By `slot`, how much two entities deal with each other.
        companions: By `slot`, how often a third entity deals with both at once.
        degree: How much each entity deals with all others.
        chances: With `ends`, where each entity's walks lead. See `count_walks`.
    """

    scales: Float[Array, "scales"]
    kind: Int[Array, "relations"]
    share: Float[Array, "kinds"]
    affinity: Float[Array, "kinds kinds"]
    rate: Float[Array, "kinds kinds bands"]
    alongside: Float[Array, "kinds kinds"]
    partners: Float[Array, "slots"]
    companions: Float[Array, "other_slots"]
    degree: Float[Array, "entities"]
    chances: Float[Array, "entities 2 ends"]
    ends: Int[Array, "entities 2 ends"]


def lag_band(scales: _Either, lag: _Either) -> _Either:
    """The last axis of `Rules.rate`: earlier bands, the same step, later bands."""
    distance = sum((abs(lag) > scales[i]).astype("int32") for i in range(_BANDS - 1)) + 1
    return _BANDS + distance * ((lag > 0).astype("int32") - (lag < 0).astype("int32"))


def count_rules(index: Index) -> Rules:
    """Counts each fact, or an even sample of very many, with its neighbours in the index."""
    sizes = index.sizes
    relation, tail, when = index.in_order("pair")
    scales = (max(index.clock[-1], 1) ** _SCALE_POWERS).astype(np.float32)
    uses = np.bincount(relation % sizes.relations, minlength=sizes.relations)
    kind = np.minimum(np.argsort(np.argsort(-uses, kind="stable")), _MOST_KINDS - 1)
    kind = np.r_[kind, kind + kind.max() + 1].astype(np.int32)
    shape = (kind.max() + 1, kind.max() + 1, 2 * _BANDS + 1)

    counted = np.arange(0, len(tail), -(-len(tail) // _MOST_COUNTED))
    seen = np.bincount(kind[relation[counted]], minlength=shape[0])
    share = (seen + 1) / (seen + 1).sum()

    def affinity_of(together: np.ndarray, prior: int) -> np.ndarray:
        return (together + prior * share[:, None]) / (together.sum(axis=0) + prior)

    pair = (index.keys["pair"] // (sizes.times * 2 * sizes.relations)).astype(np.int64)
    i, j = _neighbours(pair, counted, REACH)
    counts = _table(
        shape, kind[relation[j]], kind[relation[i]], lag_band(scales, when[i] - when[j])
    )
    affinity = affinity_of(counts.sum(axis=2), 5)
    # A rule that was seldom seen leans on the two kinds' affinity, with the weight of ten facts.
    usual = affinity[:, :, None] * counts.sum(axis=(0, 1)) / len(counted)
    widths = np.maximum(np.diff(scales, prepend=0), 1)
    rate = (counts + 10 * usual) / (seen[:, None] + 10) / np.r_[widths[::-1], 1, widths]
    rate[:, :, _BANDS] /= np.maximum(1 - rate[:, :, _BANDS], 0.05)

    head = (pair // sizes.entities).astype(np.int32)
    pairs, repeats = np.unique(pair, return_counts=True)
    first, second, weight = *np.divmod(pairs, sizes.entities), np.log1p(repeats)
    partners = _closeness(first, second, weight, 1)
    degree = np.bincount(first, weight, sizes.entities)
    ends, chances = count_walks(first, second, weight, degree)

    relation, tail, when = index.in_order("entity")
    i, j = _neighbours(head, counted, REACH // 2)
    near = (abs(when[i] - when[j]) <= 1) & (tail[i] != tail[j])
    i, j = i[near], j[near]
    alongside = affinity_of(_table(shape[:2], kind[relation[j]], kind[relation[i]]), 20)
    pairs, repeats = np.unique(
        tail[i].astype(np.int64) * sizes.entities + tail[j], return_counts=True
    )
    companions = np.sqrt(_closeness(*np.divmod(pairs, sizes.entities), repeats, 10))

    tables = (share, affinity, rate, alongside, partners, companions, degree, chances)
    floats = (table.astype(np.float32) for table in tables)
    return Rules(*map(jnp.asarray, (scales, kind, *floats, ends)))


def slot(table: _Either, first: _Either, second: _Either) -> _Either:
    """Where a table of closeness keeps two entities: a hash of their ids."""
    mixed = first.astype("uint32") * np.uint32(0x9E3779B1) + second.astype("uint32")
    return (mixed * np.uint32(0x85EBCA6B)) >> np.uint32(33 - len(table).bit_length())


def _neighbours(group: np.ndarray, rows: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Each of `rows`, paired with every other row of its group that is within `reach`."""
    found = []
    for offset in (*range(-reach, 0), *range(1, reach + 1)):
        i = rows[(rows + offset >= 0) & (rows + offset < len(group))]
        i = i[group[i] == group[i + offset]].astype(np.int32)
        found.append([i, i + offset])
    return tuple(np.concatenate(found, axis=1))


def _table(shape: tuple[int, ...], *cells: np.ndarray) -> np.ndarray:
    return np.bincount(np.ravel_multi_index(cells, shape), minlength=np.prod(shape)).reshape(shape)


def _closeness(first: np.ndarray, second: np.ndarray, weight: np.ndarray, prior: int) -> np.ndarray:
    """Each pair's weight over the geometric mean of its two entities' totals, in a hash table."""
    first, second = first.astype(np.int64), second.astype(np.int64)
    totals = [np.bincount(ids, weight)[ids] + prior for ids in (first, second)]
    table = np.zeros(min(1 << (16 * len(weight) + 1).bit_length(), _MOST_SLOTS))
    np.maximum.at(table, slot(table, first, second), weight / np.sqrt(totals[0] * totals[1]))
    return table
