"""Time-aware filtered ranks and top answers, on the device and in chunks."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from quatkg.completion import shards
from quatkg.completion.examples import Facts, with_reciprocals
from quatkg.completion.known import Known, spans
from quatkg.completion.model import Ids, Model, Params, queries
from quatkg.completion.scoring import as_matrix
from quatkg.devices import ONE, Devices
from quatkg.errors import Diverged

_CHUNK_QUERIES = 1024
_CHUNK_SCORES = 2**26
_FILTER_BLOCK = 32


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
    own = devices.take(logits, answer)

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


def logits_and_ranks(
    model: Model,
    params: Params,
    entities: Float[Array, "entities dim"],
    known: Int[Array, "known"],
    facts: Int[Array, "batch 4"],
    start: Ids,
    stop: Ids,
) -> tuple[Float[Array, "batch entities"], Float[Array, "batch"]]:
    """The scores for each fact's tail, and its `filtered_rank`."""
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
    both = with_reciprocals(facts, model.sizes)
    rank = model.devices.compiled(_ranks, static=2, split=1, whole=2)
    rows = both, *spans(known, both)
    return model.devices.first(rank(model, precision, params, known.answers, rows))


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


@functools.partial(jax.jit, static_argnames=("model", "top"))
def top_answers(
    model: Model,
    params: Params,
    entities: Float[Array, "entities dim"],
    head: Ids,
    relation: Ids,
    times: Int[Array, "batch 2"],
    blend: Float[Array, "batch"],
    top: int,
) -> tuple[Float[Array, "batch top"], Int[Array, "batch top"]]:
    """The probabilities and ids of each query's most likely answers, best first.

    `entities` is `as_matrix(params["entity"], precision)`, which the caller keeps between calls.
    A query lies between two `times`. Its scores are theirs, mixed with weight `blend` on the later.
    """

    def answer(*asked: Array) -> tuple[Array, Array]:
        logits = logits_between(model, params, entities, *asked)
        best, ids = jax.lax.top_k(logits, top)
        return jnp.exp(best - jax.nn.logsumexp(logits, axis=1, keepdims=True)), ids

    return _in_chunks(answer, len(entities), head, relation, times, blend)


def logits_between(
    model: Model,
    params: Params,
    entities: Float[Array, "entities dim"],
    head: Ids,
    relation: Ids,
    times: Int[Array, "batch 2"],
    blend: Float[Array, "batch"],
) -> Float[Array, "batch entities"]:
    """Every entity's score for the queries of `top_answers`."""
    before, after = (queries(model, params, head, relation, time) for time in times.T)
    vectors = before + blend[:, None, None] * (after - before)
    return shards.logits(model, vectors, entities, entities.dtype.name)


def chunk_size(entities: int) -> int:
    """How many queries may have their scores in memory at once."""
    return min(_CHUNK_QUERIES, max(_CHUNK_SCORES // entities, 1))


def _ranks(
    model: Model, precision: str, params: Params, known: Array, rows: tuple[Array, ...]
) -> Float[Array, "ranks"]:
    entities = as_matrix(params["entity"], precision)
    rank = functools.partial(logits_and_ranks, model, params, entities, known)
    return _in_chunks(lambda *chunk: rank(*chunk)[1], len(entities), *rows)


def _in_chunks(function: Callable[..., Any], entities: int, *arrays: Array) -> Any:
    """Maps a batched function over equal chunks of rows, small enough that their scores fit."""
    rows = len(arrays[0])
    chunks = -(-rows // chunk_size(entities))
    size = -(-rows // chunks)
    index = np.minimum(np.arange(chunks * size), rows - 1).reshape(chunks, size)
    results = jax.lax.map(lambda chunk: function(*chunk), [array[index] for array in arrays])
    return jax.tree.map(lambda result: jax.lax.collapse(result, 0, 2)[:rows], results)
