"""Lemmas 1 to 7 against the loss, written out as the paper has it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from quatkg.factorization import coupling, solver, updates
from quatkg.factorization.updates import GraphSums, GraphWeights, SeriesSums

RANK, FEATURES, RELATIONS, ENTITIES = 3, 5, 4, 30
WEIGHT = GraphWeights(graph=0.7, relational=1.3, l2=0.2)
UNIQUENESS, RIDGE = 2.0, 0.6
ROWS, NORMS = (7, 12, 9), (7.0, 12.0, 9.0)


@pytest.fixture(autouse=True)
def doubles():
    with jax.enable_x64(), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture
def problem():
    """Three items, of which the last has no links. No item uses every relation."""
    rng = np.random.default_rng(0)
    members = [rng.choice(ENTITIES, n, replace=False) for n in (20, 2)]
    members = [np.sort(rows) for rows in members] + [np.arange(0)]
    g = [(rng.random((len(rows), RELATIONS)) < 0.3).astype(float) for rows in members]
    for k, links in enumerate(g[:2]):
        links[:, k], links[:, 2] = 0, np.maximum(links[:, 2], links[:, [1 - k, 3]].sum(1) == 0)
    data = {"x": [rng.normal(size=(n, FEATURES)) for n in ROWS], "g": g, "members": members}
    data["w"] = rng.uniform(0.5, 3, FEATURES)
    factors = {
        "u": [rng.normal(size=(n, RANK)) for n in ROWS],
        "q": [n**0.5 * np.linalg.qr(rng.normal(size=(n, RANK)))[0] for n in ROWS],
        "m": [rng.normal(size=(len(rows), RANK)) for rows in members],
        "s": rng.normal(size=(3, RANK)),
        "v": rng.normal(size=(FEATURES, RANK)),
        "r": rng.normal(size=(RELATIONS, RANK)),
        "h": rng.normal(size=(RANK, RANK)),
    }
    return data, factors


def loss(f, data):
    total = WEIGHT.l2 * sum((f[name] ** 2).sum() for name in "svr")
    for x, g, u, q, m, s in zip(data["x"], data["g"], f["u"], f["q"], f["m"], f["s"], strict=True):
        total += (data["w"] * (x - u @ jnp.diag(s) @ f["v"].T) ** 2).sum()
        total += UNIQUENESS * ((u - q @ f["h"]) ** 2).sum() + RIDGE * (u**2).sum()
        if len(g):
            heads = np.linalg.pinv(np.diag(g.sum(0))) @ g.T @ m
            total += WEIGHT.graph * ((g - m @ jnp.diag(s) @ f["r"].T) ** 2).sum()
            total += (
                WEIGHT.relational * ((heads + f["r"] - s) ** 2).sum() + WEIGHT.l2 * (m**2).sum()
            )
    return total


def updated(name, f, data):
    def stacked(parts):
        return jax.tree.map(lambda *arrays: jnp.stack(arrays), *parts)

    s, v, r, h, w = f["s"], f["v"], f["r"], f["h"], data["w"]
    series = stacked([SeriesSums(u.T @ u, x.T @ u) for x, u in zip(data["x"], f["u"], strict=True)])
    pairs = zip(data["g"], f["m"], strict=True)
    graph = stacked([GraphSums(m.T @ m, g.T @ m, updates.inverse_degree(g)) for g, m in pairs])
    match name:
        case "u":
            items = zip(data["x"], f["q"], s, strict=True)
            return [updates.update_u(x, q @ h, s, v, w, UNIQUENESS, RIDGE) for x, q, s in items]
        case "s":
            update = jax.vmap(updates.update_s, (0, None, None, None, (0, None, None)))
            return update(series, v, w, WEIGHT.l2, (graph, r, WEIGHT))
        case "v":
            return updates.update_v(series, s, w, WEIGHT.l2)
        case "h":
            qu = jnp.stack([q.T @ u for q, u in zip(f["q"], f["u"], strict=True)])
            return updates.update_h(qu, jnp.array(NORMS))
        case "m":
            return [updates.update_m(data["g"][k], s[k], r, WEIGHT) for k in (0, 1)] + f["m"][2:]
        case "r":
            return updates.update_r(graph, s, WEIGHT)


def size(tree):
    return sum(float((leaf**2).sum()) for leaf in jax.tree.leaves(tree)) ** 0.5


@pytest.mark.parametrize("name", "usvhmr")
def test_the_gradient_vanishes_after_each_update(problem, name):
    data, factors = problem
    gradient = jax.jit(jax.grad(lambda value: loss(factors | {name: value}, data)))
    assert size(gradient(factors[name])) > 1
    assert size(gradient(jax.jit(lambda: updated(name, factors, data))())) < 1e-8


def test_q_is_the_procrustes_optimum(problem):
    _, f = problem
    for u in f["u"]:
        best = scipy.linalg.polar(u @ f["h"].T)[0]
        np.testing.assert_allclose(updates.update_q(u, f["h"]), best, atol=1e-9)


def test_q_stays_orthonormal_in_float32_when_u_and_h_are_ill_scaled(problem):
    _, f = problem
    u, h = (np.float32(a * [100, 1, 0.1]) for a in (f["u"][1], f["h"]))
    q = updates.update_q(u, h)
    assert q.dtype == np.float32
    np.testing.assert_allclose(q.T @ q, np.eye(RANK), atol=1e-4)


def test_m_matches_scipys_sylvester_solver(problem):
    data, f = problem
    for g, s in zip(data["g"][:2], f["s"], strict=False):
        mean, rs = g @ np.linalg.pinv(np.diag(g.sum(0))), f["r"] * s
        expected = scipy.linalg.solve_sylvester(
            WEIGHT.relational * mean @ mean.T + WEIGHT.l2 * np.eye(len(g)),
            WEIGHT.graph * rs.T @ rs,
            WEIGHT.graph * g @ rs + WEIGHT.relational * mean @ (s - f["r"]),
        )
        np.testing.assert_allclose(updates.update_m(g, s, f["r"], WEIGHT), expected, atol=1e-9)


def packed(data, shared):
    triples = [
        (members[row], relation, k)
        for k, (g, members) in enumerate(zip(data["g"], data["members"], strict=True))
        for row, relation in np.argwhere(g)
    ]
    return coupling.pack_links(np.array(triples), (ENTITIES, RELATIONS, 3), shared)


def test_packed_links_give_each_item_the_same_m(problem):
    data, f = problem
    links = packed(data, shared=False)
    settings = solver.Settings(RANK, WEIGHT.graph, WEIGHT.relational, l2_weight=WEIGHT.l2)
    maps = coupling.entity_maps(
        links, solver.update_entities(settings, links, None, f["s"], f["r"])
    )
    for g, z, m in zip(data["g"], maps, updated("m", f, data), strict=True):
        np.testing.assert_allclose(g @ z, m, atol=1e-5)


def test_the_shared_table_minimises_the_same_loss(problem):
    data, f = problem
    links = packed(data, shared=True)

    @jax.jit
    def shared(table):
        return loss(f | {"m": [table[rows] for rows in data["members"]]}, data)

    update = jax.jit(
        lambda m, n: coupling.update_shared_m(links, m, f["s"], f["r"], WEIGHT, steps=n)
    )
    start = np.random.default_rng(1).normal(size=(ENTITIES, RANK))
    assert shared(update(start, 100)) < shared(update(start, 3)) < shared(start)
    assert size(jax.grad(shared)(update(start, 100))) < 1e-6 * size(jax.grad(shared)(start))


def test_updates_can_be_differentiated(problem):
    data, f = problem

    def energy(s):
        u = updates.update_u(data["x"][0], f["q"][0], s, f["v"], data["w"], UNIQUENESS)
        return (updates.update_q(u, f["h"]) * f["u"][0]).sum()

    s, nudge = f["s"][0], 1e-6 * np.eye(RANK)
    slopes = jax.jit(jax.vmap(lambda d: (energy(s + d) - energy(s - d)) / 2e-6))(nudge)
    np.testing.assert_allclose(jax.jit(jax.grad(energy))(s), slopes, rtol=1e-5, atol=1e-7)
