"""The report on a completion run."""

import numpy as np
import pandas as pd

from quatkg.data.facts.queries import RELATION, Queries
from quatkg.runs.facts.run import Completer
from quatkg.runs.reports import figures
from quatkg.runs.reports.figures import ALONE, OURS, PLAIN, TRUTH, short
from quatkg.runs.reports.page import Page

_STAGES = {"re-ranked": "", "embedding alone": "_embedding"}  # As metrics are named.
_RELATIONS = 20
_PERIODS = 24
_TRIPLES = 3
_SAMPLES = 6


def write(page: Page, run: Completer) -> None:
    """Adds every section to the page."""
    ranks = run.ranks("test")
    reciprocal = 1 / ranks[["rank", "embedding_rank"]].set_axis(list(_STAGES), axis=1)
    reciprocal = reciprocal if run.metrics["reranked"] else reciprocal.drop(columns="re-ranked")
    _scores(page, run, reciprocal.columns)
    _learning(page, run)
    _by_relation(page, reciprocal, ranks["relation"])
    _over_time(page, reciprocal, ranks["time"])
    _strength(page, run)
    _samples(page, run, ranks)


def _scores(page: Page, run: Completer, stages: pd.Index) -> None:
    metrics, data = run.metrics, run.metrics["data"]
    page.text(
        f"{type(run.model).__name__} with {run.model.dim:,} reals for each of"
        f" {data['entities']:,} entities, {data['relations']:,} relations and {data['times']:,}"
        f" time steps. It was trained on {data['train']:,} facts and tested on {data['test']:,}."
    )
    page.section(
        "Scores",
        "Each fact is asked for its tail and for its head, with other true answers left out. MRR is"
        " the mean of 1 / rank, and Hits@k the share of answers in the first k. Higher is better.",
    )
    pairs = ((split, name) for split in ("test", "valid") for name in stages)
    rows = [{"split": at, "answers": name, **metrics[at + _STAGES[name]]} for at, name in pairs]
    page.table(pd.DataFrame(rows))
    page.fields(metrics, "All metrics")


def _learning(page: Page, run: Completer) -> None:
    page.section("Learning", f"The parameters kept are those of epoch {run.best_epoch}.")
    history = pd.DataFrame(run.history).set_index("step").reindex(columns=["loss", "valid_mrr"])
    history.columns = pd.Index(["Training loss", "Validation MRR of the embedding"])
    figure, both = figures.curves(history, "epoch")
    for axes in both:
        axes.axvline(run.best_epoch, color=PLAIN, linestyle=":")
    page.figure(figure, "The loss and the validation MRR by epoch")


def _by_relation(page: Page, reciprocal: pd.DataFrame, relation: pd.Series) -> None:
    page.section("By relation", "Test MRR of the commonest relations, with their queries counted.")
    groups = reciprocal.groupby(relation, observed=True)
    table = groups.mean().assign(queries=groups.size())
    table = table.sort_values("queries", ascending=False, kind="stable")
    shown = table[:_RELATIONS]
    names = [f"{short(name, 48)} ({count:,})" for name, count in shown["queries"].items()]
    figure, axes = figures.dot_rows(shown, names, _colors(reciprocal).items(), 0.25)
    axes.set(xlim=(0, 1), xlabel="MRR")
    page.figure(figure, "Test MRR by relation")
    page.table(table.reset_index(), f"All {len(table):,} relations in the test facts")


def _over_time(page: Page, reciprocal: pd.DataFrame, time: pd.Series) -> None:
    page.section("Over time", "Test MRR in consecutive periods with about as many queries each.")
    periods = min(_PERIODS, max(len(time) // 100, 1))
    period = (time.rank(method="min") - 1) * periods // len(time)
    means, middles = reciprocal.groupby(period).mean(), time.groupby(period).median()
    figure, (axes,) = figures.panels()
    for name, color in _colors(reciprocal).items():
        axes.plot(middles, means[name], ".-", color=color, label=name, clip_on=False)
    axes.set(ylim=(0, 1), ylabel="MRR")
    figures.legend_above(figure)
    page.figure(figure, "Test MRR over time")


def _strength(page: Page, run: Completer) -> None:
    page.section(
        "A relation's strength through time",
        "The embedding's score for the most repeated fact of each of the commonest relations. The"
        " marks are the times at which the data has that fact. Those held out were not trained on.",
    )
    graph = run.graph
    train, held_out = graph.facts("train"), graph.facts("valid", "test")
    relations = pd.Series(train[:, RELATION]).value_counts().index[:_TRIPLES]
    figure, rows = figures.panels(len(relations), height=0.5 + 1.7 * len(relations))
    for axes, relation in zip(rows, relations, strict=True):
        own = train[train[:, RELATION] == relation, :3]
        triples, counts = np.unique(own, axis=0, return_counts=True)
        head, _, tail = triple = triples[counts.argmax()]
        labels = graph.entities[head], graph.relations[relation], graph.entities[tail]
        scores = run.strength(*labels)
        axes.plot(scores, color=OURS, linewidth=1)
        for name, facts, color in (("in train", train, TRUTH), ("held out", held_out, ALONE)):
            steps = facts[(facts[:, :3] == triple).all(axis=1), 3]
            axes.plot(scores.iloc[steps], ".", color=color, label=name)
        axes.set(title="  |  ".join(map(short, labels)), ylabel="score")
    figures.legend_above(figure)
    page.figure(figure, "The scores of frequent facts at every time step")


def _samples(page: Page, run: Completer, ranks: pd.DataFrame) -> None:
    page.section(
        "Sample predictions",
        "Test facts drawn at random, with the tail hidden. Evidence comes from train. Answers that"
        " are known to be true as well are listed here, and do not count against the rank.",
    )
    graph, facts = run.graph, run.graph.facts("test")
    rows = np.random.default_rng(0).permutation(len(facts))[:_SAMPLES]
    top = min(3, len(graph.entities))
    answers = run.answer(Queries.for_tails(facts[rows]), top, "train")
    answers["known"] = answers["known"].map({True: "yes", False: "no"})
    answers["evidence"] = answers["evidence"].str.replace("]; [", "]\n[")
    for i, (head, relation, tail, step) in enumerate(facts[rows]):
        page.text(
            f"{graph.entities[head]} | {graph.relations[relation]} | ? |"
            f" {graph.timeline.label(step)}. The answer, {graph.entities[tail]}, has rank"
            f" {ranks['rank'][2 * rows[i]]:,.10g}."
        )
        listed = answers[i * top : (i + 1) * top]
        page.table(listed if run.metrics["reranked"] else listed.drop(columns="evidence"))


def _colors(reciprocal: pd.DataFrame) -> dict[str, str]:
    return {name: OURS if name == "re-ranked" else ALONE for name in reciprocal.keys()[::-1]}
