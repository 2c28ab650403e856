"""Queries as ids."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int


class Queries(NamedTuple):
    """One entry for each query.

    Attributes:
        entity: The id of the entity that is given.
        relation: The relation's id, or its reciprocal's where the head is asked for.
        times: The time steps before and after. They are equal where something happened then.
        blend: How far the time lies towards the later step.
    """

    entity: np.ndarray
    relation: np.ndarray
    times: np.ndarray
    blend: np.ndarray

    @classmethod
    def for_tails(cls, facts: Int[np.ndarray, "facts 4"]) -> "Queries":
        """Asks for the tail of each fact, at its own time step."""
        return cls(facts[:, 0], facts[:, 1], facts[:, [3, 3]], np.zeros(len(facts)))
