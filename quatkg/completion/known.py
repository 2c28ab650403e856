"""An index from a query to the answers that it is known to have."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from quatkg.completion.examples import query_keys, with_reciprocals
from quatkg.completion.model import Sizes
from quatkg.data.facts.queries import TAIL, Facts


class Known(NamedTuple):
    """Distinct facts in both directions, sorted by query and then by answer."""

    sizes: Sizes
    keys: Int[np.ndarray, "known"]
    answers: Int[np.ndarray, "known"]


def index_facts(facts: Facts, sizes: Sizes) -> Known:
    """Indexes the facts and their reciprocals."""
    facts = with_reciprocals(facts, sizes)
    keys, query = np.unique(query_keys(facts, sizes), return_inverse=True)
    pairs = np.sort(query * sizes.entities + facts[:, TAIL])
    query, answers = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], sizes.entities)
    return Known(sizes, keys[query], answers.astype(np.int32))


def spans(known: Known, queries: Facts) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the start and stop of its answers in `known.answers`. Tails are ignored."""
    keys = query_keys(queries, known.sizes)
    return np.searchsorted(known.keys, keys), np.searchsorted(known.keys, keys, side="right")


def contains(known: Known, facts: Facts) -> Bool[np.ndarray, "facts"]:
    """Whether each fact is known, by a binary search within its query's answers."""
    low, stop = spans(known, facts)
    high = stop
    while (searching := low < high).any():
        middle = (low + high) // 2
        below = known.answers.take(middle, mode="clip") < facts[:, TAIL]
        low, high = np.where(searching & below, middle + 1, low), np.where(below, high, middle)
    return (low < stop) & (known.answers.take(low, mode="clip") == facts[:, TAIL])
