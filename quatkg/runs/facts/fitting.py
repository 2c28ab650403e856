"""The loop over epochs: validation, early stopping, checkpoints and resuming."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tqdm
from ml_collections import ConfigDict

from quatkg.completion import augmentation, examples, known, ranking, shards, training
from quatkg.completion.model import Model, Params, Sizes
from quatkg.data.facts.graph import Graph
from quatkg.data.facts.queries import Facts
from quatkg.devices import ONE
from quatkg.runs.facts import storage
from quatkg.runs.facts.epochs import EpochRunner, Recipe
from quatkg.runs.workdir import Workdir
from quatkg.system import hosts, store

_log = logging.getLogger(__name__)
_averaged = jax.jit(training.averaged)
_copy = jax.jit(functools.partial(jax.tree.map, jnp.copy))


@dataclasses.dataclass
class Progress:
    """A line for each epoch done, and the epoch whose parameters are kept."""

    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    best_epoch: int = 0

    @property
    def best_mrr(self) -> float:
        """The best validation MRR so far, or 0 before the first validation."""
        return self.history[self.best_epoch - 1].get("valid_mrr", 0.0) if self.best_epoch else 0.0

    def stalled(self, patience: int) -> bool:
        """Whether the last validation came `patience` epochs or more after the best."""
        waited = len(self.history) - self.best_epoch
        return 0 < patience <= waited and "valid_mrr" in self.history[-1]

    def complete(self, settings: ConfigDict) -> bool:
        """Whether training has reached its last epoch or stopped early."""
        return len(self.history) >= settings.epochs or self.stalled(settings.patience)


def fit(
    config: ConfigDict, graph: Graph, model: Model, recipe: Recipe, workdir: Workdir | None
) -> tuple[Params, Progress]:
    """Trains from the start or from the workdir's checkpoint. Returns the best parameters."""
    settings = config.train
    state, kept, progress = _start(model, recipe, config, workdir)
    if progress.complete(settings):
        why = "stopped early" if progress.stalled(settings.patience) else "reached train.epochs"
        _log.info("The run is complete: it %s at epoch %d.", why, len(progress.history))
        return kept["best"], progress
    if progress.history:
        _log.info("Resuming after epoch %d.", len(progress.history))

    index = known.index_facts(graph.facts("train", "valid"), model.sizes)
    examples_of = _examples_by_epoch(config, graph.splits["train"], model.sizes)
    run_epoch = EpochRunner(model, recipe, state, examples_of, settings.batch_size, config.seed)
    saved = time.monotonic()
    with tqdm.tqdm(
        initial=len(progress.history) * run_epoch.steps,
        total=settings.epochs * run_epoch.steps,
        unit="step",
        mininterval=0.5,
        smoothing=0,
        disable=not hosts.is_first(),
    ) as bar:
        while not progress.complete(settings):
            epoch = len(progress.history) + 1
            state, loss, seconds = run_epoch(state, epoch, bar.update)
            params = state.params
            if settings.average:
                params = kept["average"] = _averaged(kept.get("average", params), params, epoch)
            line = {"step": epoch, "loss": loss, "seconds": seconds}
            if epoch % settings.valid_every == 0 or epoch == settings.epochs:
                valid = graph.splits["valid"]
                ranks = ranking.rank_facts(model, params, valid, index, recipe.precision)
                line["valid_mrr"] = ranking.metrics(ranks)["mrr"]
            # Until the first validation, the latest parameters stand in for the best.
            if line.get("valid_mrr", 0) > progress.best_mrr or not progress.best_mrr:
                kept["best"], progress.best_epoch = _copy(params), epoch
            progress.history.append(line)
            bar.set_postfix(epoch=epoch, loss=loss, best_valid_mrr=progress.best_mrr, refresh=False)

            due = hosts.broadcast(time.monotonic() - saved >= settings.checkpoint_seconds)
            if workdir and (due or progress.complete(settings)):
                groups = shards.joined(model, {"state": state, **kept})
                storage.save_checkpoint(workdir, epoch, groups, vars(progress))
                workdir.write_history(progress.history)
                saved = time.monotonic()
    if progress.stalled(settings.patience):
        _log.info("Stopped early: no better validation MRR since epoch %d.", progress.best_epoch)
    return kept["best"], progress


def _examples_by_epoch(
    config: ConfigDict, facts: Facts, sizes: Sizes
) -> Callable[[int], examples.Batch]:
    data = examples.training_examples(facts, sizes, config.train.group)
    if not config.train.augment:
        return lambda _: data
    moves = augmentation.observed_moves(facts, sizes)
    return functools.partial(augmentation.moved, data, moves, config.train.augment, config.seed)


def _start(
    model: Model, recipe: Recipe, config: ConfigDict, workdir: Workdir | None
) -> tuple[training.TrainState, dict[str, Params], Progress]:
    """The state, the `best` and `average` parameters that are kept beside it, and the progress."""
    key, whole = jax.random.key(config.seed), model.clone(devices=ONE)
    if workdir is None or (step := workdir.latest_step()) is None:
        if model.devices.count > 1:  # The whole table may not fit on one accelerator.
            with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave out the CPU.
                key = jax.device_put(key, jax.local_devices(backend="cpu")[0])
        return shards.split(model, _init(recipe, whole, key)), {}, Progress()
    like = _init.eval_shape(recipe, whole, key)
    template = {"state": like, "best": like.params}
    template |= {"average": like.params} if config.train.average else {}
    kept, progress = storage.load_checkpoint(workdir, step)
    kept = shards.split(model, store.like(template, kept))
    workdir.write_history(progress["history"])
    return kept.pop("state"), kept, Progress(**progress)


@jax.jit
def _init(recipe: Recipe, model: Model, key: jax.Array) -> training.TrainState:
    return recipe.trainer(model).init(key)


def signature(graph: Graph, model: Model, recipe: Recipe) -> list[float]:
    """Tells the user's optimisers and objectives apart, by what two steps on one fact do."""
    if not (recipe.optimizer or recipe.objective):
        return [0, 0]
    trainer = dataclasses.replace(recipe, precision="float32").trainer(model.clone(devices=ONE))
    data = examples.training_examples(np.unique(graph.splits["train"], axis=0)[:1], model.sizes)

    def probe(start: training.TrainState) -> list[jax.Array]:
        end, losses = training.scan_steps(trainer, start, data, jnp.array([[0, 1], [0, 1]]))
        return [losses[0], optax.tree.norm(optax.tree.sub(end.params, start.params))]

    return np.nan_to_num(jax.jit(lambda: probe(trainer.init(jax.random.key(0))))()).tolist()
