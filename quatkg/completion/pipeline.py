"""The embedding model, its calibration and its re-ranker, fitted and applied as one."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from quatkg.completion import calibration, known, ranking, shortlists
from quatkg.completion.blocks import in_blocks, rows_at
from quatkg.completion.evidence import nearby, reranker
from quatkg.completion.evidence.reranker import FACTS_SHOWN, Reranker
from quatkg.completion.examples import with_reciprocals
from quatkg.completion.ranking import Embedding
from quatkg.completion.shortlists import Truth
from quatkg.data.facts.queries import Facts, Queries
from quatkg.devices import across

# Candidates that are in memory at once, and so the most that the re-ranker is fitted on.
_MOST_CANDIDATES = 2**21
_top_answers = across(split="params entities", static="top")(ranking.top_answers)


class Outcomes(NamedTuple):
    """For each query: the answer's filtered rank and log-loss, and how the first answer fared."""

    rank: Float[np.ndarray, "queries"]
    log_loss: Float[np.ndarray, "queries"]
    first_probability: Float[np.ndarray, "queries"]
    first_is_right: Bool[np.ndarray, "queries"]


class Answers(NamedTuple):
    """Each query's best answers, and the facts that speak for each, or rows of -1."""

    ids: Int[np.ndarray, "queries top"]
    probabilities: Float[np.ndarray, "queries top"]
    evidence: Int[np.ndarray, "queries top shown 4"]


@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline:
    """What stands between the embedding model's logits and the answers.

    Attributes:
        candidates: The length of a shortlist.
        scale: The factor on the logits that calibrates them.
        reranker: None where the embedding's order stands.
    """

    candidates: int
    scale: float = 1.0
    reranker: Reranker | None = None

    @property
    def most_queries(self) -> int:
        """How many queries are worked on at once."""
        return _MOST_CANDIDATES // self.candidates

    def evaluate(
        self, embedding: Embedding, facts: Facts, index: known.Known, evidence: nearby.Index | None
    ) -> tuple[Outcomes, Outcomes]:
        """The pipeline's outcomes on each fact's tail and head, and the embedding's own."""

        def part(facts: Facts) -> tuple[Outcomes, Outcomes]:
            lists, truth = shortlists.for_facts(embedding, facts, index, size, self.scale)
            outcomes = functools.partial(_outcomes, lists.rest, truth)
            alone = outcomes(lists.scores, truth.rank)
            if self.reranker is None or evidence is None:
                return alone, alone
            scores = reranker.rescore(self.reranker, evidence, lists)
            return outcomes(scores, shortlists.reranked(lists, truth, scores)), alone

        both, size = both_ways(facts, embedding), self.candidates
        order = np.lexsort(both.T[::-1])  # Neighbours then read the same parts of the evidence.
        found = in_blocks(part, both[order], [self.most_queries], padded=False)
        return rows_at(found, np.argsort(order))

    def answer(
        self, embedding: Embedding, asked: Queries, top: int, evidence: nearby.Index | None
    ) -> Answers:
        """The `top` answers to each query, best first."""
        size = self.candidates

        def part(asked: Queries) -> Answers:
            why = np.full((len(asked.entity), top, FACTS_SHOWN, 4), -1, np.int32)
            if self.reranker is None or evidence is None:
                probabilities, ids = embedding.map(_top_answers, asked.embedded, top, self.scale)
                ranking.require_finite(probabilities)
                return Answers(ids, probabilities, why)
            listed = shortlists.for_queries(embedding, asked, size, max(size, top), self.scale)
            lists = listed._replace(ids=listed.ids[:, :size], scores=listed.scores[:, :size])
            scores = reranker.rescore(self.reranker, evidence, lists)
            log_p = np.c_[scores, listed.scores[:, size:]]
            order = np.argsort(-log_p, axis=1, kind="stable")[:, :top]
            log_p -= shortlists.log_total(scores, lists.rest)[:, None]
            query, place = np.nonzero(order < size)
            chosen = query * size + order[query, place]
            why[query, place] = reranker.explain(self.reranker, evidence, lists, chosen)
            ids, log_p = (np.take_along_axis(array, order, axis=1) for array in (listed.ids, log_p))
            return Answers(ids, np.exp(log_p), why)

        return in_blocks(part, asked, [self.most_queries], padded=False)


def helps(reranked: Outcomes, alone: Outcomes) -> bool:
    """Whether the MRR is no worse, and it or the log-loss is better by two standard errors."""
    gains = np.array([1 / reranked.rank - 1 / alone.rank, alone.log_loss - reranked.log_loss])
    gains = gains.reshape(2, -1, 2).mean(axis=2)  # A fact's two queries count as one observation.
    mean, error = gains.mean(axis=1), gains.std(axis=1) / np.sqrt(gains.shape[1])
    return bool(mean[0] >= 0 and (mean > 2 * error).any())


def both_ways(facts: Facts, embedding: Embedding) -> Facts:
    """Each fact, followed at once by its reciprocal."""
    return np.hstack(np.split(with_reciprocals(facts, embedding.model.sizes), 2)).reshape(-1, 4)


def _outcomes(rest: np.ndarray, truth: Truth, scores: np.ndarray, rank: np.ndarray) -> Outcomes:
    loss = np.asarray(shortlists.log_loss(scores, rest, truth))
    return Outcomes(rank, loss, *calibration.first_answers(scores, rest, truth))
