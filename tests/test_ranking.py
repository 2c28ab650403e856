import jax
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from quatkg import QuatkgError
from quatkg.completion import known, ranking
from quatkg.completion.examples import with_reciprocals
from quatkg.completion.model import Sizes, init_params
from quatkg.completion.tquate import TQuatE

filtered_rank = jax.jit(ranking.filtered_rank)


def rank(logits, answer, left_out=()):
    padded = np.array([99, *left_out, *[0] * (80 - len(left_out))])
    return float(filtered_rank(np.float32(logits), answer, padded, 1, 1 + len(left_out)))


@given(
    st.lists(st.integers(-3, 3), min_size=80, max_size=80),
    st.integers(0, 79),
    st.lists(st.booleans(), min_size=80, max_size=80),
    st.integers(-1000, 1000),
)
def test_one_rank_matches_brute_force_whatever_constant_is_added(logits, answer, mask, constant):
    left_out = np.flatnonzero(mask).tolist()
    assert rank(np.add(logits, constant), answer, left_out) == reference.rank(
        logits, answer, left_out
    )


def test_equal_scores_give_the_middle_rank():
    assert rank(np.zeros(101), 7) == 51


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_score_that_is_not_finite_is_an_error(bad, position):
    logits = np.array([3.0, 2, 1])
    logits[position] = bad
    with pytest.raises(QuatkgError, match="NaN"):
        ranking.metrics(np.array([1.0, rank(logits, 0, [2])]))


@pytest.mark.parametrize(("entities", "chunk_scores"), [(9, 2**26), (50, 350), (51, 1)])
def test_ranks_match_brute_force_in_any_chunks(entities, chunk_scores, monkeypatch):
    monkeypatch.setattr(ranking, "_CHUNK_SCORES", chunk_scores)
    model = TQuatE(Sizes(entities, 2, 3), 8, init_scale=0.5)
    params = init_params(model, jax.random.key(0))
    facts = np.random.default_rng(0).integers([3, 2, entities, 3], size=(900, 4), dtype=np.int32)
    ranks = ranking.rank_facts(model, params, facts[:31], known.index_facts(facts, model.sizes))

    exact = {name: np.float64(table) for name, table in params.items()}
    expected = []
    for direction in (0, 1):
        oriented = [
            (t, r + 2, h, time) if direction else (h, r, t, time) for h, r, t, time in facts
        ]
        for h, r, t, time in oriented[:31]:
            others = {f[2] for f in oriented if (f[0], f[1], f[3]) == (h, r, time)}
            expected.append(reference.rank(reference.scores(exact, h, r, time), t, others))
    assert ranks.tolist() == expected


def test_the_filter_holds_only_within_a_time_step():
    index = known.index_facts(np.array([[0, 0, 1, 0], [0, 0, 2, 1], [0, 0, 2, 1]]), Sizes(3, 1, 2))
    (start,), (stop,) = known.spans(index, np.array([[0, 0, 2, 1]]))
    assert index.answers[start:stop].tolist() == [2]


@given(st.integers(0, 2**16), st.integers(1, 200))
def test_contains_agrees_with_a_set(seed, count):
    sizes = Sizes(9, 2, 2)
    facts = np.random.default_rng(seed).integers([9, 2, 9, 2], size=(count, 4))
    truth = set(map(tuple, with_reciprocals(facts, sizes).tolist()))
    every = list(np.ndindex(9, 4, 9, 2))
    found = known.contains(known.index_facts(facts, sizes), np.array(every))
    assert found.tolist() == [fact in truth for fact in every]


def test_metrics_by_hand():
    assert ranking.metrics(np.array([1, 2, 10, 20.0])) == pytest.approx(
        {"mrr": 1.65 / 4, "hits@1": 0.25, "hits@3": 0.5, "hits@10": 0.75}
    )
