"""Facts and queries as ids."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

Facts = Int[np.ndarray, "_facts 4"]
HEAD, RELATION, TAIL, TIME = range(4)  # The columns of `Facts`.

NO_HORIZON = np.iinfo(np.int32).max


class Queries(NamedTuple):
    """One entry for each query.

    Attributes:
        entity: The id of the entity that is given.
        relation: The relation's id, or its reciprocal's where the head is asked for.
        times: The time steps before and after. They are equal where something happened then.
        blend: How far the time lies towards the later step.
        horizon: Only facts before this time step serve as evidence.
    """

    entity: np.ndarray
    relation: np.ndarray
    times: np.ndarray
    blend: np.ndarray
    horizon: np.ndarray

    @classmethod
    def for_tails(cls, facts: Facts) -> "Queries":
        """Asks for the tail of each fact, at its own time step."""
        blend, horizon = np.zeros(len(facts)), np.full(len(facts), NO_HORIZON)
        return cls(facts[:, HEAD], facts[:, RELATION], facts[:, [TIME, TIME]], blend, horizon)

    @property
    def embedded(self) -> tuple[np.ndarray, ...]:
        """What an embedding model reads of them."""
        return self.entity, self.relation, self.times, self.blend

    def with_answers(self, answers: Int[np.ndarray, "queries answers"]) -> Facts:
        """A fact for each answer of each query. A time between two steps is given as the later."""
        parts = self.entity[:, None], self.relation[:, None], answers, self.times[:, 1:]
        return np.stack(np.broadcast_arrays(*parts), axis=2, dtype=np.int32).reshape(-1, 4)
