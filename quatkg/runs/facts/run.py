"""A trained model with its labels: evaluation and prediction in the user's own terms."""

import dataclasses
import functools
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from quatkg.completion import calibration, known, ranking, shards
from quatkg.completion.evidence import nearby
from quatkg.completion.model import Model, Params, row_kinds, scores_in_time
from quatkg.completion.pipeline import Outcomes
from quatkg.completion.ranking import Embedding
from quatkg.data.facts.columns import ROLES, read_quadruples, read_triples
from quatkg.data.facts.encoding import encode_queries, encode_triple
from quatkg.data.facts.graph import Graph
from quatkg.data.facts.queries import HEAD, Queries
from quatkg.data.reading.tables import Source
from quatkg.devices import ONE
from quatkg.errors import QuatkgError
from quatkg.runs.config import CANDIDATES
from quatkg.runs.facts import reranking
from quatkg.system import memory

_ANSWER_BYTES = 300
_EVIDENCE = {"all": (), "train": ("train",)}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Completer:
    """What `quatkg.train` and `quatkg.load` return.

    Attributes:
        graph: The labels and the facts.
        embedding: The model at the epoch with the best validation MRR.
        stages: Its calibration and re-ranker.
        history: The loss, seconds and validation MRR of each epoch.
        best_epoch: The epoch that `params` come from.
    """

    graph: Graph
    embedding: Embedding
    stages: reranking.Reranking
    history: list[dict[str, Any]]
    best_epoch: int
    _indexes: dict[str, nearby.Index] = dataclasses.field(default_factory=dict)
    _outcomes: dict[str, Any] = dataclasses.field(default_factory=dict, init=False)

    task: ClassVar[Literal["completion"]] = "completion"

    @property
    def model(self) -> Model:
        """The Flax module, as for one device."""
        return self.embedding.model.clone(devices=ONE)

    @functools.cached_property
    def params(self) -> Params:
        """The module's tables, whole."""
        return shards.joined(self.embedding.model, self.embedding.params)

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds: the scores on valid and test, and counts of the data."""
        found = _scores("valid", self._evaluate("valid")) | _scores("test", self._evaluate("test"))
        final = self._evaluate("test")[0]
        error = calibration.calibration_error(final.first_probability, final.first_is_right)
        return found | {
            "test_calibration": {"log_loss": float(final.log_loss.mean()), "error": error},
            "reranked": self.stages.pipeline.reranker is not None,
            "reranker_facts": len(self.stages.fitted),
            "epochs": len(self.history),
            "best_epoch": self.best_epoch,
            "precision": self.embedding.entities.dtype.name,
            "devices": self.embedding.model.devices.count,
            "data": self.graph.summary(),
        }

    def summary(self) -> tuple[str, ...]:
        """The scores in words, and then a command to try, with its flags."""
        test, alone = self.metrics["test"], self.metrics["test_embedding"]
        scores = f"Test MRR {test['mrr']:.3f}"
        if self.metrics["reranked"]:
            scores += f" ({alone['mrr']:.3f} without the re-ranker)"
        scores += (
            f". The right answer is first in {test['hits@1']:.0%} of test queries, and among the"
            f" first ten in {test['hits@10']:.0%}."
        )
        graph, (head, relation, _, step) = self.graph, self.graph.splits["test"][0]
        query = graph.entities[head], graph.relations[relation], graph.timeline.label(step)
        flags = (f"--{k}={v}" for k, v in zip(("head", "relation", "time"), query, strict=True))
        return scores, "predict", *flags

    def evaluate(self, split: str = "test") -> dict[str, float]:
        """Time-aware filtered MRR and Hits@1, 3 and 10, over head and tail queries.

        Evidence comes from train. `test` is filtered by all splits. `valid` is filtered by train
        and valid alone, and with a re-ranker covers only facts held back from it.
        """
        return ranking.metrics(self._evaluate(split)[0].rank)

    def validate(self, facts: np.ndarray) -> dict[str, dict[str, float]]:
        """`valid` and `valid_embedding`, as in `metrics`, on these of the validation facts."""
        return _scores("valid", self._outcomes_on(facts, "valid"))

    def ranks(self, split: str = "test") -> pd.DataFrame:
        """The ranks behind `evaluate`: two rows for each fact, its tail's and then its head's.

        Returns:
            The fact's columns, which end was `asked` for, its `rank`, and its `embedding_rank`.
        """
        final, alone = self._evaluate(split)
        head, relation, tail, step = self._scored_facts(split).repeat(2, axis=0).T
        entities, relations = self.graph.entities.lookup, self.graph.relations.lookup
        facts = entities[head], relations[relation], entities[tail], self._times[step]
        asked = np.tile(["tail", "head"], len(head) // 2)
        columns = {"asked": asked, "rank": final.rank, "embedding_rank": alone.rank}
        return pd.DataFrame(dict(zip(ROLES, facts, strict=True)) | columns)

    def embeddings(self) -> dict[str, pd.DataFrame]:
        """Each of the model's tables, with labelled rows and a column for each real number."""
        both_ways: Any = [[False, True], self.graph.relations]
        relations = pd.MultiIndex.from_product(both_ways, names=["reciprocal", "relation"])
        entities = pd.Index(self.graph.entities, name="entity")
        indexes = {"entity": entities, "relation": relations.swaplevel(), "time": self._times}
        tables = {}
        for name, kind in row_kinds(self.model).items():
            rows = np.atleast_1d(self.params[name])
            index = indexes.get(kind, pd.RangeIndex(len(rows), name="row"))
            tables[name] = pd.DataFrame(rows.reshape(len(rows), -1), index, copy=True)
        return tables

    def strength(self, head: object, relation: object, tail: object) -> pd.Series:
        """The embedding model's score for one fact at every time step."""
        table = read_triples(pd.DataFrame({"head": [head], "relation": [relation], "tail": [tail]}))
        table = dataclasses.replace(table, name="The fact", numbered=False)
        scores = scores_in_time(self.model, self.params, *encode_triple(table, self.graph))
        return pd.Series(np.asarray(scores), self._times, name="score")

    def reranked(self, candidates: int = 64, seed: int = 0) -> "Completer":
        """The same embedding model with a new calibration and re-ranker. Nothing is written."""
        if candidates not in CANDIDATES:
            raise QuatkgError(f"candidates must be from 2 to {CANDIDATES[-1]}, not {candidates}.")
        stages = reranking.fit(self.graph, self.embedding, True, candidates, seed)
        return dataclasses.replace(self, stages=stages)

    def predict(
        self,
        queries: Source | None = None,
        *,
        head: object = None,
        relation: object = None,
        tail: object = None,
        time: object = None,
        top: int = 10,
        evidence: str = "all",
    ) -> pd.DataFrame:
        """The most likely answers to one query, or to each row of a table of queries.

        Args:
            queries: A DataFrame or file with the columns head, relation, tail and time, and with
                the head or the tail empty in each row.
            head: With `relation` and `time`, one query. Give `tail` instead to ask for the head.
            top: How many answers to give for each query.
            evidence: The facts that the re-ranker reads: `all`, or `train` as in the metrics.

        Returns:
            The columns `query` (its row, from 0), `rank` (from 1), `entity`, `probability`, `known`
            (a fact in any split) and `evidence` (the facts that raised the answer most).
        """
        single = [head, relation, tail, time]
        if (queries is None) == all(cell is None for cell in single):
            raise QuatkgError(
                "Give one query (head or tail, relation and time), or else a table of queries."
            )
        if top < 1:
            raise QuatkgError(f"top must be 1 or more, not {top}.")
        if evidence not in _EVIDENCE:
            raise QuatkgError(f"evidence must be all or train, not {evidence!r}.")
        if queries is None:
            table = read_quadruples(pd.DataFrame([single], columns=list(ROLES)))
            table = dataclasses.replace(table, name="The query", numbered=False)
        else:
            table = read_quadruples(queries, dialect=self.graph.dialect)
        asked, top = encode_queries(table, self.graph), min(top, len(self.graph.entities))
        count = top * len(asked.entity)
        memory.require(_ANSWER_BYTES * count, f"Listing {count:,} answers", "Lower top")
        row, rank = np.divmod(np.arange(count), top)
        row = table.cells.index.to_numpy()[row] if isinstance(queries, pd.DataFrame) else row
        answers = self.answer(asked, top, evidence)
        return pd.DataFrame({"query": row, "rank": rank + 1}).join(answers)

    def answer(self, asked: Queries, top: int, evidence: str) -> pd.DataFrame:
        """`predict` for queries that are already ids: `top` rows for each, in order."""
        found = self.stages.pipeline.answer(self.embedding, asked, top, self._index(evidence))
        on_step = np.repeat(asked.times[:, 0] == asked.times[:, 1], top)
        entity = self.graph.entities.lookup[found.ids.ravel()]
        return pd.DataFrame({"entity": entity, "probability": found.probabilities.ravel()}).assign(
            known=known.contains(self._known, asked.with_answers(found.ids)) & on_step,
            evidence=self._in_words(found.evidence.reshape(found.ids.size, -1, 4)),
        )

    def _in_words(self, evidence: np.ndarray) -> list[str]:
        entities, relations = self.graph.entities, self.graph.relations
        date, shown = functools.cache(self.graph.timeline.label), evidence[..., HEAD] >= 0
        cells: list[list[str]] = [[] for _ in evidence]
        for row, h, r, t, time in np.c_[shown.nonzero()[0], evidence[shown]].tolist():
            cells[row].append(f"[{entities[h]} | {relations[r]} | {entities[t]} | {date(time)}]")
        return ["; ".join(cell) for cell in cells]

    def _evaluate(self, split: str) -> tuple[Outcomes, Outcomes]:
        if split not in ("valid", "test"):
            raise QuatkgError(f"The split must be valid or test, not {split!r}.")
        if split not in self._outcomes:
            self._outcomes[split] = self._outcomes_on(self._scored_facts(split), split)
        return self._outcomes[split]

    def _outcomes_on(self, facts: np.ndarray, split: str) -> tuple[Outcomes, Outcomes]:
        index = self._known if split == "test" else self._known_in("train", "valid")
        return self.stages.pipeline.evaluate(self.embedding, facts, index, self._index("train"))

    def _scored_facts(self, split: str) -> np.ndarray:
        held_back = self.stages.held_back
        return held_back if split == "valid" and len(held_back) else self.graph.splits[split]

    def _index(self, evidence: str) -> nearby.Index | None:
        """The facts that serve as evidence, if there is a re-ranker to read them."""
        if self.stages.pipeline.reranker is not None and evidence not in self._indexes:
            self._indexes[evidence] = reranking.index_evidence(self.graph, *_EVIDENCE[evidence])
        return self._indexes.get(evidence)

    @functools.cached_property
    def _times(self) -> pd.Index:
        return self.graph.timeline.index()

    @functools.cached_property
    def _known(self) -> known.Known:
        return self._known_in()

    def _known_in(self, *splits: str) -> known.Known:
        return known.index_facts(self.graph.facts(*splits), self.model.sizes)


def _scores(split: str, outcomes: tuple[Outcomes, Outcomes]) -> dict[str, Any]:
    final, alone = (ranking.metrics(outcome.rank) for outcome in outcomes)
    return {split: final, f"{split}_embedding": alone}
