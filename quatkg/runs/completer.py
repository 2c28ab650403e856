"""A trained model with its labels: evaluation and prediction in the user's own terms."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
import pandas as pd

from quatkg.completion import known, ranking, scoring
from quatkg.completion.model import Model, Params
from quatkg.data.columns import ROLES, read_quadruples
from quatkg.data.facts import Graph
from quatkg.data.queries import Queries, encode_queries
from quatkg.data.tables import Source
from quatkg.errors import QuatkgError


@dataclasses.dataclass(frozen=True, eq=False)
class Completer:
    """What `quatkg.train` and `quatkg.load` return.

    Attributes:
        graph: The labels and the facts.
        model: The Flax module.
        params: Its tables at the epoch with the best validation MRR.
        precision: Of the products in training, and so in scoring.
        history: The loss, seconds and validation MRR of each epoch.
        best_epoch: The epoch that `params` come from.
    """

    graph: Graph = dataclasses.field(repr=False)
    model: Model
    params: Params = dataclasses.field(repr=False)
    precision: str
    history: list[dict[str, Any]] = dataclasses.field(repr=False)
    best_epoch: int

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds: the scores on valid and test, and counts of the data."""
        test = self.evaluate("test")
        return {
            "valid": self.evaluate("valid"),
            "test": test,
            "test_embedding": dict(test),
            "epochs": len(self.history),
            "best_epoch": self.best_epoch,
            "precision": self.precision,
            "devices": len(self.params["entity"].devices()),
            "data": self.graph.summary(),
        }

    def evaluate(self, split: str = "test") -> dict[str, float]:
        """Time-aware filtered MRR and Hits@1, 3 and 10, over head and tail queries.

        `test` is filtered by all splits, and `valid` by train and valid alone.
        """
        if split not in ("valid", "test"):
            raise QuatkgError(f"The split must be valid or test, not {split!r}.")
        index = self._known
        if split == "valid":
            index = known.index_facts(self.graph.facts("train", "valid"), self.model.sizes)
        facts = self.graph.splits[split]
        return ranking.metrics(
            ranking.rank_facts(self.model, self.params, facts, index, self.precision)
        )

    def predict(
        self,
        queries: Source | None = None,
        *,
        head: object = None,
        relation: object = None,
        tail: object = None,
        time: object = None,
        top: int = 10,
    ) -> pd.DataFrame:
        """The most likely answers to one query, or to each row of a table of queries.

        Args:
            queries: A DataFrame or file with the columns head, relation, tail and time, and with
                the head or the tail empty in each row.
            head: For one query, the label of the head. Leave it out to ask for the head.
            relation: Its relation.
            tail: Its tail. Leave it out to ask for the tail.
            time: Its time, within the data's range.
            top: How many answers to give for each query.

        Returns:
            The columns `query` (its row, from 0), `rank` (from 1), `entity`, `probability`, `known`
            (a fact in any split) and `evidence` (empty).
        """
        single = [head, relation, tail, time]
        if (queries is None) == all(cell is None for cell in single):
            raise QuatkgError(
                "Give one query (head or tail, relation and time), or else a table of queries."
            )
        if top < 1:
            raise QuatkgError(f"top must be 1 or more, not {top}.")
        if queries is None:
            table = read_quadruples(pd.DataFrame([single], columns=list(ROLES)))
            table = dataclasses.replace(table, name="The query", numbered=False)
        else:
            table = read_quadruples(queries)
        entities, relations = self._labels
        asked = encode_queries(table, entities, relations, self.graph.timeline)
        top = min(top, len(entities))
        probabilities, answers = self._top_answers(asked, top)

        row, rank = np.divmod(np.arange(len(answers)), top)
        before, after = asked.times[row].T
        facts = np.stack([asked.entity[row], asked.relation[row], answers, before], axis=1)
        return pd.DataFrame(
            {
                "query": table.cells.index[row] if isinstance(queries, pd.DataFrame) else row,
                "rank": rank + 1,
                "entity": entities[answers],
                "probability": probabilities,
                "known": known.contains(self._known, facts) & (before == after),
                "evidence": "",
            }
        )

    def _top_answers(self, asked: Queries, top: int) -> tuple[np.ndarray, np.ndarray]:
        # Padding the count to a round size lets calls share a compilation. It is at least 8, since
        # for a single query XLA would widen the whole table to float32.
        count = len(asked.entity)
        padded = np.arange(min(1 << max(count - 1, 7).bit_length(), count + -count % 1024)) % count
        fields = (field[padded] for field in asked)
        found = ranking.top_answers(self.model, self.params, self._entities, *fields, top=top)
        probabilities, answers = (np.asarray(array)[:count].ravel() for array in found)
        ranking.require_finite(probabilities)
        return probabilities, answers

    @functools.cached_property
    def _entities(self) -> jax.Array:
        return jax.jit(scoring.as_matrix, static_argnums=1)(self.params["entity"], self.precision)

    @functools.cached_property
    def _known(self) -> known.Known:
        return known.index_facts(self.graph.facts(), self.model.sizes)

    @functools.cached_property
    def _labels(self) -> tuple[pd.Index, pd.Index]:
        return pd.Index(self.graph.entities, dtype=object), pd.Index(
            self.graph.relations, dtype=object
        )
