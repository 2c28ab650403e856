"""Time-aware filtered ranks and top answers, on the device."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from quatkg.completion import shards
from quatkg.completion.blocks import in_blocks
from quatkg.completion.examples import with_reciprocals
from quatkg.completion.known import Known, spans
from quatkg.completion.model import Ids, Model, Params, queries
from quatkg.completion.scoring import as_matrix
from quatkg.data.facts.queries import Facts
from quatkg.devices import ONE, Devices, across
from quatkg.errors import Diverged

# The least is 8, since for a single query XLA would widen the whole table to float32.
_BLOCKS = (8, 128, 1024)
_CHUNK_SCORES = 2**26
_FILTER_BLOCK = 32
_rounded = across(split="rows", static="precision")(as_matrix)


class Embedding(NamedTuple):
    """A trained model, on its devices, with its entity table as the operand of `scores`."""

    model: Model
    params: Params
    entities: Float[Array, "entities dim"]

    @classmethod
    def of(cls, model: Model, params: Params, precision: str) -> "Embedding":
        """Rounds the entity table once, for all later calls."""
        return cls(model, params, _rounded(model.devices)(params["entity"], precision))

    def map(self, function: Any, rows: tuple, *more: Any, sizes: Sequence[int] = _BLOCKS) -> Any:
        """`function(*self, *rows, *more)`, which is `across` devices, a block at a time."""
        devices, most = self.model.devices, chunk_size(self.model.held)
        sizes, run = [min(size, most) for size in sizes], function(devices)
        return in_blocks(lambda block: devices.first(run(*self, *block, *more)), rows, sizes)


def filtered_rank(
    logits: Float[Array, "entities"],
    answer: Int[Array, ""],
    known: Int[Array, "known"],
    start: Int[Array, ""],
    stop: Int[Array, ""],
    devices: Devices = ONE,
) -> Float[Array, ""]:
    """The rank of `answer` for one query, leaving out the distinct entities `known[start:stop]`.

    Ties get their mean rank. The rank is NaN if any logit is not finite. With several
    `devices`, each gives its own part of the logits.
    """
    chex.assert_rank([logits, answer], [1, 0])
    own = devices.lookup(logits, answer)

    def ahead(rivals: Array) -> Array:
        share = jnp.where(rivals == own, 0.5, rivals > own)
        return jnp.where(jnp.isfinite(rivals), share, jnp.nan)

    def discount(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        position, rank = carry
        positions = position + jnp.arange(_FILTER_BLOCK)
        others = known.at[positions].get(mode="clip")
        places, held = devices.locate(len(logits), others)
        left_out = (positions < stop) & (others != answer) & held
        return position + _FILTER_BLOCK, rank - jnp.where(left_out, ahead(logits[places]), 0).sum()

    rank = jax.lax.while_loop(lambda carry: carry[0] < stop, discount, (start, ahead(logits).sum()))
    return 0.5 + devices.sum(rank[1])  # The answer's tie with itself is the other half.


def logits_and_ranks(model: Model, params: Params, entities: Array, rows: Any, known: Array) -> Any:
    """The scores for each fact's tail and its `filtered_rank`, from the facts and their `spans`."""
    facts, start, stop = rows
    head, relation, tail, time = facts.T
    vectors = queries(model, params, head, relation, time)
    logits = shards.logits(model, vectors, entities, entities.dtype.name)
    rank = jax.vmap(functools.partial(filtered_rank, devices=model.devices), (0, 0, None, 0, 0))
    return logits, rank(logits, tail, known, start, stop)


def rank_facts(
    model: Model, params: Params, facts: Facts, known: Known, precision: str = "float32"
) -> Float[np.ndarray, "ranks"]:
    """The filtered rank of each fact's tail, followed by that of each fact's head.

    Other answers that `known` holds for the same query at the same time are left out.
    """
    both, embedding = with_reciprocals(facts, model.sizes), Embedding.of(model, params, precision)
    size = -(-len(both) // -(-len(both) // chunk_size(model.held)))
    answers = model.devices.put(lambda _: known.answers)
    return embedding.map(_ranks, ((both, *spans(known, both)),), answers, sizes=[size])


@across(split="params entities known")
def _ranks(model: Model, params: Params, entities: Array, rows: Any, known: Array) -> Array:
    return logits_and_ranks(model, params, entities, rows, known)[1]


def metrics(ranks: Float[np.ndarray, "ranks"]) -> dict[str, float]:
    """MRR and Hits@1, 3 and 10. Raises `QuatkgError` if a rank is NaN."""
    require_finite(ranks)
    hits = {f"hits@{k}": float(np.mean(ranks <= k)) for k in (1, 3, 10)}
    return {"mrr": float(np.mean(1 / ranks.astype(np.float64))), **hits}


def require_finite(results: Float[np.ndarray, "..."]) -> None:
    """Raises `Diverged` if ranks or probabilities came from a score that is not finite."""
    if not np.isfinite(results).all():
        raise Diverged(
            "The model gives NaN or infinite scores. Train it with a lower train.learning_rate."
        )


@functools.partial(jax.jit, static_argnames="top")
def top_answers(
    model: Model,
    params: Params,
    entities: Float[Array, "entities dim"],
    head: Ids,
    relation: Ids,
    times: Int[Array, "batch 2"],
    blend: Float[Array, "batch"],
    top: int,
    scale: float | Array = 1.0,
) -> tuple[Float[Array, "batch top"], Int[Array, "batch top"]]:
    """The probabilities and ids of each query's most likely answers, best first.

    `entities` is `as_matrix(params["entity"], precision)`, which the caller keeps between calls.
    A query lies between two `times`. Its scores are theirs, mixed with weight `blend` on the later,
    and multiplied by `scale`.
    """
    logits = logits_between(model, params, entities, head, relation, times, blend)
    best, ids = top_logits(model.devices, logits, top)
    total = model.devices.sum(jnp.exp(scale * (logits - best[:, :1])).sum(axis=1, keepdims=True))
    return jnp.exp(scale * (best - best[:, :1])) / total, ids


def top_logits(devices: Devices, logits: Array, listed: int) -> tuple[Array, Array]:
    """The top logits and their ids, from each device's own."""
    held = logits.shape[1]
    best, ids = jax.lax.top_k(logits, min(listed, held))
    if devices.count > 1:
        ids = devices.concatenate(ids + devices.offset(held), axis=1)
        best, places = jax.lax.top_k(devices.concatenate(best, axis=1), listed)
        ids = jnp.take_along_axis(ids, places, axis=1)
    # Without the barrier XLA folds a later slice into `top_k`, and then sorts every entity.
    return jax.lax.optimization_barrier((best, ids))


def logits_between(model: Model, params: Params, entities: Array, *asked: Array) -> Array:
    """Every entity's score for the queries of `top_answers`."""
    head, relation, times, blend = asked
    before, after = (queries(model, params, head, relation, time) for time in times.T)
    vectors = before + blend[:, None, None] * (after - before)
    return shards.logits(model, vectors, entities, entities.dtype.name)


def chunk_size(entities: int) -> int:
    """How many queries may have their scores in memory at once."""
    return min(_BLOCKS[-1], max(_CHUNK_SCORES // entities, 1))
