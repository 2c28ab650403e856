"""Scaling, hold-outs, interpolation and the smoother."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import scipy.linalg

from quatkg.factorization import filling, scaling, smoother
from quatkg.factorization.holdout import Holdout
from quatkg.factorization.interpolation import interpolate
from quatkg.factorization.packing import Layout, positions

ragged = hypothesis.given(
    st.lists(st.integers(1, 40), min_size=1, max_size=8).map(np.array),
    st.floats(0, 1),
    st.integers(0, 2**16),
)


def series(lengths, blanks, seed):
    rng = np.random.default_rng(seed)
    column = np.where(rng.random(lengths.sum()) < blanks, np.nan, rng.normal(size=lengths.sum()))
    column[0] = 1
    return column, np.split(column, np.cumsum(lengths)[:-1])


@ragged
def test_packing_keeps_every_row_with_its_item(lengths, blanks, seed):
    column = np.float32(series(lengths, blanks, seed)[0])
    layout = Layout.of(lengths, 30_000, seed % 20 or None)
    data = layout.blocks(np.stack([column, np.repeat(np.arange(len(lengths)), lengths)], dtype="f"))
    np.testing.assert_array_equal(layout.unpack(data.x)[0], column)
    tags = np.asarray(data.x)[:, :, 1]
    assert (np.isnan(tags) | (tags == np.asarray(data.item)[:, :, None])).all()
    assert np.count_nonzero(~np.isnan(tags)) == lengths.sum()


def test_one_long_item_does_not_pad_the_short_ones():
    lengths = np.r_[100_000, np.full(1000, 30)]
    assert np.prod(Layout.of(lengths, 10).shape) < 2.1 * lengths.sum()


@ragged
def test_interpolation_is_numpys_within_each_item(lengths, blanks, seed):
    column, parts = series(lengths, blanks, seed)
    expected = []
    for x in parts:
        gaps, known = np.flatnonzero(np.isnan(x)), np.flatnonzero(~np.isnan(x))
        expected += list(np.interp(gaps, known, x[known]) if len(known) else 0 * gaps)
    np.testing.assert_allclose(interpolate(column, lengths)[0], expected, atol=1e-12)


@ragged
def test_each_series_is_scaled_by_its_own_values(lengths, blanks, seed):
    column, parts = series(lengths, blanks, seed)
    scale = scaling.measure(1e7 + column[None], lengths)
    (z,) = scaling.z_scores(1e7 + column[None], lengths, scale)
    assert np.isfinite([scale.mean, scale.deviation]).all()
    for x, found in zip(parts, np.split(z, np.cumsum(lengths)[:-1]), strict=True):
        varies = np.count_nonzero(~np.isnan(x)) > 1
        expected = (x - np.nanmean(x)) / np.nanstd(x) if varies else x * np.nan
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("pattern", "run"), [("cells", 1.25), ("runs", 25), ("rows", 1.25)])
def test_a_holdout_has_its_share_and_pattern(pattern, run):
    lengths = np.r_[2, 3, np.full(200, 1000)]
    observed = np.arange(lengths.sum()) % 1000 != 500
    first, second = (Holdout(0.2, pattern).draw(j, 2, observed, lengths) for j in (0, 1))
    test, valid = first[0][first[1]], first[0][~first[1]]
    assert len(test) / observed.sum() == pytest.approx(0.2, abs=0.015) and len(valid) > 2000
    assert observed[test].all() and not np.isin(valid, test).any() and test.min() >= 2
    assert len(test) / (np.diff(test) > 1).sum() == pytest.approx(run, rel=0.08)
    assert np.array_equal(test, second[0][second[1]]) == (pattern == "rows")


A = np.array([[0.9, 0.2, 0.0], [0.0, 0.7, 0.0], [0.3, 0.0, 0.5]])
SIGMA = np.array([[0.1, 0.06, 0.0], [0.06, 0.2, 0.05], [0.0, 0.05, 0.3]])


def estimate(x, follows):
    return smoother.estimate(smoother.moments(x, follows))


def autoregression(rows):
    x = np.random.default_rng(0).multivariate_normal(np.zeros(3), SIGMA, rows)
    for t in range(1, rows):
        x[t] += A @ x[t - 1]
    return np.float32(x.T).copy()


def test_the_autoregression_is_recovered_without_crossing_items():
    x = autoregression(30_000).reshape(3, -1, 3)
    x = x[:, np.random.default_rng(1).permutation(x.shape[1])].reshape(3, -1)
    now, before = estimate(x, np.arange(30_000) % 3 > 0)
    np.testing.assert_allclose(-np.linalg.solve(now, before), A, atol=0.02)
    np.testing.assert_allclose(np.linalg.inv(now.T @ now), SIGMA, atol=0.01)


def test_the_smoother_gives_the_conditional_mean_of_the_dense_gaussian():
    lengths, x = np.array([12, 1, 7]), autoregression(20)
    follows, blank = positions(lengths) > 0, np.random.default_rng(2).random(x.shape) < 0.4
    dynamics = estimate(autoregression(1000), np.ones(1000, bool))
    whitened = np.kron(dynamics.now, np.eye(20)) + np.kron(dynamics.before, np.eye(20, k=-1))
    whitened, b = whitened[np.tile(follows, 3)], blank.ravel()
    precision, anchor = whitened.T @ whitened, np.tile(1.1 - follows, 3)[b]
    expected = x.flatten()
    expected[b] = scipy.linalg.solve(
        precision[b][:, b] + np.diag(anchor),
        anchor * expected[b] - precision[b][:, ~b] @ expected[~b],
    )
    found = smoother.conditional_mean(dynamics, x, blank, follows, 100)
    np.testing.assert_allclose(np.ravel(found), expected, atol=1e-4)


def test_windows_give_what_one_solve_gives(monkeypatch):
    monkeypatch.setattr(smoother, "_STEPS", 200)
    x, follows = autoregression(9000), np.arange(9000) % 700 > 0
    blank = np.random.default_rng(3).random(x.shape) < 0.2
    dynamics, x = estimate(x, follows), np.where(blank, 0, x)
    expected = smoother.conditional_mean(dynamics, x, blank, follows, 200)
    smoother.smooth(dynamics, x, blank, follows)
    np.testing.assert_allclose(x, expected, atol=1e-4)


def test_a_long_gap_among_scattered_blanks_gets_the_steps_that_it_needs():
    line = np.float32(np.linspace(-2, 2, 1000))[None, :]
    blank, follows = np.random.default_rng(3).random(line.shape) < 0.1, np.arange(1000) > 0
    blank[0, 900:940], blank[0, [0, -1]] = True, False
    x = np.where(blank, 0, line)
    smoother.smooth(estimate(line, follows), x, blank, follows)
    np.testing.assert_allclose(x, line, atol=0.02)


def test_the_smoother_is_trusted_unless_validation_speaks_against_it():
    truth, noise, other = np.random.default_rng(0).normal(size=(3, 2000))
    assert filling.choose_trust(truth + 0.1 * other, truth + noise, truth) > 0.98
    assert filling.choose_trust(truth + noise + other, truth + noise, truth) < 0.08
    assert filling.choose_trust(noise, noise, truth) == 1
