"""Fits a run's calibration and re-ranker on its validation facts."""

import logging
from typing import NamedTuple

import numpy as np

from quatkg.completion import calibration, known, pipeline, ranking, shortlists
from quatkg.completion.evidence import nearby, reranker
from quatkg.completion.model import Sizes
from quatkg.completion.pipeline import Pipeline
from quatkg.completion.ranking import Embedding
from quatkg.data.facts.graph import Graph
from quatkg.data.facts.queries import Facts
from quatkg.system import hosts

FEWEST_FACTS = 100

_MOST_RESERVED = 20_000
_NO_FACTS = np.zeros((0, 4), np.int32)
_log = logging.getLogger(__name__)


class Reranking(NamedTuple):
    """A pipeline and, if it has a re-ranker, the validation facts that fitted and tested that."""

    pipeline: Pipeline
    fitted: Facts = _NO_FACTS
    held_back: Facts = _NO_FACTS


def plain(graph: Graph, candidates: int) -> Reranking:
    """The embedding model as it is."""
    return Reranking(Pipeline(min(candidates, len(graph.entities))))


def index_evidence(graph: Graph, *splits: str) -> nearby.Index:
    """The facts of the named splits, or of all three, as evidence."""
    return nearby.build_index(graph.facts(*splits), Sizes(*graph.sizes), graph.timeline.clock())


def fit(graph: Graph, embedding: Embedding, rerank: bool, candidates: int, seed: int) -> Reranking:
    """Calibrates, and adds a re-ranker if it helps on validation facts that are held back from it.

    The test facts are not read. Nor are validation facts that the embedding was trained on.
    """
    alone, facts = plain(graph, candidates).pipeline, _unseen(graph, seed)
    if not len(facts):
        _log.info("Every validation fact is also in train, so nothing is calibrated or re-ranked.")
        return Reranking(alone)
    if rerank and len(facts) < FEWEST_FACTS:
        _log.info("No re-ranker: it needs %d validation facts or more.", FEWEST_FACTS)
        rerank = False
    most, size = alone.most_queries // 2, alone.candidates
    count = min(len(facts) - _reserved_count(facts), most) if rerank else len(facts)
    fitted, held_back = facts[:count], facts[count : count + most // 2]
    index = known.index_facts(graph.facts("train", "valid"), embedding.model.sizes)
    both = pipeline.both_ways(fitted, embedding)
    alone = Pipeline(size, calibration.fit_scale(embedding, both, index, size))
    if not rerank:
        return Reranking(alone)

    _log.info("Fitting the re-ranker on %s validation facts.", f"{count:,}")
    evidence = index_evidence(graph, "train")
    examples = shortlists.for_facts(embedding, both, index, size, alone.scale)
    trial = Pipeline(size, alone.scale, reranker.fit(evidence, *examples, seed))
    outcomes = trial.evaluate(embedding, held_back, index, evidence)
    helps = hosts.broadcast(pipeline.helps(*outcomes))
    _log.info(
        "On %s others, the MRR is %.3f with it and %.3f without. %s",
        f"{len(held_back):,}",
        *(ranking.metrics(outcome.rank)["mrr"] for outcome in outcomes),
        "It is kept." if helps else "It is no clear help, so answers will come with no evidence.",
    )
    return Reranking(trial, fitted, held_back) if helps else Reranking(alone)


def reserved(graph: Graph, seed: int) -> Facts:
    """Validation facts that no re-ranker is fitted on under this seed, whatever its settings."""
    facts = _unseen(graph, seed)
    if len(facts) < FEWEST_FACTS:
        return graph.splits["valid"]
    return facts[-min(_reserved_count(facts), _MOST_RESERVED) :]


def _unseen(graph: Graph, seed: int) -> Facts:
    """The distinct validation facts that train lacks, shuffled."""
    facts = np.unique(graph.splits["valid"], axis=0)
    trained = known.index_facts(graph.splits["train"], Sizes(*graph.sizes))
    return np.random.default_rng(seed).permutation(facts[~known.contains(trained, facts)])


def _reserved_count(facts: Facts) -> int:
    return max(len(facts) // 5, min(len(facts) // 2, 200))
