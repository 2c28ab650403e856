"""An index from a query to the answers that it is known to have."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Integer

from quatkg.completion.examples import query_keys, with_reciprocals
from quatkg.completion.model import Sizes
from quatkg.data.facts.queries import TAIL, Facts


class Known(NamedTuple):
    """Distinct facts in both directions, sorted by query and then by answer."""

    sizes: Sizes
    keys: Integer[np.ndarray, "known"]
    answers: Int[np.ndarray, "known"]


def index_facts(facts: Facts, sizes: Sizes) -> Known:
    """Indexes the facts and their reciprocals."""
    facts = with_reciprocals(facts, sizes)
    keys = np.sort(_keys(facts, sizes, facts[:, TAIL]))
    keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
    return Known(sizes, keys, (keys % sizes.entities).astype(np.int32))


def spans(known: Known, queries: Facts) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the start and stop of its answers in `known.answers`. Tails are ignored."""
    first = _keys(queries, known.sizes, 0)
    return known.keys.searchsorted(first), known.keys.searchsorted(first + known.sizes.entities)


def contains(known: Known, facts: Facts) -> Bool[np.ndarray, "facts"]:
    """Whether each fact is known."""
    keys = _keys(facts, known.sizes, facts[:, TAIL])
    return known.keys.take(known.keys.searchsorted(keys), mode="clip") == keys


def _keys(facts: Facts, sizes: Sizes, tails: np.ndarray | int) -> np.ndarray:
    return query_keys(facts, sizes).astype(np.uint64) * sizes.entities + np.asarray(
        tails, np.uint64
    )
