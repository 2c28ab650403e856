"""Where short random walks lead in the training facts, with times and relations set aside.

They tell which of the entities that h has never met lie close to it.
"""

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float, Int, Real

_MOST_SLOTS = 128
_MOST_CELLS = 2**20


def count_walks(
    first: Int[np.ndarray, "links"],
    second: Int[np.ndarray, "links"],
    weight: Real[np.ndarray, "links"],
    degree: Real[np.ndarray, "entities"],
) -> tuple[Int[np.ndarray, "entities 2 slots"], Float[np.ndarray, "entities 2 slots"]]:
    """The likeliest ends of each entity's walks of one step and of two, and their chances.

    An end always falls in the same slot, so two entities' ends are compared slot by slot. A chance
    is divided by the root of the end's share of all links.

    Args:
        first: One end of each distinct link. Links are given in both directions.
        second: Its other end.
        weight: Its weight.
        degree: The weight of each entity's links.
    """
    count = len(degree)
    slots = int(np.clip(_MOST_CELLS // count, 4, _MOST_SLOTS))
    slot_of = np.random.default_rng(0).permutation(count) % slots

    def likeliest(start: np.ndarray, end: np.ndarray, chance: np.ndarray) -> list[np.ndarray]:
        ends, chances = np.zeros((count, slots), np.int32), np.zeros((count, slots))
        np.maximum.at(chances, (start, slot_of[end]), chance)
        best = chance == chances[start, slot_of[end]]
        np.maximum.at(ends, (start[best], slot_of[end[best]]), end[best])
        return [ends, chances]

    one = likeliest(first, second, weight / degree[first])
    kept = np.nonzero(one[1])
    step = scipy.sparse.csr_array((one[1][kept], (kept[0], one[0][kept])), (count, count))
    twice = (step @ step).tocoo()
    two = likeliest(twice.row, twice.col, twice.data)
    ends, chances = (np.stack(both, axis=1) for both in zip(one, two, strict=True))
    return ends, chances * np.sqrt(degree.sum() / np.maximum(degree[ends], 1e-9))


def meetings(
    ends: Int[Array, "entities 2 slots"],
    chances: Float[Array, "entities 2 slots"],
    first: Int[Array, "rows"],
    second: Int[Array, "rows"],
) -> Float[Array, "rows 2 2"]:
    """How many times likelier than chance walks from two entities are to meet, by their steps."""
    same = ends[first][:, :, None] == ends[second][:, None]
    return jnp.sum(same * chances[first][:, :, None] * chances[second][:, None], axis=-1)
