"""A researcher's own fields, optimisers, objectives and updates."""

import json

import chex
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from folders import training_flags

import quatkg
from quatkg import QuatkgError
from quatkg.completion import catalog, examples, losses, training
from quatkg.completion.model import Sizes, register
from quatkg.completion.tquate import TQuatE
from quatkg.factorization import baselines, coupling, fitting, solver, updates
from quatkg.factorization.packing import Layout
from quatkg.factorization.state import Settings, lemmas
from quatkg.system import store

MODEL_FILE = """
import quatkg
from quatkg.completion.model import register
from quatkg.completion.tquate import TQuatE


@register("gained")
class Gained(TQuatE):
    gain: float = 1
    traced = (*TQuatE.traced, "gain")

    def __call__(self, head, relation, time):
        vectors, timed = super().__call__(head, relation, time)
        return self.gain * vectors, timed


def get_config():
    config = quatkg.load_config("facts", {"model.name": "gained"})
    config.model.gain = 2.0
    return config
"""


@pytest.fixture
def compiled():
    """The names of the functions that are handed to the compiler from here on."""
    names = []

    def note(event, _, fun_name="", **__):
        names.extend([fun_name] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


def test_a_files_model_has_its_own_field_and_every_command(
    command, tiny_config, own_models, tmp_path
):
    (tmp_path / "mine.py").write_text(MODEL_FILE)
    flags = [f for f in training_flags(tiny_config(), tmp_path / "W")[1:] if "model.name" not in f]
    file, workdir = f"--config={tmp_path}/mine.py", f"--workdir={tmp_path}/W"
    status, metrics, _ = command(file, *flags, "--config.model.gain=3")
    assert status == 0 and quatkg.load(tmp_path / "W").model.gain == 3
    assert "model.gain=3.0, not 2.0" in command(file, *flags)[2]
    del catalog.MODELS["gained"]
    assert "Give the file that defines it as --config" in command("evaluate", workdir)[2]
    assert json.loads(command("evaluate", workdir, file)[1]) == json.loads(metrics)

    config = tiny_config(model__name="gained")
    table = quatkg.sweep(config, "model.gain=1,0.01")
    assert table["test_mean"][0] > table["test_mean"][1]
    with pytest.raises(QuatkgError, match="model.gain must be left as it is: tquate has no such"):
        quatkg.train(tiny_config(model__gain=5.0))


def test_models_that_share_a_fields_name_keep_their_own_defaults(own_models, tiny_config):
    config = tiny_config()
    for name, default in (("first", 1), ("second", 2)):
        register(name)(type(name, (TQuatE,), {"__annotations__": {"depth": int}, "depth": default}))
    for name, default in (("first", 1), ("second", 2)):
        config.model.name = name
        assert quatkg.runs.config.checked_config(config).model.depth == default


def test_a_grid_over_the_weights_compiles_once(tiny_config, compiled):
    table = quatkg.synthetic_stocks(items=14, days=80, features=6)[0]
    series = quatkg.load_config("table", {"model.rank": 4})
    grids = "model.embedding_weight=0,0.2 model.time_weight=0.1 train.learning_rate=0.3"
    for config, data, grid in (
        (tiny_config(), None, grids),
        (series, table, "model.uniqueness_weight=0,3 model.l2_weight=1 model.momentum=0.1"),
    ):
        quatkg.sweep(config, "seed=0", data)
        compiled.clear()
        assert quatkg.sweep(config, grid, data)["valid_mean"].nunique() == 2 and not compiled
    jax.jit(lambda x: x + 1)(0)
    assert compiled


def dropout(model, params, batch, key):
    kept = jax.random.bernoulli(key, 0.9, params["relation"].shape)
    return losses.loss(model, params | {"relation": kept * params["relation"]}, batch)


def test_an_own_optimiser_and_objective_resume_exactly_and_are_defended(
    tiny_config, saved_run, tmp_path
):
    own = {"optimizer": optax.adam(optax.linear_schedule(0.1, 0.05, 30)), "objective": dropout}
    quatkg.train(tiny_config(train__epochs=2), workdir=tmp_path, **own)
    for other in ({}, own | {"optimizer": optax.sgd(0.1)}):
        with pytest.raises(QuatkgError, match="another optimiser or objective"):
            quatkg.train(tiny_config(), workdir=tmp_path, **other)
    resumed = quatkg.train(tiny_config(), workdir=tmp_path, **own)
    chex.assert_trees_all_close(
        resumed.params, quatkg.train(tiny_config(), **own).params, atol=1e-6
    )
    opened, query = (
        quatkg.load(tmp_path),
        {"head": "Amber Bay", "relation": "visits", "time": "2024-01-05"},
    )
    assert opened.metrics["test"]["mrr"] > 0.35 and opened.metrics != quatkg.load(saved_run).metrics
    pd.testing.assert_frame_equal(opened.predict(**query), resumed.predict(**query))


@pytest.mark.parametrize(
    "optimizer",
    [optax.lbfgs(), optax.noisy_sgd(0.1, key=0), optax.adam(0.1, mu_dtype="bfloat16")],
    ids=["line search", "key", "bfloat16"],
)
def test_any_optimisers_state_steps_and_is_stored(optimizer, tmp_path):
    model = TQuatE(Sizes(3, 1, 2), 4, init_scale=0.5)
    trainer = training.trainer(
        model, optimizer, objective=lambda _, p, *__: (p["entity"] ** 2).sum()
    )
    batch = examples.training_examples(np.int32([[0, 0, 1, 1]]), model.sizes)
    state, first = jax.jit(trainer.step)(jax.jit(trainer.init)(jax.random.key(0)), batch)
    store.save(tmp_path / "state.npz", state)
    back = store.like(jax.eval_shape(lambda: state), store.load(tmp_path / "state.npz"))
    chex.assert_trees_all_equal(back, state)
    assert (state.params["entity"] ** 2).sum() < first


LENGTHS = np.array([30, 12, 25])
VALUES = np.random.default_rng(0).standard_normal((5, 67), np.float32)


@pytest.mark.parametrize("name", lemmas()._fields)
def test_a_step_is_made_of_each_update(name):
    """What a replacement adds must be left in the step once its unused parts are dropped."""
    triples, data = np.array([[0, 0, 0], [1, 1, 2]]), Layout.of(LENGTHS, 5).blocks(VALUES)
    links, lemma = (
        coupling.pack_links(triples, (2, 2, 3), name == "shared_m"),
        getattr(lemmas(), name),
    )
    settings = Settings(rank=2, updates=lemmas(**{name: lambda *args: lemma(*args) + 12345.0}))
    state = jax.eval_shape(solver.init, settings, jax.random.key(0), data, links)
    assert "1.234500e+04" in jax.jit(solver.step).lower(settings, state, data, links).as_text()


def test_a_replaced_update_holds_in_a_fit_of_whole_series():
    settings = Settings(
        rank=2, momentum=0.0, updates=lemmas(u=lambda *a: updates.update_u(*a).clip(0))
    )
    u = fitting.fit(VALUES, LENGTHS, None, settings, iterations=5).factors.u
    assert u.min() == 0 and u.max() > 0


METHOD_FILE = """
import quatkg
from quatkg.factorization import baselines, updates

baselines.register("positive", v=lambda *args: abs(updates.update_v(*args)))
get_config = lambda: quatkg.load_config("table", {"model.name": "positive", "model.momentum": 0})
"""


def test_a_files_method_fits_and_streams(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(baselines.METHODS, "positive", None)
    (tmp_path / "mine.py").write_text(METHOD_FILE)
    table = pd.DataFrame(VALUES.T).add_prefix("x").assign(item="a", time=range(67))
    table[60:].to_csv("new.csv", index=False)
    assert quatkg.train("mine.py", table[:60], workdir="W").fitted.factors.v.min() >= 0
    del baselines.METHODS["positive"]
    assert "--config" in command("update", "--workdir=W", "--input=new.csv")[2]
    assert command("update", "--workdir=W", "--input=new.csv", "--config=mine.py")[0] == 0
    assert quatkg.load("W").fitted.factors.v.min() >= 0


def test_shapes_are_checked_by_chex_and_by_the_annotations():
    with pytest.raises(TypeError, match="norms"):
        updates.update_h(np.ones((3, 2, 2)), np.ones(4))
    with pytest.raises(AssertionError, match="Chex"):
        updates.update_v(
            updates.SeriesSums(np.ones((3, 2, 2)), np.ones((3, 4, 2))),
            np.ones((3, 2)),
            np.ones(5),
            0.0,
        )
