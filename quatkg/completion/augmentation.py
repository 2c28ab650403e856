"""Moves training queries to the relations and times at which their facts tend to recur.

A model that sees only the training facts learns them by heart. What it is tested on lies beside
them: the same two entities, under a related relation or a day later.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from quatkg.completion.examples import Batch, with_reciprocals
from quatkg.completion.model import Sizes
from quatkg.data.facts.queries import Facts


class Moves(NamedTuple):
    """From each fact to the nearest other fact about the same two entities, or else to itself.

    Attributes:
        starts: The moves away from relation r are those from `starts[r]` up to `starts[r + 1]`.
        relation: The relation that a move leads to.
        shift: The time steps that it adds.
        times: The number of time steps.
    """

    starts: Int[np.ndarray, "relations+1"]
    relation: Int[np.ndarray, "moves"]
    shift: Int[np.ndarray, "moves"]
    times: int


def observed_moves(facts: Facts, sizes: Sizes) -> Moves:
    """The moves among the facts and their reciprocals. The facts' order does not matter."""
    rng = np.random.default_rng(0)
    head, relation, tail, time = with_reciprocals(facts, sizes).astype(np.int64).T
    place = (head * sizes.entities + tail) * sizes.times + time
    # Facts of one time step are shuffled, so that a neighbour is not always the next relation id.
    order = np.lexsort((relation, place))
    order = order[np.lexsort((rng.random(len(order)), place[order]))]
    pair, relation, time = place[order] // sizes.times, relation[order], time[order]

    gaps = np.where(np.diff(pair) == 0, np.diff(time), np.inf)
    before, after = np.r_[np.inf, gaps], np.r_[gaps, np.inf]
    step = np.where(before + rng.random(len(time)) - 0.5 < after, -1, 1)
    nearest = np.arange(len(time)) + step * np.isfinite(np.minimum(before, after))
    order = np.argsort(relation, kind="stable")
    starts = np.searchsorted(relation[order], np.arange(2 * sizes.relations + 1))
    return Moves(starts, relation[nearest][order], (time[nearest] - time)[order], sizes.times)


def moved(examples: Batch, moves: Moves, share: float, seed: int, epoch: int) -> Batch:
    """The examples, after a random `share` of them has each made one of its relation's moves."""
    rng = np.random.default_rng([seed, epoch, 1])
    relation, time = np.array(examples.relation), np.array(examples.time)
    rows = np.flatnonzero(rng.random(len(time)) < share)
    move = rng.integers(moves.starts[relation[rows]], moves.starts[relation[rows] + 1])
    later, earlier = time[rows] + moves.shift[move], time[rows] - moves.shift[move]
    inside = (later >= 0) & (later < moves.times)
    relation[rows] = moves.relation[move]
    time[rows] = np.where(inside, later, earlier.clip(0, moves.times - 1))
    return examples._replace(relation=jnp.asarray(relation), time=jnp.asarray(time))
