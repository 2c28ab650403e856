"""Runs an epoch as a few compiled scans, and times it."""

import functools
import math
import time
from collections.abc import Callable

import jax
import numpy as np

from quatkg.completion import examples, training
from quatkg.completion.model import Model
from quatkg.errors import QuatkgError

# A scan should last a few seconds: long enough to reuse its buffers, short enough to show progress.
_FLOPS_PER_SCAN = {"cpu": 3e12, "accelerator": 3e14}


class EpochRunner:
    """Compiles the scans for one model, and for examples whose shapes are the same in every epoch.

    Attributes:
        steps: The number of steps in an epoch.
    """

    def __init__(
        self,
        model: Model,
        trainer: training.Trainer,
        examples_of: Callable[[int], examples.Batch],
        batch_size: int,
        seed: int,
    ) -> None:
        self._examples_of, data = examples_of, examples_of(1)
        self._order = functools.partial(examples.epoch_order, len(data.head), batch_size, seed)
        batch_size = min(batch_size, len(data.head))
        self.steps = math.ceil(len(data.head) / batch_size)
        # The arithmetic on a batch's rows costs about as much as 1,500 more entities.
        flops = 6 * batch_size * model.dim * (model.sizes.entities + 1500)
        budget = _FLOPS_PER_SCAN["cpu" if jax.default_backend() == "cpu" else "accelerator"]
        self._length = math.ceil(self.steps / math.ceil(self.steps * flops / budget))

        scan = jax.jit(functools.partial(training.scan_steps, trainer), donate_argnums=0)
        state = jax.eval_shape(trainer.init, jax.random.key(0))
        self._scans = {
            length: scan.lower(state, data, np.zeros((length, batch_size), np.int32)).compile()
            for length in {self._length, self.steps % self._length} - {0}
        }

    def __call__(
        self, state: training.TrainState, epoch: int, advance: Callable[[int], object]
    ) -> tuple[training.TrainState, float, float]:
        """Consumes `state`. Returns the next one, the steps' mean loss and the seconds taken.

        `advance` is told each number of steps done. Raises `QuatkgError` if a loss is not finite.
        """
        start, total = time.perf_counter(), 0.0
        data = self._examples_of(epoch)
        for order in np.split(self._order(epoch), range(self._length, self.steps, self._length)):
            state, losses = self._scans[len(order)](state, data, order)
            total += float(np.sum(np.asarray(losses), dtype=np.float64))
            if not math.isfinite(total):
                raise diverged(epoch)
            advance(len(order))
        return state, total / self.steps, time.perf_counter() - start


def diverged(epoch: int) -> QuatkgError:
    """The error for a loss or parameters that are no longer finite."""
    return QuatkgError(
        f"Training stopped in epoch {epoch}: the loss turned NaN or infinite. Any checkpoint from"
        " before is kept.\nTry a lower train.learning_rate, or lower penalty weights."
    )
