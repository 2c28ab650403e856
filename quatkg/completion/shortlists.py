"""Each query's best answers by the embedding model, with one number for all the others."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from quatkg.completion import known, ranking
from quatkg.completion.model import Model, Params
from quatkg.completion.ranking import Embedding
from quatkg.data.facts.queries import TAIL, Facts, Queries
from quatkg.devices import Devices, across


class Shortlists(NamedTuple):
    """Candidates, best first.

    Attributes:
        queries: What was asked.
        ids: The candidates.
        scores: Their scaled logits, less the last one's: the cutoff.
        rest: log Σ exp of that score over all other entities.
    """

    queries: Queries
    ids: Int[np.ndarray, "queries candidates"]
    scores: Float[np.ndarray, "queries candidates"]
    rest: Float[np.ndarray, "queries"]


class Truth(NamedTuple):
    """How the answers stand to their shortlists.

    Attributes:
        right: The answer, if it is a candidate.
        left_out: The query's other known answers.
        score: The answer's score under the embedding model.
        rank: Its filtered rank there.
    """

    right: Bool[np.ndarray, "queries candidates"]
    left_out: Bool[np.ndarray, "queries candidates"]
    score: Float[np.ndarray, "queries"]
    rank: Float[np.ndarray, "queries"]


def for_queries(
    embedding: Embedding, asked: Queries, size: int, listed: int, scale: float
) -> Shortlists:
    """Shortlists of `size`, whose `ids` and `scores` go on to `listed` candidates."""
    found = embedding.map(_for_queries, (asked,), size, listed, np.float32(scale))
    lists = Shortlists(asked, *found)
    ranking.require_finite(np.c_[lists.scores, np.exp(lists.rest)])
    return lists


def for_facts(
    embedding: Embedding, facts: Facts, index: known.Known, size: int, scale: float | np.ndarray
) -> tuple[Shortlists, Truth]:
    """Shortlists for the facts' tails. The index filters the ranks, and never the shortlists.

    With an array of scales, scores are unscaled and `rest` has a column for each.
    """
    answers, rows = embedding.model.devices.put(lambda _: index.answers), known.spans(index, facts)
    results = embedding.map(_for_facts, ((facts, *rows),), answers, size, np.float32(scale))
    ids, found, rest, score, rank = results
    ranking.require_finite(rank)
    lists, right = Shortlists(Queries.for_tails(facts), ids, found, rest), ids == facts[:, [TAIL]]
    left_out = known.contains(index, lists.queries.with_answers(ids)).reshape(ids.shape) & ~right
    return lists, Truth(right, left_out, score, rank)


def log_total(
    scores: Float[np.ndarray, "queries candidates"], rest: Float[np.ndarray, "queries"]
) -> Float[np.ndarray, "queries"]:
    """What to subtract from a query's scores to make them log-probabilities."""
    every = np.c_[scores, rest]
    most = every.max(axis=1)
    return most + np.log(np.exp(every - most[:, None]).sum(axis=1))


def reranked(
    lists: Shortlists, truth: Truth, scores: Real[np.ndarray, "queries candidates"]
) -> Float[np.ndarray, "queries"]:
    """The filtered ranks when the candidates get new scores, all above the cutoff."""
    rivals = ~truth.left_out & ~truth.right
    own = np.sum(scores * truth.right, axis=1, keepdims=True)
    inside = 1 + np.sum(rivals * (0.5 * (scores > own) + 0.5 * (scores >= own)), axis=1)
    # Candidates that tied with an answer outside the shortlist are now wholly ahead of it.
    outside = truth.rank + 0.5 * np.sum(rivals & (lists.scores == truth.score[:, None]), axis=1)
    return np.where(truth.right.any(axis=1), inside, outside)


@jax.jit
def log_loss(
    scores: Float[Array, "queries candidates"], rest: Float[Array, "queries"], truth: Truth
) -> Float[Array, "queries"]:
    """−log of the answer's probability among the entities that are not other known answers.

    Known answers beyond the shortlist have little weight, and are not taken out of `rest`.
    """
    rivals = jnp.concatenate([jnp.where(truth.left_out, -jnp.inf, scores), rest[:, None]], axis=1)
    own = jnp.where(truth.right.any(axis=1), jnp.sum(scores * truth.right, axis=1), truth.score)
    return jax.nn.logsumexp(rivals, axis=1) - own


def _shortlist(
    devices: Devices, logits: Array, size: int, listed: int, scale: Array
) -> tuple[Array, ...]:
    """Ids, their logits less the cutoff, the rest for each scale, and the cutoff."""
    best, ids = ranking.top_logits(devices, logits, listed)
    cutoff = best[:, size - 1 : size]

    def below(scale: Array) -> Array:
        odds = jnp.where(logits < cutoff, jnp.exp(scale * (logits - cutoff)), 0)
        return jnp.sum(odds + 0 * logits, axis=1)  # 0 · NaN keeps a NaN.

    tied = devices.sum(jnp.sum(logits >= cutoff, axis=1)) - size
    rest = devices.sum(jax.lax.map(below, scale) if scale.ndim else below(scale))
    return ids, best - cutoff, jnp.log(rest + jnp.broadcast_to(tied, rest.shape)).T, cutoff


@across(split="params entities", static="size listed")
def _for_queries(
    model: Model, params: Params, entities: Array, asked: Any, size: int, listed: int, scale: Array
) -> tuple[Array, ...]:
    logits = ranking.logits_between(model, params, entities, *asked.embedded)
    ids, found, rest, _ = _shortlist(model.devices, logits, size, listed, scale)
    return ids, scale * found, rest


@across(split="params entities known", static="size")
def _for_facts(
    model: Model, params: Params, entities: Array, rows: Any, known: Array, size: int, scale: Array
) -> tuple[Array, ...]:
    logits, rank = ranking.logits_and_ranks(model, params, entities, rows, known)
    ids, found, rest, cutoff = _shortlist(model.devices, logits, size, size, scale)
    own = jax.vmap(model.devices.lookup)(logits, rows[0][:, TAIL]) - cutoff[:, 0]
    factor = 1 if scale.ndim else scale
    return ids, factor * found, rest, factor * own, rank
