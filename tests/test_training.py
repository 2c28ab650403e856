import collections
import dataclasses
import functools
import re

import chex
import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import quatkg
from quatkg.completion import catalog, examples, losses, training
from quatkg.completion.model import Sizes, register
from quatkg.completion.tquate import TQuatE
from quatkg.runs.facts import epochs, hardware

MODEL = TQuatE(Sizes(6, 2, 3), 8, init_scale=0.3)
FACTS = np.random.default_rng(0).integers([6, 2, 6, 3], size=(20, 4), dtype=np.int32)
DATA = examples.training_examples(FACTS, MODEL.sizes)


@given(st.integers(1, 20), st.integers(1, 50), st.integers(1, 4))
def test_an_epoch_holds_every_fact_once_in_each_direction(count, batch_size, group):
    data = jax.device_get(examples.training_examples(FACTS[:count], MODEL.sizes, group))
    order = examples.epoch_order(len(data.head), batch_size, seed=0, epoch=1).ravel()
    seen = collections.Counter()
    for h, r, time, tails, weights in zip(
        *(field[order[order >= 0]] for field in data), strict=True
    ):
        for t, weight in zip(tails, weights, strict=True):
            seen[h, r, t, time] += weight
    both = examples.with_reciprocals(FACTS[:count], MODEL.sizes)
    assert +seen == collections.Counter(map(tuple, both))


def test_padding_changes_neither_loss_nor_gradients():
    params = training.trainer(MODEL, training.adagrad()).init(jax.random.key(0)).params
    loss = jax.jit(jax.value_and_grad(functools.partial(losses.loss, MODEL)))
    plain, padded = (
        loss(params, examples.take(DATA, np.array(r))) for r in ([3, 5], [3, 5, -1, -1])
    )
    chex.assert_trees_all_close(plain, padded, atol=1e-6)


def test_adagrad_takes_a_full_first_step_on_a_tiny_gradient():
    optimizer, grads = training.adagrad(0.1), np.float32([1e-7, -1e-3, 0])
    np.testing.assert_allclose(
        optimizer.update(grads, optimizer.init(grads))[0], [-0.1, 0.1, 0], rtol=1e-4
    )


def test_a_step_over_a_named_axis_equals_the_step_on_the_whole_batch():
    whole, split = (training.trainer(MODEL, optax.sgd(0.1), axis_name=axis) for axis in (None, "i"))
    state, rows = whole.init(jax.random.key(0)), np.array([0, 1, 2, 3, 4, -1, -1, -1, -1])
    batch = examples.take(DATA, rows)
    shards = jax.tree.map(lambda x: x.reshape(3, 3, *x.shape[1:]), batch)
    mapped = jax.jit(jax.vmap(split.step, (None, 0), axis_name="i"))(state, shards)
    first = jax.tree.map(lambda x: x[0], mapped)
    chex.assert_trees_all_close(first, jax.jit(whole.step)(state, batch), atol=1e-6)


def test_splitting_an_epoch_into_scans_changes_nothing(monkeypatch):
    trainer, results = training.trainer(MODEL, training.adagrad()), []
    for flops in (1e15, 2e6):
        monkeypatch.setattr(epochs, "_FLOPS_PER_SCAN", {"cpu": flops, "accelerator": flops})
        state, lengths = trainer.init(jax.random.key(0)), []
        run_epoch = epochs.EpochRunner(
            MODEL, epochs.Recipe("float32", 0.1), state, lambda _: DATA, 6, 0
        )
        after, loss, _ = run_epoch(state, 1, lengths.append)
        assert state.params["entity"].is_deleted()
        results.append((after.params, loss))
    assert lengths == [4, 3]
    chex.assert_trees_all_close(*results, atol=1e-5)


@pytest.mark.skipif(
    jax.default_backend() != "cpu" or hardware.fastest_precision() != "bfloat16",
    reason="needs a CPU with bfloat16",
)
def test_the_compiled_step_multiplies_in_bfloat16_with_no_transposed_left_operand():
    trainer = training.trainer(TQuatE(Sizes(700, 2, 3), 256), training.adagrad(), "bfloat16")
    state, order = jax.eval_shape(trainer.init, jax.random.key(0)), np.zeros((2, 200), np.int32)
    text = (
        jax.jit(functools.partial(training.scan_steps, trainer))
        .lower(state, DATA, order)
        .compile()
        .as_text()
    )
    products = re.findall(r" dot\((%\S+), (%\S+)\), lhs_contracting_dims=\{(\d)\}", text)
    assert len(products) == 3
    for left, right, axis in products:
        assert f"{left} = bf16" in text and f"{right} = bf16" in text and axis == "1"


def test_the_demo_learns_what_the_same_model_without_time_cannot(own_models):
    @register("timeless")
    class Timeless(TQuatE):
        def __call__(self, head, relation, time):
            return super().__call__(head, relation, 0 * time)

    settings = ({"model.name": name, "rerank.enabled": False} for name in ("tquate", "timeless"))
    timed, timeless = (
        quatkg.train(quatkg.load_config("demo", each)).metrics["test"]["mrr"] for each in settings
    )
    assert timed > 0.9
    assert timeless < timed - 0.25


@pytest.mark.parametrize("name", sorted(catalog.MODELS))
def test_every_model_trains_and_reopens(name, tiny_config, tmp_path):
    run = quatkg.train(tiny_config(model__name=name, train__epochs=10), workdir=tmp_path)
    assert run.metrics["test"]["mrr"] > 0.35  # Chance is 0.18.
    assert quatkg.load(tmp_path).metrics == run.metrics


def test_early_stopping_keeps_the_best_parameters(tiny_config):
    run = quatkg.train(tiny_config(train__epochs=500, train__patience=3))
    curve = [line["valid_mrr"] for line in run.history]
    assert len(curve) == run.best_epoch + 3 < 500
    assert run.metrics["valid"]["mrr"] == max(curve) == curve[run.best_epoch - 1]


def test_test_facts_change_neither_training_nor_validation(tiny_config, facts):
    graph = quatkg.load_facts(facts)
    # Other answers to the validation queries: a filter that used them would lift its MRR.
    rivals = np.concatenate(
        [(graph.splits["valid"] + np.int32([0, 0, n, 0])) % 20 for n in range(1, 9)]
    )
    other = dataclasses.replace(graph, splits={**graph.splits, "test": rivals})
    first, second = (quatkg.train(tiny_config(), data) for data in (graph, other))
    chex.assert_trees_all_close(
        first.params, second.params, atol=0 if jax.default_backend() == "cpu" else 1e-3
    )
    assert first.metrics["valid"] == second.metrics["valid"]
    assert first.history[-1]["valid_mrr"] == second.history[-1]["valid_mrr"]


def test_three_facts_at_one_time_are_enough(tiny_config, facts):
    run = quatkg.train(tiny_config(), facts.head(3).assign(time="2024"))
    assert np.isfinite([line["loss"] for line in run.history]).all()
    assert 0 < run.metrics["test"]["mrr"] <= 1


def test_a_model_too_large_is_refused_with_its_size(tiny_config, tmp_path):
    with pytest.raises(quatkg.QuatkgError, match=r"needs about [\d,.]+ GB.*model.dim"):
        quatkg.train(tiny_config(model__dim=400_000_000), workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
