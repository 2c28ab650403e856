import jax
import numpy as np
import pytest
import reference

from quatkg.completion import catalog, examples, losses, scoring
from quatkg.completion.model import Sizes, init_params, queries
from quatkg.completion.tquate import TQuatE
from quatkg.quaternion import conjugate, hamilton


def random_params(model):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: init_params(model, jax.random.key(0)))
    return {name: rng.normal(0, 0.6, table.shape) for name, table in shapes.items()}


def random_facts(sizes, count):
    highs = [sizes.entities, sizes.relations, sizes.entities, sizes.times]
    return np.random.default_rng(1).integers(highs, size=(count, 4), dtype=np.int32)


def score_matrix(model, params, relation, time):
    """scores[h, t] for one relation and time."""
    heads, params = np.arange(model.sizes.entities), jax.device_put(params)
    vectors = queries(model, params, heads, 0 * heads + relation, 0 * heads + time)
    return np.asarray(scoring.scores(vectors, params["entity"]))


@pytest.mark.parametrize("periodic", [True, False])
def test_scores_match_the_float64_version(periodic):
    model = TQuatE(Sizes(7, 2, 9), 12, periodic=periodic)
    params = random_params(model)
    assert ("phase" in params) == periodic
    expected = [reference.scores(params, head, 3, 4) for head in range(7)]
    np.testing.assert_allclose(score_matrix(model, params, 3, 4), expected, atol=1e-5)


# The sizes take each side of every "table or batch" choice.
@pytest.mark.parametrize(
    ("sizes", "count", "group", "settings"),
    [
        (Sizes(4, 2, 3), 12, 1, {}),
        (Sizes(3, 1, 2), 12, 3, {"embedding_power": 3, "time_power": 2, "smooth_apart": True}),
        (Sizes(3, 1, 2), 12, 3, {"embedding_power": 2, "duality_weight": 0.04}),
        (Sizes(17, 2, 9), 3, 1, {"embedding_power": 3}),
        (Sizes(17, 2, 9), 2, 2, {"periodic": False, "time_power": 3, "duality_weight": 0.04}),
    ],
)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-5), ("bfloat16", 2e-2)])
def test_loss_and_gradients_match_the_float64_version(
    sizes, count, group, settings, precision, tolerance
):
    paper = {"embedding_power": 4, "time_power": 4, "smooth_apart": False, "duality_weight": 0}
    model = TQuatE(sizes, 8, embedding_weight=0.05, time_weight=0.03, **paper | settings)
    params, facts = random_params(model), random_facts(sizes, count)
    both = [*facts, *((t, r + sizes.relations, h, time) for h, r, t, time in facts)]
    batch = examples.training_examples(facts, sizes, group)
    ours = jax.jit(jax.value_and_grad(lambda params: losses.loss(model, params, batch, precision)))
    value, grads = ours(params)

    np.testing.assert_allclose(value, reference.loss(model, params, both), rtol=tolerance)
    for name, expected in reference.gradient(
        lambda p: reference.loss(model, p, both), params
    ).items():
        np.testing.assert_allclose(grads[name], expected, atol=tolerance * np.abs(expected).max())


class TestRelationPatterns:
    """The paper's Propositions 1 to 5, by the constructions in its appendix."""

    model = TQuatE(Sizes(6, 2, 2), 16)

    @pytest.fixture
    def params(self):
        params = random_params(self.model)
        return {**params, "phase": 0 * params["phase"]}

    def matrix(self, params, relation, time=0):
        return score_matrix(self.model, params, relation, time)

    def test_a_real_relation_is_symmetric(self, params):
        params["relation"][0, 1:], params["phase"][0, 0] = 0, 0.7
        scores = self.matrix(params, 0)
        np.testing.assert_allclose(scores, scores.T, atol=1e-5)
        assert np.abs(scores).max() > 0.5

    def test_an_imaginary_relation_is_asymmetric(self, params):
        params["relation"][0, 0], params["phase"][0, 1:] = 0, 0.7
        scores = self.matrix(params, 0)
        np.testing.assert_allclose(scores, -scores.T, atol=1e-5)
        assert np.abs(scores).max() > 0.5

    def test_the_conjugate_is_the_inverse(self, params):
        assert not np.allclose(self.matrix(params, 1), self.matrix(params, 0).T, atol=0.1)
        params["relation"][1] = conjugate(params["relation"][0])
        np.testing.assert_allclose(self.matrix(params, 1), self.matrix(params, 0).T, atol=1e-5)

    def test_the_product_is_the_composition(self, params):
        params["relation"][2] = hamilton(params["relation"][0], params["relation"][1])
        bound, now = self.model.bind({"params": jax.device_put(params)}), np.zeros(6, int)
        middle, _ = bound(params["entity"], now, now)
        two_hops = scoring.scores(bound(middle, now + 1, now)[0], params["entity"])
        np.testing.assert_allclose(self.matrix(params, 2), two_hops, atol=1e-5)

    def test_one_relation_can_evolve_into_another(self, params):
        early, late = (reference.to_matrix(q) for q in params["rotation"])
        change = np.linalg.inv(late) @ early
        turned = change @ reference.to_matrix(params["relation"][0]) @ np.linalg.inv(change)
        params["relation"][1] = reference.from_matrix(turned)
        np.testing.assert_allclose(self.matrix(params, 1, 1), self.matrix(params, 0, 0), atol=1e-5)
        assert not np.allclose(self.matrix(params, 0, 1), self.matrix(params, 0, 0), atol=0.1)


@pytest.mark.parametrize("name", ["complex", "tcomplex", "tntcomplex", "teast"])
def test_complex_baselines_match_their_formulas(name):
    model = catalog.make_model({"name": name, "dim": 6}, Sizes(5, 2, 3))
    params = random_params(model)
    z = {name: table[:, 0] + 1j * table[:, 1] for name, table in params.items()}
    timed = z["relation"][1] * (z["time"][2] if "time" in z else 1)
    if name == "tntcomplex":
        timed += z["static"][1]
    if name == "teast":
        phase = np.sin(abs(z["phase"][2].real)) + 1j * np.sin(abs(z["phase"][2].imag))
        timed = np.pi * timed + (1 + 1j) * phase
    expected = ((z["entity"] * timed) @ z["entity"].conj().T).real
    np.testing.assert_allclose(score_matrix(model, params, 1, 2), expected, atol=1e-5)


def test_the_scaled_model_multiplies_each_relation_by_the_squared_modulus_of_its_rotation():
    scaled, plain = (
        catalog.make_model({"name": name, "dim": 8, "periodic": False}, Sizes(5, 2, 3))
        for name in ("tquate-scaled", "tquate")
    )
    params = random_params(plain)
    grown = params | {"relation": params["relation"] * np.sum(params["rotation"][2] ** 2, axis=0)}
    expected = score_matrix(plain, grown, 1, 2)
    np.testing.assert_allclose(score_matrix(scaled, params, 1, 2), expected, atol=1e-5)


def test_quate_multiplies_by_a_unit_relation():
    model = catalog.make_model({"name": "quate", "dim": 8}, Sizes(5, 2, 3))
    params = random_params(model)
    unit = reference.to_matrix(
        params["relation"][1] / np.linalg.norm(params["relation"][1], axis=0)
    )
    vectors = [reference.from_matrix(reference.to_matrix(head) @ unit) for head in params["entity"]]
    expected = np.einsum("hpk,tpk->ht", vectors, params["entity"])
    np.testing.assert_allclose(score_matrix(model, params, 1, 2), expected, atol=1e-5)
