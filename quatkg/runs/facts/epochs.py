"""Runs an epoch as a few compiled scans, and times it."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np
import optax

from quatkg.completion import examples, shards, training
from quatkg.completion.model import Model
from quatkg.devices import across
from quatkg.errors import Diverged
from quatkg.weights import trace_weights

# A scan should last a few seconds: long enough to reuse its buffers, short enough to show progress.
_FLOPS_PER_SCAN = {"cpu": 3e12, "accelerator": 3e14}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a step is taken: with Adagrad on the model's loss, or as the user has given."""

    precision: str
    learning_rate: float
    optimizer: optax.GradientTransformation | None = None
    objective: training.Objective | None = None

    traced: ClassVar[tuple[str, ...]] = ("learning_rate",)

    def trainer(self, model: Model) -> training.Trainer:
        """The `init` and the `step`."""
        optimizer = self.optimizer or training.adagrad(self.learning_rate)
        return training.trainer(model, optimizer, self.precision, objective=self.objective)


trace_weights(Recipe)


class EpochRunner:
    """Compiles an epoch's `steps`, for one state and for examples whose shapes never change."""

    def __init__(
        self,
        model: Model,
        recipe: Recipe,
        state: training.TrainState,
        examples_of: Callable[[int], examples.Batch],
        batch_size: int,
        seed: int,
    ) -> None:
        self._examples_of, self._devices, data = examples_of, model.devices, examples_of(1)
        self._order = functools.partial(examples.epoch_order, len(data.head), batch_size, seed)
        batch_size = min(batch_size, len(data.head))
        self.steps = math.ceil(len(data.head) / batch_size)
        # The arithmetic on a batch's rows costs about as much as 1,500 more entities.
        flops = 6 * batch_size * model.dim * (model.held + 1500)
        on_cpu = model.devices.local()[0].platform == "cpu"
        budget = _FLOPS_PER_SCAN["cpu" if on_cpu else "accelerator"]
        self._length = math.ceil(self.steps / math.ceil(self.steps * flops / budget))

        scan, fixed = _scan(model.devices), (model, recipe)
        self._scan, placed = functools.partial(scan, *fixed), model.devices.put(lambda _: data)
        for length in {self._length, self.steps % self._length} - {0}:
            scan.lower(*fixed, state, placed, np.zeros((length, batch_size), np.int32)).compile()

    def __call__(
        self, state: training.TrainState, epoch: int, advance: Callable[[int], object]
    ) -> tuple[training.TrainState, float, float]:
        """Consumes `state`. Returns the next one, the steps' mean loss and the seconds taken.

        `advance` is told each number of steps done. Raises `Diverged` if anything is not finite.
        """
        start, total, data = time.perf_counter(), 0.0, self._examples_of(epoch)
        placed = self._devices.put(lambda _: data)
        for order in np.split(self._order(epoch), range(self._length, self.steps, self._length)):
            state, losses = self._scan(state, placed, order)
            total += float(np.sum(self._devices.first(losses), dtype=np.float64))
            if not math.isfinite(total):
                raise Diverged(
                    f"Training stopped in epoch {epoch}: the loss turned NaN or infinite. Any"
                    " checkpoint from before is kept.\nTry a lower train.learning_rate, or lower"
                    " penalty weights."
                )
            advance(len(order))
        return state, total / self.steps, time.perf_counter() - start


@across(split="state data", donate="state")
def _scan(model: Model, recipe: Recipe, state: Any, data: examples.Batch, order: jax.Array) -> Any:
    state, losses = training.scan_steps(recipe.trainer(model), state, data, order)
    # The last step's update shows in no loss, so a parameter that is not finite spoils them.
    losses = losses / model.devices.count + 0 * optax.tree.sum(state.params)
    return shards.agreed(model, state), model.devices.sum(losses)
