import chex
import jax
import numpy as np
import pytest

import quatkg
from quatkg.completion import examples, losses
from quatkg.completion.model import Sizes, init_params
from quatkg.completion.tquate import TQuatE

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-5), ("bfloat16", 1e-2)])
def test_gradients_agree_with_the_cpus_float32(precision, tolerance):
    model = TQuatE(Sizes(3000, 8, 50), 512, init_scale=0.3)
    facts = np.random.default_rng(0).integers([3000, 8, 3000, 50], size=(256, 4), dtype=np.int32)
    inputs = init_params(model, jax.random.key(0)), examples.training_examples(facts, model.sizes)
    gradient = jax.jit(jax.grad(losses.loss, argnums=1), static_argnums=(0, 3))
    expected = gradient(model, *jax.device_put(inputs, jax.devices("cpu")[0]), "float32")
    for name, found in jax.device_get(gradient(model, *inputs, precision)).items():
        error = np.linalg.norm(found - np.asarray(expected[name])) / np.linalg.norm(expected[name])
        assert error < tolerance, name


def test_a_run_from_the_gpu_opens_on_the_cpu(saved_run):
    on_gpu = quatkg.load(saved_run).metrics["test"]
    with jax.default_device(jax.devices("cpu")[0]):
        run = quatkg.load(saved_run)
        chex.assert_trees_all_close(run.metrics["test"], on_gpu, atol=1e-3)
    assert run.params["entity"].device.platform == "cpu"
