"""The re-ranker's parts, against brute force."""

import jax
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from quatkg.completion import calibration, known, pipeline, ranking, shortlists
from quatkg.completion.evidence import features, nearby, rules, walks
from quatkg.completion.examples import with_reciprocals
from quatkg.completion.model import Sizes, init_params, queries
from quatkg.completion.scoring import scores
from quatkg.completion.tquate import TQuatE
from quatkg.data.facts.timeline import Timeline

SIZES = Sizes(4, 2, 40)
CLOCK = np.arange(40, dtype=np.float32)
EVERY = np.int32(list(np.ndindex(4, 2, 4, 40)))


def some_facts(seed, count=300):
    return np.random.default_rng(seed).permutation(EVERY)[:count]


@jax.jit
def _describe(counted, columns, rows):
    return features.describe(counted, columns, rows, *features.read_windows(columns, rows))


def describe(counted, index, facts, horizon=40):
    spans = nearby.locate(index, facts, np.ones(len(facts), bool), horizon)
    figures = np.zeros((len(facts), 1), np.float32)
    rows = features.Candidates(*facts.T[:3], index.clock[facts[:, 3]], figures, spans)
    return np.asarray(_describe(counted, index.columns, rows))


@given(st.integers(0, 2**16), st.booleans())
def test_a_pairs_span_holds_its_other_facts_in_order_of_time(seed, on_step):
    facts = some_facts(seed)
    index = nearby.build_index(np.r_[facts, facts[:50]], SIZES, CLOCK)
    h, _, t, time = asked = facts[0]
    span = nearby.locate(index, asked[None], np.array([on_step]))
    start, before, after, stop = (bound[nearby.PAIR, 0] for bound in span)
    earlier, later = (
        nearby.facts_at(index, np.arange(*x)) for x in ((start, before), (after, stop))
    )
    others = [f for f in facts[int(on_step) :].tolist() if {f[0], f[2]} == {h, t}]
    assert sorted(np.r_[earlier, later].tolist()) == sorted(others)
    assert (np.diff(np.r_[earlier[:, 3], time - 0.5 * (not on_step), later[:, 3]]) >= 0).all()


@pytest.mark.parametrize("loop", [False, True])
def test_a_fact_has_the_same_features_whether_or_not_it_is_known(loop):
    facts = some_facts(0)
    counted = rules.count_rules(nearby.build_index(facts, SIZES, CLOCK))
    for row in np.flatnonzero((facts[:, 0] == facts[:, 2]) == loop)[:20]:
        asked, others = with_reciprocals(facts[[row]], SIZES), np.delete(facts, row, axis=0)
        known_twice, unknown = (
            describe(counted, nearby.build_index(some, SIZES, CLOCK), asked)
            for some in (np.r_[facts, facts[[row]]], others)
        )
        np.testing.assert_array_equal(known_twice, unknown)
        assert np.isfinite(unknown).all() and unknown.any()


def test_facts_from_the_horizon_on_change_no_feature():
    facts, index = some_facts(0), nearby.build_index(some_facts(0), SIZES, CLOCK)
    counted, past = (
        rules.count_rules(index),
        nearby.build_index(facts[facts[:, 3] < 25], SIZES, CLOCK),
    )
    found = describe(counted, index, facts[:40], horizon=25)
    np.testing.assert_array_equal(found, describe(counted, past, facts[:40]))
    assert (found != describe(counted, index, facts[:40])).any()


def test_the_clock_and_its_scales_follow_the_unit_and_the_span():
    days = np.array([0, 1, 2, 3, 10, 11, 12, 400])
    np.testing.assert_array_equal(Timeline("second", days * 86_400 + 5).clock(), days)
    index = nearby.build_index(
        np.int32([[0, 0, 1, 0]]), Sizes(2, 1, 8), Timeline("day", days).clock()
    )
    assert rules.count_rules(index).scales[np.array([0, -1])].tolist() == [1, 400]


def test_rules_find_a_planted_lag_even_among_very_many_relations(monkeypatch):
    monkeypatch.setattr(rules, "_MOST_KINDS", 4)
    planted = [[e, r, e + 1, 10 + r] for e in range(0, 200, 2) for r in (0, 1)]
    rare = [[e, 2 + e, e + 5, 0] for e in range(48)]
    counted = rules.count_rules(
        nearby.build_index(np.int32(planted + rare), Sizes(200, 50, 40), CLOCK)
    )
    assert counted.rate.shape[:2] == (8, 8)
    first, second = counted.kind[:2].tolist()
    rate, day_before = np.asarray(counted.rate), int(rules.lag_band(counted.scales, np.float32(-1)))
    assert rate[second, first, day_before] > 0.9 > 0.1 > rate[first, second, day_before]


@pytest.mark.parametrize("slots", [12, 4])
def test_walks_meet_as_the_matrix_powers_say_and_no_more_often_when_pruned(slots, monkeypatch):
    monkeypatch.setattr(walks, "_MOST_SLOTS", slots)
    links = np.triu(np.random.default_rng(0).integers(-5, 4, (12, 12)).clip(0))
    links += links.T
    links[3], links[:, 3] = 0, 0
    degree, (first, second) = links.sum(axis=1), np.indices(links.shape).reshape(2, -1)
    counted = walks.count_walks(*np.nonzero(links), links[links > 0], degree)
    found = np.asarray(walks.meetings(*counted, first, second))
    step = links / np.maximum(degree, 1)[:, None]
    steps = np.stack([step, step @ step])
    exact = np.einsum("ahx,bcx,x->hcab", steps, steps, degree.sum() / np.maximum(degree, 1))
    exact = exact.reshape(found.shape)
    assert (found <= exact + 1e-4).all() and found.sum() > 0.2 * exact.sum()
    assert np.allclose(found, exact, atol=1e-4) == (slots == 12)


@pytest.fixture(scope="module")
def embedding():
    model = TQuatE(Sizes(30, 2, 3), 8, init_scale=0.7)
    return ranking.Embedding.of(model, init_params(model, jax.random.key(0)), "float32")


def logits_of(embedding, facts):
    vectors = queries(embedding.model, embedding.params, *facts.T[[0, 1, 3]])
    return np.float64(scores(vectors, embedding.entities))


@pytest.mark.parametrize("tied", [False, True])
def test_reranked_ranks_match_brute_force_inside_and_outside_the_shortlist(embedding, tied):
    if tied:
        embedding = embedding._replace(entities=embedding.entities[np.arange(30) % 4])
    rng = np.random.default_rng(0)
    facts = rng.integers([6, 2, 30, 3], size=(200, 4), dtype=np.int32)
    index = known.index_facts(facts, embedding.model.sizes)
    lists, truth = shortlists.for_facts(embedding, facts, index, 10, 0.5)
    new = rng.integers(1, 5, lists.ids.shape)
    logits = 0.5 * logits_of(embedding, facts)
    cutoff = np.sort(logits)[:, -10]
    total = shortlists.log_total(lists.scores, lists.rest) + cutoff
    np.testing.assert_allclose(total, np.log(np.exp(logits).sum(axis=1)), atol=1e-5)

    np.put_along_axis(logits, lists.ids, cutoff[:, None] + new, axis=1)
    expected = [
        reference.rank(row, t, set(facts[(facts[:, [0, 1, 3]] == [h, r, time]).all(axis=1), 2]))
        for row, (h, r, t, time) in zip(logits, facts, strict=True)
    ]
    assert shortlists.reranked(lists, truth, new).tolist() == expected
    assert 0.1 < truth.right.any(axis=1).mean() < 0.9


@pytest.mark.parametrize("scale", [0.4, 2.5])
def test_calibration_recovers_the_scale_that_drew_the_answers(embedding, scale):
    rng = np.random.default_rng(0)
    facts = rng.integers([30, 2, 30, 3], size=(4000, 4), dtype=np.int32)
    facts[:, 2] = np.argmax(
        scale * logits_of(embedding, facts) + rng.gumbel(size=(4000, 30)), axis=1
    )
    index = known.index_facts(facts[:1], embedding.model.sizes)
    assert calibration.fit_scale(embedding, facts, index, 10) == pytest.approx(scale, rel=0.06)


def test_calibration_error_by_hand():
    probability, right = np.array([0.95, 1, 0.25, 0.25]), np.array([True, False, True, False])
    assert calibration.calibration_error(probability, right) == pytest.approx((0.95 + 0.5) / 4)


def test_only_a_clear_gain_that_costs_no_mrr_counts_as_help():
    rng = np.random.default_rng(0)
    alone = pipeline.Outcomes(rng.integers(2, 9, 400), rng.random(400), None, None)
    noise = rng.normal(size=400)
    assert pipeline.helps(alone._replace(rank=alone.rank - 1), alone)
    assert pipeline.helps(alone._replace(log_loss=alone.log_loss - 0.1), alone)
    assert not pipeline.helps(
        alone._replace(log_loss=alone.log_loss + noise - noise.mean() - 0.01), alone
    )
    assert not pipeline.helps(
        pipeline.Outcomes(alone.rank + 1, alone.log_loss - 1, None, None), alone
    )
