"""From facts to training examples."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from quatkg.completion.blocks import rows_at
from quatkg.completion.model import Sizes
from quatkg.data.facts.queries import HEAD, RELATION, TAIL, TIME, Facts


class Batch(NamedTuple):
    """Queries with their answers. An answer of weight 0 is padding."""

    head: Int[Array, "batch"]
    relation: Int[Array, "batch"]
    time: Int[Array, "batch"]
    answers: Int[Array, "batch group"]
    weights: Float[Array, "batch group"]


def with_reciprocals(facts: Facts, sizes: Sizes) -> Facts:
    """The facts, followed by (t, r⁻¹, h, τ) for each (h, r, t, τ)."""
    reciprocals = facts[:, [TAIL, RELATION, HEAD, TIME]]
    reciprocals[:, RELATION] = (reciprocals[:, RELATION] + sizes.relations) % (2 * sizes.relations)
    return np.concatenate([facts, reciprocals])


def query_keys(facts: Facts, sizes: Sizes) -> Int[np.ndarray, "facts"]:
    """One integer for each (head, relation, time)."""
    shape = (sizes.entities, 2 * sizes.relations, sizes.times)
    return np.ravel_multi_index((facts[:, HEAD], facts[:, RELATION], facts[:, TIME]), shape)


def training_examples(facts: Facts, sizes: Sizes, group: int = 1) -> Batch:
    """Every fact in both directions, with up to `group` answers of one query in each example.

    Grouping leaves the summed loss as it is and makes an epoch shorter, since a query's scores are
    computed once for all its answers.
    """
    facts = with_reciprocals(facts, sizes)
    keys = query_keys(facts, sizes)
    order = np.lexsort((facts[:, TAIL], keys))
    facts, keys = facts[order], keys[order]
    slot = (np.arange(len(keys)) - np.searchsorted(keys, keys)) % group
    row = np.cumsum(slot == 0) - 1
    answers = np.zeros((row[-1] + 1, group), np.int32)
    weights = np.zeros(answers.shape, np.float32)
    answers[row, slot], weights[row, slot] = facts[:, TAIL], 1
    head, relation, _, time = facts[slot == 0].T
    return Batch(*map(jnp.asarray, (head, relation, time, answers, weights)))


def epoch_order(
    examples: int, batch_size: int, seed: int, epoch: int
) -> Int[np.ndarray, "steps batch"]:
    """A shuffle of the examples, one row for each step. -1 fills up the last row."""
    order = np.random.default_rng([seed, epoch]).permutation(examples).astype(np.int32)
    batch_size = min(batch_size, examples)
    return np.pad(order, (0, -examples % batch_size), constant_values=-1).reshape(-1, batch_size)


def take(examples: Batch, rows: Int[Array, "batch"]) -> Batch:
    """The examples at `rows`. Row -1 is padding."""
    batch = rows_at(examples, rows)
    return batch._replace(weights=jnp.where(rows[:, None] >= 0, batch.weights, 0))
