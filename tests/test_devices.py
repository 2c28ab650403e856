"""Any number of devices gives one device's result, to rounding."""

import dataclasses
import functools
import math
import re

import chex
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import quatkg
from quatkg.completion import examples, known, losses, ranking, shards, softmax, training
from quatkg.completion.model import Sizes
from quatkg.completion.tquate import TQuatE
from quatkg.devices import Devices
from quatkg.factorization import baselines, coupling, fitting, solver
from quatkg.factorization.partition import Partition
from quatkg.system.threads import thread_map

pytestmark = pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")
QUERY = {"head": "Amber Bay", "relation": "visits", "time": "2024-01-05", "top": 20}


@pytest.fixture
def use(monkeypatch):
    return lambda count: monkeypatch.setattr(Devices, "visible", lambda: Devices(count))


def one_step(model, count, facts):
    """The compiled step of plain gradient descent, and its arguments."""
    state = training.trainer(model, optax.sgd(1.0)).init(jax.random.key(0))
    model = model.clone(devices=Devices(count))
    step = model.devices.compiled(training.trainer(model, optax.sgd(1.0)).step, 0, 1, 1)
    batch = examples.training_examples(facts, model.sizes, group=2)
    return model, step, (shards.split(model, state), batch)


def random_facts(sizes, count):
    limits = [sizes.entities, sizes.relations, sizes.entities, sizes.times]
    return np.random.default_rng(0).integers(limits, size=(count, 4), dtype=np.int32)


# Five entities leave the fourth device with none. With 101, penalties are taken on the batch.
@pytest.mark.parametrize(("count", "entities", "facts"), [(4, 5, 20), (3, 101, 4)])
def test_a_step_and_the_ranks_are_one_devices(count, entities, facts):
    whole = TQuatE(Sizes(entities, 2, 3), 8, 0.1, init_scale=0.5, duality_weight=0.1)
    facts, results = random_facts(whole.sizes, facts), []
    for n in (1, count):
        model, step, inputs = one_step(whole, n, facts)
        state, loss = step(*inputs)
        ranks = ranking.rank_facts(
            model, state.params, facts, known.index_facts(facts, model.sizes)
        )
        results.append((shards.joined(model, state.params), model.devices.first(loss), ranks))
    chex.assert_trees_all_close(*results, atol=2e-6, rtol=2e-6)


@pytest.mark.parametrize("count", [1, 2])
def test_scoring_a_batch_in_chunks_changes_nothing(count, monkeypatch):
    whole, results = TQuatE(Sizes(11, 2, 3), 8, init_scale=0.5), []
    for most_scores in (2**27, 35):
        monkeypatch.setattr(softmax, "_MOST_SCORES", most_scores)
        model, step, inputs = one_step(whole, count, random_facts(whole.sizes, 7))
        results.append(step(*inputs))
    assert len(inputs[1].head) % softmax.most_queries(model) > 0
    chex.assert_trees_all_close(*results, atol=2e-6, rtol=2e-6)


def head_norms(model, params, batch, key):
    return losses.loss(model, params, batch) + (params["entity"][batch.head] ** 2).mean()


@pytest.mark.parametrize(
    ("optimizer", "objective"),
    [
        (optax.chain(optax.clip_by_global_norm(0.01), optax.sgd(1.0, momentum=0.5)), None),
        (optax.adafactor(0.1, min_dim_size_to_factor=2), head_norms),
    ],
    ids=["clipped", "factored"],
)
def test_an_optimiser_or_objective_that_reads_across_rows_sees_the_whole_table(
    optimizer, objective
):
    whole, results = TQuatE(Sizes(5, 2, 3), 8, init_scale=0.5), []
    start = training.trainer(whole, optimizer).init(jax.random.key(0))
    batch = examples.training_examples(random_facts(whole.sizes, 7), whole.sizes)
    for model in (whole, whole.clone(devices=Devices(2))):
        step = model.devices.compiled(
            training.trainer(model, optimizer, objective=objective).step, 0, 1, 1
        )
        state = step(step(shards.split(model, start), batch)[0], batch)[0]
        results.append(shards.joined(model, state))
    np.testing.assert_allclose(*state.params["relation"], atol=1e-6)
    chex.assert_trees_all_close(*results, atol=1e-5)


def test_threads_stay_on_the_chosen_device():
    with jax.default_device(chosen := jax.devices()[2]):
        assert thread_map(lambda _: jax.numpy.ones(1).device, range(3)) == [chosen] * 3
        assert Devices.visible().local() == [chosen]


def test_each_device_holds_its_share_and_only_batches_cross():
    whole = TQuatE(Sizes(4001, 50, 300), 16, duality_weight=0.1)
    model, step, (state, batch) = one_step(whole, 4, random_facts(whole.sizes, 5))
    held = [shard.data.shape for shard in state.params["entity"].addressable_shards]
    assert held == [(1, 1001, 4, 4)] * 4
    program = step.lower(state, batch).compile().as_text()
    crossing = re.findall(r"= (.*?) (?:all-\S+|collective-\S+|reduce-scatter\S*)\(", program)
    sizes = [
        math.prod(map(int, re.findall(r"\d+", s)))
        for s in re.findall(r"\[.*?\]", str(crossing)[1:])
    ]
    assert max(sizes) == batch.answers.size * model.dim


def test_copies_of_a_repeated_table_that_drift_are_made_equal():
    model = TQuatE(Sizes(4, 1, 1), 4, devices=Devices(2))
    tables = model.devices.put(
        lambda k: {"entity": np.float32([[[k]]]), "relation": np.float32([k])}
    )
    after = model.devices.compiled(shards.agreed, 1, 1, 0)(model, tables)
    assert after["entity"].ravel().tolist() == [0, 1] and after["relation"].tolist() == [[1], [1]]


def assert_same_run(run, expected):
    chex.assert_trees_all_close(run.params, expected.params, atol=2e-3)
    for found, wanted in zip(run.history, expected.history, strict=True):
        assert found["loss"] == pytest.approx(wanted["loss"], rel=1e-4)
    for name in ("valid", "test", "test_embedding", "test_calibration"):
        assert run.metrics[name] == pytest.approx(expected.metrics[name], abs=2e-3)
    pd.testing.assert_frame_equal(run.predict(**QUERY), expected.predict(**QUERY), atol=1e-4)


def test_a_run_resumes_and_opens_on_other_numbers_of_devices(use, tiny_config, saved_run, tmp_path):
    expected = quatkg.load(saved_run)
    use(3)
    assert quatkg.train(tiny_config(train__epochs=2), workdir=tmp_path).metrics["devices"] == 3
    use(2)
    assert_same_run(quatkg.train(tiny_config(), workdir=tmp_path), expected)
    use(4)
    run = quatkg.load(tmp_path)
    assert run.metrics["devices"] == 4 and run.model == expected.model
    assert_same_run(run, expected)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=12), st.integers(1, 5))
def test_items_are_shared_out_by_rows(lengths, count):
    lengths = np.array(lengths)
    shares = Partition(lengths, 3, None, count)
    parts = [layout.lengths for layout in shares.layouts]
    assert shares.items.join(parts).tolist() == lengths.tolist()
    assert max(part.sum() for part in parts) <= lengths.sum() / count + lengths.max()
    rows = np.arange(lengths.sum(), dtype=np.float32)[None]
    packed = [np.asarray(shares.factors({"u": rows}, k)["u"]) for k in range(count)]
    np.testing.assert_array_equal(shares.joined("u", packed), rows)


def panel(lengths):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((6, 3)) @ rng.standard_normal((3, sum(lengths)))
    values += 0.3 * rng.standard_normal(values.shape)
    return np.where(rng.random(values.shape) < 0.1, np.nan, values).astype(np.float32)


@pytest.mark.parametrize(
    ("count", "lengths", "graph", "step", "changes"),
    [
        (2, [40, 2, 25, 9, 31], "per-item", solver.step, {"smoothness_weight": 1.0}),
        (4, [90, 12, 10], "shared", solver.step, {}),
        (3, [40, 8, 25, 9, 31], None, baselines.parafac2_step, {"momentum": 0.0}),
    ],
)
def test_a_factorization_and_its_continuation_are_one_devices(count, lengths, graph, step, changes):
    sizes = 30, 4, len(lengths)
    # The first item has no links.
    triples = np.random.default_rng(0).integers([0, 0, 1], sizes, size=(60, 3))
    links = graph and coupling.pack_links(triples, sizes, graph == "shared")
    fit = functools.partial(fitting.fit, panel(lengths), np.array(lengths), links, step=step)
    results = []
    for n in (1, count):
        settings = solver.Settings(rank=3, tolerance=0.0, devices=Devices(n), **changes)
        first = fit(settings, iterations=6)
        second = fit(settings, iterations=3, start=first.factors)
        results.append((second.factors, np.array(first.losses + second.losses)))
    chex.assert_trees_all_close(*results, atol=5e-3, rtol=2e-3)
    np.testing.assert_allclose(results[0][1], results[1][1], rtol=1e-4)


def test_a_sweep_sends_only_shared_sums_and_takes_one_decomposition_at_a_time():
    lengths, devices = np.full(200, 20), Devices(2)
    settings, shares = solver.Settings(rank=3), Partition(lengths, 6, None, 2)
    data = devices.put(functools.partial(shares.blocks, panel(lengths), 0 * lengths))
    state = jax.vmap(functools.partial(solver.init, settings, jax.random.key(0)))(data)
    settings = dataclasses.replace(settings, devices=devices)
    program = devices.compiled(solver.step, 1, 2, 0).lower(settings, state, data).as_text()
    sent = re.findall(r"all_reduce.*?\}\) : \((.*?)\)", program, re.DOTALL)
    assert set(sent) == {f"tensor<{shape}f32>" for shape in ("", "6x", "3x3x", "6x3x")}
    if jax.default_backend() == "cpu":  # A batch could deadlock. See `linalg.batched`.
        assert set(re.findall(r'num_batch_dims = "(\d)"', program)) == {"0"}
