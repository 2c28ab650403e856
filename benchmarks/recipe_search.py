"""Searches TQuatE's training recipe on validation data. The test split is never ranked.

    python -m benchmarks.recipe_search --data=DIR --output=search.jsonl --start='[{"dim": 800}]'

It trains the `--start` recipes, and then for `--seconds` trains random changes to the best ones so
far. Recipes already in `--output` are not trained again.
"""

import concurrent.futures
import functools
import json
import multiprocessing
import os
import pathlib
import random
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import app, flags
from jaxtyping import Array

from quatkg import quaternion
from quatkg.completion import augmentation, examples, known, losses, ranking, scoring, training
from quatkg.completion.model import Ids, Params, Rows, Sizes, init_params, mapped_rows
from quatkg.completion.tquate import TQuatE
from quatkg.data.facts.graph import load_facts
from quatkg.data.facts.queries import Facts
from quatkg.runs.facts import hardware

Recipe = dict[str, Any]

# Traced, so that changing one needs no new compilation.
NUMBERS = {
    "embedding_weight": 0.01,
    "time_weight": 0.1,
    "rotation_init": 3.0,
    "init_scale": 0.01,
    "learning_rate": 0.1,
}
# The first value is the starting one.
CHOICES: dict[str, tuple[Any, ...]] = {
    "embedding_power": (3, 2, 4),
    "time_power": (4, 2, 3),
    "smooth": ("sum", "apart", "unit"),
    "tied": (False, True),
    "dropout": (0.0, 0.1, 0.2, 0.3, 0.5),
    "relation_loss": (0.0, 0.05, 0.25, 1.0),
    "batch_size": (1000, 500, 2000, 4000),
    "duality_weight": (0.0, 0.005, 0.01, 0.02),
    "augment": (0.0, 0.3, 0.5, 0.7),
}
# `entities` above 0 keeps the facts among that many of the busiest entities, to train faster.
FIXED = {"scaled": False, "dim": 800, "epochs": 30, "entities": 0}
BASE = {**NUMBERS, **{name: values[0] for name, values in CHOICES.items()}, **FIXED}

_DATA = flags.DEFINE_string("data", None, "A folder of splits.", required=True)
_OUTPUT = flags.DEFINE_string("output", None, "JSON lines, appended to.", required=True)
_START = flags.DEFINE_string("start", "[{}]", "A JSON list of changes to the base recipe.")
_VARY = flags.DEFINE_list("vary", [*NUMBERS, *CHOICES], "The settings that the search changes.")
_SECONDS = flags.DEFINE_float("seconds", 0, "No random change is started after this long.")
_WORKERS = flags.DEFINE_integer("workers", 1, "Processes, which share one device.")


class Variant(TQuatE):
    """TQuatE with each idea under test behind a field.

    Attributes:
        scaled: q_τ is not normalised, so it scales the relation as well as turning it.
        smooth: What Eq. 9 smooths: q_τ + p_τ (`sum`), each `apart`, or the `unit` rotation and p_τ.
        tied: A reciprocal relation is the conjugate of its relation.
        dropout: The share of the query's numbers that are zeroed, given a `key`.
    """

    scaled: bool = False
    smooth: str = "sum"
    tied: bool = False
    dropout: float = 0.0
    key: Array | None = None

    def turn(self, time: Ids) -> Rows:
        return self.rotation[time] / self.rotation_init if self.scaled else super().turn(time)

    def timed_relation(self, relation: Ids, time: Ids) -> Rows:
        count = self.sizes.relations
        rows = self.relation[relation % count if self.tied else relation]
        timed = quaternion.rotate(rows, self.turn(time)) + mapped_rows(jnp.sin, self.phase, time)
        reciprocal = self.tied & (relation >= count)[:, None, None]
        return jnp.where(reciprocal, quaternion.conjugate(timed), timed)

    def __call__(self, head: Rows, relation: Ids, time: Ids) -> tuple[Rows, Rows]:
        query, timed = super().__call__(head, relation, time)
        if self.dropout and self.key is not None:
            query *= jax.random.bernoulli(self.key, 1 - self.dropout, query.shape) / (
                1 - self.dropout
            )
        return query, timed

    def time_penalty(self) -> Array:
        if self.smooth != "unit":
            return super().time_penalty()
        return self.roughness(quaternion.normalize(self.rotation)) + self.roughness(self.phase)

    def relation_loss(self, batch: examples.Batch, precision: str) -> Array:
        """Cross-entropy of the relation, given the head, the tail and the time."""
        head, tail = self.entity[batch.head], self.entity[batch.answers[:, 0]]
        pair = quaternion.hamilton(quaternion.conjugate(head), tail)
        query = quaternion.rotate(pair, quaternion.conjugate(self.turn(batch.time)))
        table = self.relation
        if self.tied:
            table = table[: self.sizes.relations]
            table = jnp.concatenate([table, quaternion.conjugate(table)])
        logits = scoring.scores(query, table, precision)
        each = jax.vmap(losses.cross_entropy)(logits, batch.relation[:, None], batch.weights)
        return each.sum() / batch.weights.sum()


def _model(sizes: Sizes, recipe: Recipe, key: Array | None = None) -> Variant:
    fields = {name: value for name, value in recipe.items() if name in Variant.__dataclass_fields__}
    return Variant(sizes, key=key, smooth_apart=recipe.get("smooth") == "apart", **fields)


@functools.cache
def _data(
    path: str, entities: int
) -> tuple[Sizes, examples.Batch, augmentation.Moves, Facts, known.Known]:
    graph = load_facts(path)
    sizes, train, valid = Sizes(*graph.sizes), graph.facts("train"), graph.facts("valid")
    if entities:
        uses = np.bincount(train[:, [0, 2]].ravel(), minlength=sizes.entities)
        place = np.argsort(np.argsort(-uses, kind="stable"))
        for facts in (train, valid):
            facts[:, [0, 2]] = place[facts[:, [0, 2]]]
        train, valid = (f[f[:, [0, 2]].max(axis=1) < entities] for f in (train, valid))
        sizes = sizes._replace(entities=entities)
    return (
        sizes,
        examples.training_examples(train, sizes),
        augmentation.observed_moves(train, sizes),
        valid,
        known.index_facts(np.concatenate([train, valid]), sizes),
    )


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=4)
def _epoch(
    sizes: Sizes,
    choices: tuple[tuple[str, Any], ...],
    precision: str,
    numbers: Recipe,
    state: Any,
    data: examples.Batch,
    order: Array,
) -> Any:
    recipe = {**dict(choices), **numbers}

    def objective(params: Params, batch: examples.Batch, key: Array) -> Array:
        model = _model(sizes, recipe, key)
        value = losses.loss(model, params, batch, precision)
        if recipe["relation_loss"]:
            extra = model.bind({"params": params}).relation_loss(batch, precision)
            value += recipe["relation_loss"] * extra
        return value

    def step(state: Any, rows: Array) -> tuple[Any, None]:
        params, opt_state, key = state
        key, subkey = jax.random.split(key)
        grads = jax.grad(objective)(params, examples.take(data, rows), subkey)
        updates, opt_state = training.adagrad(recipe["learning_rate"]).update(grads, opt_state)
        return (optax.apply_updates(params, updates), opt_state, key), None

    return jax.lax.scan(step, state, order)[0]


def train(path: str, recipe: Recipe) -> Recipe:
    """Validation MRR every ten epochs, of the parameters and of their average over epochs."""
    sizes, data, moves, valid, index = _data(path, recipe["entities"])
    precision = hardware.fastest_precision()
    numbers = {name: float(recipe[name]) for name in NUMBERS}
    choices = tuple((name, recipe[name]) for name in (*CHOICES, "scaled", "dim"))
    params = init_params(_model(sizes, recipe), jax.random.key(0))
    state = (params, training.adagrad().init(params), jax.random.key(1))
    average = jax.tree.map(jnp.zeros_like, params)
    shape = {name: recipe[name] for name in ("scaled", "tied", "dim")}
    scorer = _model(sizes, {**shape, "rotation_init": 1.0})
    curves: dict[str, list[float]] = {"mrr": [], "mrr_averaged": []}
    for epoch in range(1, recipe["epochs"] + 1):
        order = examples.epoch_order(len(data.head), recipe["batch_size"], 0, epoch)
        moved = augmentation.moved(data, moves, recipe["augment"], 0, epoch)
        state = _epoch(sizes, choices, precision, numbers, state, moved, order)
        average = training.averaged(average, state[0], epoch)
        if epoch % 10 == 0:
            for curve, params in zip(curves.values(), (state[0], average), strict=True):
                params = {**params, "rotation": params["rotation"] / (recipe["rotation_init"] or 1)}
                ranks = ranking.rank_facts(scorer, params, valid, index, precision)
                curve.append(round(float(jnp.nan_to_num(jnp.mean(1 / ranks))), 4))
    return {"recipe": recipe, **curves}


def _score(result: Recipe) -> float:
    return max(result["mrr"] + result["mrr_averaged"])


def _changed(results: list[Recipe], start: Recipe, rng: random.Random) -> Recipe:
    """One of the three best recipes of `start`'s kind, with one or two settings changed."""
    kind = [r for r in results if all(r["recipe"][name] == start[name] for name in FIXED)]
    best = [result["recipe"] for result in sorted(kind, key=_score)[-3:]]
    recipe = dict(rng.choice(best or [start]))
    for name in rng.sample(_VARY.value, rng.choice((1, 2))):
        if name in CHOICES:
            recipe[name] = rng.choice([value for value in CHOICES[name] if value != recipe[name]])
        else:
            factor = rng.choice((1.5, 2) if name == "embedding_weight" else (1.5, 3))
            recipe[name] = float(f"{recipe[name] * factor ** rng.choice((-1, 1)):.2g}")
    return recipe


def main(_: list[str]) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    output, rng, deadline = (
        pathlib.Path(_OUTPUT.value),
        random.Random(0),
        time.time() + _SECONDS.value,
    )
    output.touch()
    results = [json.loads(line) for line in output.read_text().splitlines()]
    starts = [{**BASE, **changes} for changes in json.loads(_START.value)]
    waiting, tried = list(starts), [result["recipe"] for result in results]
    running: set[concurrent.futures.Future[Recipe]] = set()
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(_WORKERS.value, spawn) as pool:
        while True:
            while len(running) < _WORKERS.value and (waiting or time.time() < deadline):
                recipe = waiting.pop(0) if waiting else _changed(results, rng.choice(starts), rng)
                if recipe not in tried:
                    tried.append(recipe)
                    running.add(pool.submit(train, _DATA.value, recipe))
            if not running:
                break
            done, running = concurrent.futures.wait(running, return_when="FIRST_COMPLETED")
            for future in done:
                results.append(future.result())
                with output.open("a") as file:
                    print(json.dumps(results[-1]), file=file)
    for result in sorted(results, key=_score)[-20:]:
        changes = {name: value for name, value in result["recipe"].items() if value != BASE[name]}
        print(f"{_score(result):.4f}", changes)


if __name__ == "__main__":
    app.run(main)
