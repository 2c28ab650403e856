"""Training as a pure `init` and `step`, and the scan that drives them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from quatkg.completion import shards
from quatkg.completion.examples import Batch, take
from quatkg.completion.losses import loss
from quatkg.completion.model import Model, Params, init_params


class TrainState(NamedTuple):
    """All that changes in training."""

    params: Params
    opt_state: optax.OptState


class Trainer(NamedTuple):
    """`init(key)` gives a state, and `step(state, batch)` the next state and the batch's loss."""

    init: Callable[[Array], TrainState]
    step: Callable[[TrainState, Batch], tuple[TrainState, Array]]


def adagrad(learning_rate: float = 0.1) -> optax.GradientTransformation:
    """`optax.adagrad` with an accumulator that starts at zero.

    Optax starts it at 0.1, which dwarfs the squared gradients of these models and stops them from
    learning.
    """
    return optax.adagrad(learning_rate, initial_accumulator_value=0.0, eps=1e-20)


def trainer(
    model: Model,
    optimizer: optax.GradientTransformation,
    precision: str = "float32",
    axis_name: str | None = None,
) -> Trainer:
    """Closes over a model and an optimiser.

    Args:
        model: The model to train.
        optimizer: Any optax transformation, usually `adagrad()`.
        precision: Of the matrix products: `float32` or `bfloat16`.
        axis_name: A `pmap` or `vmap` axis over which batches are split and the state is repeated.
    """
    optimizer = shards.spanning(model, optimizer)

    def init(key: Array) -> TrainState:
        params = init_params(model, key)
        return TrainState(params, optimizer.init(params))

    def step(state: TrainState, batch: Batch) -> tuple[TrainState, Array]:
        value, grads = jax.value_and_grad(loss, argnums=1)(
            model, state.params, batch, precision, axis_name
        )
        if axis_name is not None:
            value, grads = jax.lax.pmean((value, grads), axis_name)
        updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
        return TrainState(optax.apply_updates(state.params, updates), opt_state), value

    return Trainer(init, step)


def averaged(average: Params, params: Params, epoch: int) -> Params:
    """The running mean of the parameters after `epoch` epochs, weighted towards the latest ones."""
    return optax.incremental_update(params, average, jnp.minimum(4 / epoch, 1))


def scan_steps(
    trainer: Trainer, state: TrainState, examples: Batch, order: Int[Array, "steps batch"]
) -> tuple[TrainState, Float[Array, "steps"]]:
    """One step for each row of `order`. Returns the last state and each step's loss."""
    return jax.lax.scan(lambda state, rows: trainer.step(state, take(examples, rows)), state, order)
