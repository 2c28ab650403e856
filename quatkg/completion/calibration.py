"""Makes probabilities mean what they say, and measures how well they do."""

import numpy as np
from jaxtyping import Bool, Float

from quatkg.completion import ranking, shortlists
from quatkg.completion.known import Known
from quatkg.data.facts.queries import Facts

_LOG_SCALES = np.log(2) * np.arange(-5, 3.5, 0.5)
_MOST_QUERIES = 4096
_BINS = 10


def fit_scale(embedding: ranking.Embedding, facts: Facts, known: Known, size: int) -> float:
    """The factor on the logits, one over the temperature, under which the tails are likeliest.

    It takes the first few thousand facts, so shuffle them. A weak prior holds it near 1 where
    they are very few.
    """
    scales = np.exp(_LOG_SCALES, dtype=np.float32)
    lists, truth = shortlists.for_facts(embedding, facts[:_MOST_QUERIES], known, size, scales)
    losses = _LOG_SCALES**2
    for i, scale in enumerate(scales):
        scaled = truth._replace(score=scale * truth.score)
        losses[i] += np.sum(shortlists.log_loss(scale * lists.scores, lists.rest[:, i], scaled))
    # The lowest point of a parabola through the best scale and its two neighbours.
    best = int(np.clip(losses.argmin(), 1, len(losses) - 2))
    x, y = _LOG_SCALES[best - 1 : best + 2], losses[best - 1 : best + 2]
    fine = np.linspace(x[0], x[-1], 65)
    return float(np.exp(fine[np.polyval(np.polyfit(x, y, 2), fine).argmin()]))


def first_answers(
    scores: Float[np.ndarray, "queries candidates"],
    rest: Float[np.ndarray, "queries"],
    truth: shortlists.Truth,
) -> tuple[Float[np.ndarray, "queries"], Bool[np.ndarray, "queries"]]:
    """The probability of each query's first answer not left out, and whether it is right."""
    scores = np.where(truth.left_out, -np.inf, scores)
    first = np.arange(len(scores)), scores.argmax(axis=1)
    return np.exp(scores[first] - shortlists.log_total(scores, rest)), truth.right[first]


def calibration_error(
    probability: Float[np.ndarray, "queries"], right: Bool[np.ndarray, "queries"]
) -> float:
    """The mean gap between probability and accuracy, over ten equal ranges of probability."""
    bins = np.minimum(probability * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, probability - right)).sum() / len(right))
