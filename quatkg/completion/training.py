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
from quatkg.devices import ONE

Objective = Callable[[Model, Params, Batch, Array], Array]


class TrainState(NamedTuple):
    """All that changes in training. Each step splits the `key`, and gives the objective a part."""

    params: Params
    opt_state: optax.OptState
    key: Array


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
    objective: Objective | None = None,
) -> Trainer:
    """Closes over a model, an optimiser and an objective.

    Args:
        model: The model to train.
        optimizer: Any optax transformation, usually `adagrad()`.
        precision: Of the matrix products: `float32` or `bfloat16`.
        axis_name: A `pmap` or `vmap` axis over which batches are split and the state is repeated.
        objective: In place of `loss`, a function of the model, its whole tables, a batch and a key.
    """
    optimizer = optax.with_extra_args_support(optimizer)

    def init(key: Array) -> TrainState:
        params = init_params(model, key)
        own = jax.random.key_data(jax.random.fold_in(key, 1))  # As integers, which can be saved.
        return TrainState(params, optimizer.init(params), own)

    def step(state: TrainState, batch: Batch) -> tuple[TrainState, Array]:
        key, drawn = jax.random.split(state.key)
        if axis_name is not None:
            drawn = jax.random.fold_in(drawn, jax.lax.axis_index(axis_name))

        def value_fn(params: Params) -> Array:
            if objective:
                return objective(model, params, batch, drawn)
            return loss(model, params, batch, precision, axis_name)

        value, grads = jax.value_and_grad(value_fn)(state.params)
        if axis_name is not None:
            value, grads = jax.lax.pmean((value, grads), axis_name)
        extra = {"value": value, "grad": grads, "value_fn": value_fn}  # For line searches.
        updates, opt_state = optimizer.update(grads, state.opt_state, state.params, **extra)
        return TrainState(optax.apply_updates(state.params, updates), opt_state, key), value

    def whole_step(state: TrainState, batch: Batch) -> tuple[TrainState, Array]:
        alone = trainer(model.clone(devices=ONE), optimizer, precision, axis_name, objective)
        state, value = alone.step(shards.gathered(model, state), batch)
        return shards.own_part(model, state), value

    # What reads across the entity table's rows would be wrong on one device's part of it.
    if model.devices.count > 1 and (objective or not shards.acts_by_row(model, optimizer)):
        return Trainer(init, whole_step)
    return Trainer(init, step)


def averaged(average: Params, params: Params, epoch: int) -> Params:
    """The running mean of the parameters after `epoch` epochs, weighted towards the latest ones."""
    return optax.incremental_update(params, average, jnp.minimum(4 / epoch, 1))


def scan_steps(
    trainer: Trainer, state: TrainState, examples: Batch, order: Int[Array, "steps batch"]
) -> tuple[TrainState, Float[Array, "steps"]]:
    """One step for each row of `order`. Returns the last state and each step's loss."""
    return jax.lax.scan(lambda state, rows: trainer.step(state, take(examples, rows)), state, order)
