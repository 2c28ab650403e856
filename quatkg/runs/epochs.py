"""Runs an epoch as a few compiled scans, and times it."""

import functools
import math
import time
from collections.abc import Callable

import jax
import numpy as np

from quatkg.completion import examples, shards, training
from quatkg.completion.model import Model
from quatkg.errors import Diverged

# A scan should last a few seconds: long enough to reuse its buffers, short enough to show progress.
_FLOPS_PER_SCAN = {"cpu": 3e12, "accelerator": 3e14}


class EpochRunner:
    """Compiles the scans for one state, and for examples whose shapes are the same in every epoch.

    Attributes:
        steps: The number of steps in an epoch.
    """

    def __init__(
        self,
        model: Model,
        trainer: training.Trainer,
        state: training.TrainState,
        examples_of: Callable[[int], examples.Batch],
        batch_size: int,
        seed: int,
    ) -> None:
        self._examples_of, data = examples_of, examples_of(1)
        self._order = functools.partial(examples.epoch_order, len(data.head), batch_size, seed)
        batch_size = min(batch_size, len(data.head))
        self.steps = math.ceil(len(data.head) / batch_size)
        # The arithmetic on a batch's rows costs about as much as 1,500 more entities.
        flops = 6 * batch_size * model.dim * (model.held + 1500)
        budget = _FLOPS_PER_SCAN[
            "cpu" if model.devices.local()[0].platform == "cpu" else "accelerator"
        ]
        self._length = math.ceil(self.steps / math.ceil(self.steps * flops / budget))

        self._devices = model.devices
        scan = self._devices.compiled(_scan, static=2, split=2, whole=1, donate=True)
        self._scan, placed = functools.partial(scan, model, trainer), self._put(data)
        for length in {self._length, self.steps % self._length} - {0}:
            order = np.zeros((length, batch_size), np.int32)
            scan.lower(model, trainer, state, placed, order).compile()

    def __call__(
        self, state: training.TrainState, epoch: int, advance: Callable[[int], object]
    ) -> tuple[training.TrainState, float, float]:
        """Consumes `state`. Returns the next one, the steps' mean loss and the seconds taken.

        `advance` is told each number of steps done. Raises `Diverged` if a loss is not finite.
        """
        start, total = time.perf_counter(), 0.0
        data = self._put(self._examples_of(epoch))
        for order in np.split(self._order(epoch), range(self._length, self.steps, self._length)):
            state, losses = self._scan(state, data, order)
            total += float(np.sum(self._devices.first(losses), dtype=np.float64))
            if not math.isfinite(total):
                raise diverged(epoch)
            advance(len(order))
        return state, total / self.steps, time.perf_counter() - start

    def _put(self, data: examples.Batch) -> examples.Batch:
        return self._devices.put(lambda _: data)


def _scan(
    model: Model,
    trainer: training.Trainer,
    state: training.TrainState,
    data: examples.Batch,
    order: jax.Array,
) -> tuple[training.TrainState, jax.Array]:
    state, losses = training.scan_steps(trainer, state, data, order)
    return shards.agreed(model, state), model.devices.max(losses)


def diverged(epoch: int) -> Diverged:
    """The error for a loss or parameters that are no longer finite."""
    return Diverged(
        f"Training stopped in epoch {epoch}: the loss turned NaN or infinite. Any checkpoint from"
        " before is kept.\nTry a lower train.learning_rate, or lower penalty weights."
    )
