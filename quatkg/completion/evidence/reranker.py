"""Scores shortlists from an index of facts, and says which facts raised each score."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from quatkg.completion import shortlists
from quatkg.completion.blocks import in_blocks, rows_at
from quatkg.completion.evidence import features, nearby, network
from quatkg.completion.evidence.rules import Rules, count_rules
from quatkg.completion.model import Params
from quatkg.completion.shortlists import Shortlists, Truth
from quatkg.system.threads import thread_map

_BLOCKS = (128, 1024)
FACTS_SHOWN = 3
_LEAST_GAIN = 0.02


class Reranker(NamedTuple):
    """All that is fitted. The evidence is given with each call."""

    rules: Rules
    network: Params


def fit(index: nearby.Index, lists: Shortlists, truth: Truth, seed: int) -> Reranker:
    """Counts rules on the index, and fits the network to queries that the embedding never saw."""
    rules = count_rules(index)
    found = _by_candidate(
        lambda *block: _features(rules, *block).astype(jnp.float16), index, _rows(index, lists)
    )
    examples = found.reshape(*lists.ids.shape, -1), lists.rest, truth
    return Reranker(rules, network.fit(*examples, seed))


def rescore(
    reranker: Reranker, index: nearby.Index, lists: Shortlists
) -> Float[np.ndarray, "queries candidates"]:
    """New scores for the candidates, which like the old count from the cutoff."""

    def score(columns: nearby.Columns, rows: features.Candidates) -> Array:
        return network.score(reranker.network, _features(reranker.rules, columns, rows))

    return _by_candidate(score, index, _rows(index, lists)).reshape(lists.ids.shape)


def explain(
    reranker: Reranker, index: nearby.Index, lists: Shortlists, chosen: Int[np.ndarray, "rows"]
) -> Int[np.ndarray, "rows shown 4"]:
    """The facts that most raised each `chosen` candidate, which indexes `lists.ids.ravel()`.

    They come strongest first and as the data has them. Rows of -1 fill the spare places.
    """
    rows = rows_at(_rows(index, lists), chosen)
    gain, position = _by_candidate(functools.partial(_strongest, reranker), index, rows)
    shown, facts = gain >= _LEAST_GAIN, np.full((*gain.shape, 4), -1, np.int32)
    facts[shown] = nearby.facts_at(index, position[shown])
    # Where h is c, their windows hold the same facts.
    facts[np.tril((facts[:, :, None] == facts[:, None]).all(axis=3), -1).any(axis=2)] = -1
    return facts


def _rows(index: nearby.Index, lists: Shortlists) -> tuple[np.ndarray, ...]:
    """For each candidate: the fact, whether it is on a step, its horizon, its time, and figures.

    Those are its score, log-probability and probability, the best's log-probability, and its place.
    """
    count, scores = lists.ids.shape[1], lists.scores
    (before, after), blend = lists.queries.times.T, lists.queries.blend
    when = index.clock[before] + np.float32(blend) * (index.clock[after] - index.clock[before])
    log_p = scores - shortlists.log_total(scores, lists.rest)[:, None]
    place = np.log1p(np.arange(count, dtype=np.float32))
    figures = np.broadcast_arrays(scores, log_p, np.exp(log_p), log_p[:, :1], place)
    each = (np.repeat(part, count) for part in (before == after, lists.queries.horizon, when))
    stacked = np.stack(figures, axis=2).reshape(scores.size, -1)
    return lists.queries.with_answers(lists.ids), *each, stacked


def _by_candidate(function: Callable[..., Any], index: nearby.Index, rows: Any) -> Any:
    def block(rows: Any) -> Any:
        facts, on_step, horizon, when, figures = rows
        head, relation, tail, _ = facts.T
        spans = nearby.locate(index, facts, on_step, horizon)
        return function(
            index.columns, features.Candidates(head, relation, tail, when, figures, spans)
        )

    return in_blocks(block, rows, _BLOCKS, thread_map)


@jax.jit
def _features(rules: Rules, columns: nearby.Columns, rows: features.Candidates) -> Array:
    return features.describe(rules, columns, rows, *features.read_windows(columns, rows))


@jax.jit
def _strongest(
    reranker: Reranker, columns: nearby.Columns, rows: features.Candidates
) -> tuple[Array, Array]:
    """The largest gains, and the positions of the facts that give them."""
    windows = features.read_windows(columns, rows)

    def total(factors: list[Array]) -> Array:
        scaled = (w._replace(weight=w.weight * f) for w, f in zip(windows, factors, strict=True))
        found = features.describe(reranker.rules, columns, rows, *scaled)
        return network.score(reranker.network, found).sum()

    def by_row(arrays: list[Array]) -> Array:
        return jnp.concatenate([array.reshape(-1, len(rows.head)) for array in arrays]).T

    gains = by_row(jax.grad(total)([jnp.ones_like(window.weight) for window in windows]))
    gain, slot = jax.lax.top_k(gains, FACTS_SHOWN)
    return gain, jnp.take_along_axis(by_row([window.position for window in windows]), slot, axis=1)
