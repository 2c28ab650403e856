import dataclasses
import itertools
import re

import jax
import numpy as np
import pytest
import tensorly.decomposition

from benchmarks.numpy_kg_ctf import Loop
from quatkg.errors import QuatkgError
from quatkg.factorization import baselines, components, compression, coupling, fitting, solver
from quatkg.factorization.packing import Layout
from quatkg.factorization.state import Settings

RANK = 3
DEFAULT = Settings(rank=RANK, tolerance=0.0)
PAPER = dataclasses.replace(
    DEFAULT,
    uniqueness_weight=10.0,
    relational_weight=1.0,
    shrinkage=0.0,
    feature_weights=False,
    scale_by_rows=False,
)
LENGTHS = np.array([40, 1, 25, 2, 61, 33, 18, 47])
TRIPLES = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [2, 2, 0], [1, 1, 1], [3, 0, 4], [0, 2, 5]])
_step = jax.jit(solver.step)


def planted(lengths, features=8, noise=0.1, blanks=0.2, seed=0):
    """A PARAFAC2 panel, the same with blanks, and its s and V."""
    rng = np.random.default_rng(seed)
    s, v = rng.uniform(0.3, 1.5, (len(lengths), RANK)), rng.normal(size=(features, RANK))
    q = [np.linalg.qr(rng.normal(size=(max(n, RANK), RANK)))[0][:n] * n**0.5 for n in lengths]
    x = v @ (np.concatenate(q) * np.repeat(s, lengths, 0)).T / 2
    x = np.float32(x + noise * rng.normal(size=x.shape))
    return x, np.where(rng.random(x.shape) < blanks, np.nan, x), s, v


def model(factors, lengths):
    return factors.v @ (factors.u * np.repeat(factors.s.T, lengths, 1))


def links(shared):
    return coupling.pack_links(TRIPLES, (4, 3, len(LENGTHS)), shared)


def matrices():
    g = np.zeros((len(LENGTHS), 4, 3))
    g[TRIPLES[:, 2], TRIPLES[:, 0], TRIPLES[:, 1]] = 1
    return g


def sweeps(settings, values, graph, count, length=None):
    """The factors after each sweep, with the loss that the sweep reported."""
    layout = Layout.of(LENGTHS, len(values), length)
    data = layout.blocks(values)
    state = solver.init(settings, jax.random.key(0), data, graph)
    for _ in range(count + 1):
        yield jax.device_get(state)._replace(u=layout.unpack(state.u))
        state = _step(settings, state, data, graph)[0]


def observed_loss(c, state, values, graph):
    """The loss of docs/kg-ctf.md, in float64, on the observed cells."""
    f = jax.tree.map(np.float64, state)
    w = 1 / np.maximum(f.noise, c.noise_floor) if c.feature_weights else np.ones(len(values))
    total = c.l2_weight * ((f.s**2).sum() + (f.v**2).sum())
    if c.feature_weights:
        total -= (~np.isnan(values)).sum(1) @ np.log(w * c.noise_floor)
    ends = np.cumsum(LENGTHS)[:-1]
    for k, (x, u) in enumerate(zip(np.split(values.T, ends), np.split(f.u.T, ends), strict=True)):
        vs, rows = f.v * f.s[k], len(x)
        total += np.nansum(w * (x - u @ vs.T) ** 2) + c.shrinkage * (u**2).sum()
        total += c.smoothness_weight * (np.diff(u, axis=0) ** 2).sum()
        if rows >= c.rank:
            total += c.uniqueness_weight * ((u - u @ f.q[k] @ f.h) ** 2).sum()
        else:
            total += c.l2_weight * (u**2).sum()
        if c.shrinkage:
            gram = (~np.isnan(x)).mean() * vs.T @ (w[:, None] * vs) / c.shrinkage
            total += c.shrinkage * rows * np.linalg.slogdet(np.eye(c.rank) + gram)[1]
        if graph and (g := matrices()[k]).any():
            m = f.m if graph.entity is not None else g @ coupling.entity_maps(graph, f.m)[k]
            g, m = g[g.any(1)], m[g.any(1)]
            heads = np.linalg.pinv(np.diag(g.sum(0))) @ g.T @ m
            total += c.graph_weight * ((g - m * f.s[k] @ f.r.T) ** 2).sum()
            total += c.relational_weight * ((heads + f.r - f.s[k]) ** 2).sum()
            total += c.l2_weight * (m**2).sum()
    return total + (c.l2_weight * (f.r**2).sum() if graph else 0)


@pytest.mark.parametrize(
    ("settings", "shared"),
    [(PAPER, False), (DEFAULT, True), (dataclasses.replace(PAPER, smoothness_weight=3.0), None)],
    ids=["paper", "default", "atom"],
)
def test_without_momentum_the_observed_loss_never_rises(settings, shared):
    settings, values = dataclasses.replace(settings, momentum=0.0), planted(LENGTHS)[1]
    graph = None if shared is None else links(shared)
    states = list(sweeps(settings, values, graph, 40))[1:]
    observed = np.array([observed_loss(settings, state, values, graph) for state in states])
    reported = np.array([state.loss for state in states])
    assert observed[-1] < 0.8 * observed[0] and (np.diff(observed) < 1e-5 * observed[1:]).all()
    # The reported loss also counts the filled cells, so it lies between one sweep's and the next's.
    assert (observed < reported * 1.0002).all() and (reported[1:] < observed[:-1] * 1.0002).all()


@pytest.mark.parametrize("settings", [PAPER, DEFAULT], ids=["paper", "default"])
def test_the_packed_solver_agrees_with_a_loop_over_items(settings):
    values = planted(LENGTHS)[1]
    first, *_, last = sweeps(settings, values, links(False), 9)
    series = np.split(np.float64(values.T), np.cumsum(LENGTHS)[:-1])
    g = [g[g.any(1)] if g.any() else None for g in matrices()]
    loop = Loop(settings, series, g, np.float64(first.v), np.float64(first.r))
    for _ in range(9):
        loop.sweep()
    for name in "svhr":
        np.testing.assert_allclose(getattr(last, name), getattr(loop, name), rtol=5e-3, atol=5e-3)
    np.testing.assert_allclose(last.u.T, np.concatenate(loop.u), rtol=5e-3, atol=5e-3)


def test_padding_changes_nothing():
    values = planted(LENGTHS)[1]
    none, much = (list(sweeps(DEFAULT, values, links(False), 9, n))[-1] for n in (1, 100))
    for a, b in zip(jax.tree.leaves(none), jax.tree.leaves(much), strict=True):
        np.testing.assert_allclose(np.abs(a), np.abs(b), rtol=1e-3, atol=1e-3)


def test_a_blank_is_not_a_zero():
    whole, values, _, _ = planted(LENGTHS, noise=0.01, blanks=0.3)
    errors, clean = [], dataclasses.replace(DEFAULT, noise_floor=0.003)
    for given in (
        values,
        np.where(np.isnan(values) & (np.arange(len(values))[:, None] > 0), 0, values),
    ):
        fit = fitting.fit(given, LENGTHS, None, clean, iterations=300)
        errors.append(np.abs(model(fit.factors, LENGTHS) - whole)[np.isnan(values)].mean())
    assert errors[0] < 0.12 and errors[1] > 3 * errors[0]


def test_the_fit_stops_on_convergence_or_at_the_limit_and_momentum_gets_there_sooner():
    values, settings = planted(LENGTHS)[1], dataclasses.replace(DEFAULT, tolerance=1e-4)
    fit = fitting.fit(values, LENGTHS, None, settings, iterations=500)
    changes = -np.diff(fit.losses) / fit.losses[1:]
    assert fit.factors.converged and changes[-1] < 1e-4 <= changes[:-1].min()
    short = fitting.fit(values, LENGTHS, None, settings, iterations=13)
    assert (
        not short.factors.converged and short.losses == fit.losses[:13] and len(short.seconds) == 13
    )
    plain = fitting.fit(values, LENGTHS, None, dataclasses.replace(settings, momentum=0.0))
    assert plain.losses[:5] == fit.losses[:5] and plain.losses[20] > fit.losses[20]


def test_the_solver_recovers_when_momentum_raises_the_loss():
    values = planted(LENGTHS)[1]
    wild = list(sweeps(dataclasses.replace(DEFAULT, momentum=2.0), values, None, 100))
    assert wild[6].loss > wild[5].loss and wild[-1].momentum < 1
    assert wild[-1].loss < 1.02 * fitting.fit(values, LENGTHS, None, DEFAULT).losses[-1]


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(QuatkgError, match="no longer finite"):
        fitting.fit(planted(LENGTHS)[1] * 1e30, LENGTHS, None, DEFAULT)


@pytest.mark.parametrize(
    ("settings", "step"),
    [(DEFAULT, solver.step), (PAPER, solver.step), (PAPER, baselines.parafac2_step)],
    ids=["default", "paper", "parafac2-als"],
)
def test_planted_factors_are_recovered(settings, step):
    lengths = np.arange(60, 120, 2)
    _, values, s, v = planted(lengths, 12, blanks=0.1)
    fit = fitting.fit(values, lengths, None, settings, step=step, iterations=2000).factors
    cosines = np.abs((v / np.linalg.norm(v, axis=0)).T @ (fit.v / np.linalg.norm(fit.v, axis=0)))
    match = cosines.argmax(1)
    assert sorted(match) == [0, 1, 2] and cosines.max(1).min() > 0.99
    strengths = components.strengths(fit, lengths)[:, match]
    assert np.diag(np.corrcoef(s.T, strengths.T), RANK).min() > 0.98


def test_parafac2_als_fits_as_well_as_tensorlys():
    lengths = np.arange(30, 70, 4)
    whole = planted(lengths, noise=0.3)[0]
    slices = np.split(np.float64(whole.T), np.cumsum(lengths)[:-1])
    _, errors = tensorly.decomposition.parafac2(
        slices, RANK, n_iter_max=200, random_state=0, return_errors=True
    )
    fit = fitting.fit(whole, lengths, None, PAPER, step=baselines.parafac2_step, iterations=200)
    error = np.linalg.norm(model(fit.factors, lengths) - whole)
    assert error / np.linalg.norm(whole) < errors[-1] * 1.001
    assert error**2 == pytest.approx(fit.losses[-1], rel=1e-3)
    grams = [u @ u.T for u in np.split(fit.factors.u, np.cumsum(lengths)[:-1], axis=1)]
    np.testing.assert_allclose(grams[1:], grams[:-1], rtol=1e-3, atol=1e-3 * grams[0].max())


def test_compressing_the_series_without_blanks_changes_nothing():
    values = planted(LENGTHS)[0]
    values[-1], values[:2, 45] = (
        values[0] - values[1],
        np.nan,
    )  # Rank-deficient, and one blank item.
    assert compression.compress(values, LENGTHS, True)[1].tolist() == [8, 1, 25, 2, 8, 8, 8, 8]
    fit = fitting.fit(values, LENGTHS, None, DEFAULT, iterations=9)
    *_, last = sweeps(DEFAULT, values, None, 9)
    np.testing.assert_allclose(fit.factors.u, last.u, atol=2e-3)
    assert fit.losses[-1] == pytest.approx(last.loss, rel=1e-4)


def test_an_informative_graph_beats_no_graph_and_a_shuffled_one():
    """Each item has three sparse rows, and its sector decides which component it follows."""
    rng, items = np.random.default_rng(0), np.arange(240)
    sector, lengths = items % RANK, np.full(len(items), 3)
    us = rng.normal(size=(len(items), 3, RANK)) * (np.eye(RANK) + 0.05)[sector, None]
    whole = np.float32(us.reshape(-1, RANK) @ rng.normal(size=(RANK, 10))).T
    whole += 0.15 * rng.standard_normal(whole.shape, np.float32)
    hidden = rng.random(whole.shape) < 0.7

    def error(entity):
        triples = np.stack([entity, 0 * items, items], axis=1) if len(entity) else None
        graph = None if triples is None else coupling.pack_links(triples, (RANK, 1, 240), True)
        fit = fitting.fit(np.where(hidden, np.nan, whole), lengths, graph, DEFAULT, iterations=300)
        return np.sqrt(((model(fit.factors, lengths) - whole)[hidden] ** 2).mean())

    assert error(sector) < 0.9 * min(error([]), error(rng.permutation(sector)))


@pytest.mark.parametrize("step", [solver.step, baselines.parafac2_step])
def test_no_two_batches_of_decompositions_can_run_at_once(step):
    """They would deadlock two cores. See `linalg.after`."""
    if jax.default_backend() != "cpu":
        pytest.skip("concerns LAPACK")
    data, graph = Layout.of(LENGTHS, 8).blocks(planted(LENGTHS)[1]), links(False)
    state = solver.init(DEFAULT, jax.random.key(0), data, graph)
    program = jax.jit(step, static_argnums=0).lower(DEFAULT, state, data, graph).compile().as_text()
    earlier, batches = {}, []
    for name, rest in re.findall(r"(%\S+) = (.*)", program[program.index("ENTRY") :]):
        operands = set(re.findall(r"%[\w.-]+", rest)) & earlier.keys()
        earlier[name] = operands.union(*map(earlier.get, operands))
        looped = re.search(r" while\(.*body=(%[\w.-]+)", rest)
        # A loop counts as the decompositions in its body.
        body = (
            program[program.index(f"\n{looped[1]} ") :].partition("\n}")[0]
            if looped
            else f"= {rest}"
        )
        if re.search(r"= \(?f32\[\d+,\d+,\d+\].*lapack", body):
            batches.append(name)
    assert len(batches) >= 3 and all(a in earlier[b] for a, b in itertools.pairwise(batches))
