import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from quatkg.completion import augmentation, examples
from quatkg.completion.model import Sizes

SIZES = Sizes(400, 3, 30)


def moved(facts, share, epoch=1, group=1):
    data = examples.training_examples(facts, SIZES, group)
    moves = augmentation.observed_moves(facts, SIZES)
    return jax.device_get((data, augmentation.moved(data, moves, share, 0, epoch)))


def test_queries_move_as_the_facts_of_their_relation_recur():
    # Relation 1 follows relation 0 by two steps, and relation 2 never recurs.
    facts = np.int32(
        [
            fact
            for e in range(0, 400, 2)
            for fact in ([e, 0, e + 1, 10], [e, 1, e + 1, 12], [e, 2, (e + 3) % 400, 5])
        ]
    )
    before, after = moved(facts, 0.5)
    changes = np.c_[before.relation % 3, after.relation % 3, after.time - before.time]
    assert set(map(tuple, changes)) == {(0, 0, 0), (0, 1, 2), (1, 1, 0), (1, 0, -2), (2, 2, 0)}
    assert 0.43 < np.mean((changes[:, 2] != 0)[changes[:, 0] < 2]) < 0.57
    assert (after.relation // 3 == before.relation // 3).all()
    assert (moved(facts, 0.5, epoch=2)[1].time != after.time).any()


@given(st.integers(0, 2**16), st.integers(1, 60), st.integers(1, 3))
def test_moves_stay_in_range_and_ignore_the_order_of_the_facts(seed, count, group):
    facts = np.random.default_rng(seed).integers([3, 3, 3, 30], size=(count, 4), dtype=np.int32)
    before, after = moved(facts, 0.9, group=group)
    assert set(after.time) <= set(range(30)) and set(after.relation) <= set(before.relation)
    np.testing.assert_equal(after._replace(relation=0, time=0), before._replace(relation=0, time=0))
    np.testing.assert_equal(after, moved(facts[::-1], 0.9, group=group)[1])
