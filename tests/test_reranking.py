"""The re-ranker in whole runs, on synthetic graphs."""

import dataclasses
import io
import re
import shutil

import chex
import jax
import numpy as np
import pandas as pd
import pytest

import quatkg
from quatkg.completion import pipeline
from quatkg.runs.facts import reranking

ENTITIES = 90
ROUNDING = 0 if jax.default_backend() == "cpu" else 1e-3
ROLES = ["head", "relation", "tail", "time"]


def events(planted):
    """Random meetings. Where `planted`, a call is returned that day and followed by a visit."""
    rng = np.random.default_rng(0)
    rows = rng.integers([ENTITIES, 3, ENTITIES, 59], size=(6000, 4))
    if planted:
        h, _, t, day = rows[:2000].T
        steps = [(h, 0 * h, t, day), (t, 0 * h + 1, h, day), (h, 0 * h + 2, t, day + 1)]
        rows = np.concatenate([np.stack(step, axis=1) for step in steps])
    labels = np.array([f"=E{i}" for i in range(ENTITIES)])
    relation = np.array(["calls", "answers", "visits"])[rows[:, 1]]
    dates = (np.datetime64("2024-01-01") + rows[:, 3] % 59).astype(str)
    frame = pd.DataFrame(
        dict(zip(ROLES, (labels[rows[:, 0]], relation, labels[rows[:, 2]], dates), strict=True))
    )
    return frame.drop_duplicates()[:5900].query("time != '2024-01-20'")


@pytest.fixture(scope="module")
def config(tiny_config):
    return lambda **more: tiny_config(**{"rerank__candidates": 48, "train__batch_size": 500} | more)


@pytest.fixture(scope="module")
def graph():
    return quatkg.load_facts(events(planted=True))


@pytest.fixture(scope="module")
def folder(config, graph, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("reranked")
    quatkg.train(config(), graph, workdir=workdir)
    return workdir


@pytest.fixture(scope="module")
def run(folder):
    return quatkg.load(folder)


def labelled(graph, facts):
    entities, relations, label = graph.entities, graph.relations, graph.timeline.label
    rows = [(entities[h], relations[r], entities[t], label(time)) for h, r, t, time in facts]
    return pd.DataFrame(rows, columns=ROLES)


def ask(run, facts, **options):
    """Every entity's place for the facts' tails and heads, with `right` marking the answers."""
    frame = labelled(run.graph, facts)
    queries = pd.concat([frame.assign(tail=None), frame.assign(head=None)], ignore_index=True)
    answers = run.predict(queries, **{"top": ENTITIES} | options)
    truth = np.concatenate([frame["tail"], frame["head"]])
    return answers.assign(right=answers["entity"] == truth[answers["query"]])


@pytest.fixture(scope="module")
def answers(run):
    return ask(run, run.graph.splits["test"], evidence="train")


def test_it_finds_what_the_embedding_blurs_and_is_saved(run, folder, config, graph):
    metrics = run.metrics
    assert metrics["reranked"] and metrics["reranker_facts"] == len(graph.splits["valid"]) - 200
    for split in ("valid", "test"):
        assert metrics[split]["mrr"] > metrics[f"{split}_embedding"]["mrr"] + 0.3
    assert metrics == quatkg.train(config(), graph).metrics
    stored = (folder / "reranker.npz").stat().st_mtime_ns
    assert quatkg.train(config(), graph, workdir=folder).metrics == metrics
    assert (folder / "reranker.npz").stat().st_mtime_ns == stored


def test_the_metrics_follow_from_predictions_with_train_as_evidence(run, answers):
    ranks = 1 + (~answers["known"]).groupby(answers["query"]).cumsum()[answers["right"]]
    assert (ranks > 48).any()
    assert (1 / ranks).mean() == pytest.approx(run.metrics["test"]["mrr"], abs=1e-6)
    assert (ranks <= 10).mean() == run.metrics["test"]["hits@10"]


def test_valid_is_scored_on_the_facts_that_were_not_fitted(run):
    fitted = set(map(tuple, run.stages.fitted))
    held_back = np.array([f for f in run.graph.splits["valid"] if tuple(f) not in fitted])
    assert len(held_back) == 200 and not fitted & set(map(tuple, run.stages.held_back))
    blind = dataclasses.replace(run.graph, splits=run.graph.splits | {"test": held_back})
    assert dataclasses.replace(run, graph=blind).evaluate("test") == pytest.approx(
        run.metrics["valid"]
    )


def test_probabilities_sum_to_one_and_mean_what_they_say(run, answers):
    by_query = answers.groupby("query")["probability"]
    np.testing.assert_allclose(by_query.sum(), 1, atol=1e-5)
    assert by_query.diff().max() <= 0
    open_ones = answers[answers["right"] | ~answers["known"]]
    chance = open_ones["probability"] / open_ones.groupby("query")["probability"].transform("sum")
    for low, high in ((0, 0.05), (0.05, 0.7), (0.7, 1)):
        within = chance.between(low, high)
        assert chance[within].mean() == pytest.approx(open_ones["right"][within].mean(), abs=0.06)
    assert run.metrics["test_calibration"]["error"] < 0.06


def test_fewer_answers_are_the_first_of_more(run, answers):
    few = ask(run, run.graph.splits["test"], top=3, evidence="train")
    pd.testing.assert_frame_equal(few, answers[answers["rank"] <= 3].reset_index(drop=True))


def test_evidence_names_the_planted_facts_and_never_the_answer_itself(run):
    facts = run.graph.splits["test"][:150]
    found = ask(run, facts, top=1).query("right")
    everything = set(map(tuple, labelled(run.graph, run.graph.facts()).to_numpy()))
    assert len(found) > 150
    about_the_pair = []
    for row, cell in zip(found["query"] % len(facts), found["evidence"], strict=True):
        cited = [tuple(text.split(" | ")) for text in re.findall(r"\[(.*?)\]", cell)]
        own = tuple(labelled(run.graph, facts[[row]]).iloc[0])
        assert len(cited) <= 3 and set(cited) <= everything - {own}
        about_the_pair.append(bool(cited) and {cited[0][0], cited[0][2]} == {own[0], own[2]})
    assert np.mean(about_the_pair) > 0.9


def test_taking_away_the_first_cited_fact_lowers_the_probability(run, answers):
    sure = answers.query("right and rank == 1 and query < 100 and evidence != ''")
    train = labelled(run.graph, run.graph.splits["train"]).agg(" | ".join, axis=1)
    cited = train.isin(sure["evidence"].str.extract(r"\[(.*?)\]")[0])
    splits = run.graph.splits | {"train": run.graph.splits["train"][~cited]}
    thinned = dataclasses.replace(
        run, graph=dataclasses.replace(run.graph, splits=splits), _indexes={}
    )
    after = ask(thinned, splits["test"][:100], evidence="train").query("right").set_index("query")
    assert np.mean(after["probability"][sure["query"]].to_numpy() < sure["probability"]) > 0.95


def test_test_facts_change_no_parameter_and_no_score_under_train_evidence(
    run, config, graph, answers
):
    # The validation facts of the day after: strong evidence, and rivals that a filter would drop.
    shifted = [
        (graph.splits["valid"] + step) % [90, 3, 90, 58] for step in ([0, 0, 0, 1], [0, 0, 1, 0])
    ]
    splits = graph.splits | {"test": np.int32(np.concatenate(shifted))}
    other = quatkg.train(config(), dataclasses.replace(graph, splits=splits))
    first, second = ((r.params, vars(r.stages.pipeline), r.stages.fitted) for r in (run, other))
    chex.assert_trees_all_close(first, second, atol=ROUNDING, rtol=0)
    again = ask(other, graph.splits["test"], evidence="train")
    columns = ["entity", "probability", "evidence"]
    pd.testing.assert_frame_equal(again[columns], answers[columns], check_exact=not ROUNDING)
    assert not ask(other, graph.splits["test"])["probability"].equals(answers["probability"])


def test_on_random_facts_it_stays_at_chance_and_is_dropped(config, monkeypatch):
    graph = quatkg.load_facts(events(planted=False))
    run = quatkg.train(config(), graph)
    assert not run.metrics["reranked"] and run.metrics["test"] == run.metrics["test_embedding"]
    answers = ask(run, graph.splits["test"][:4], top=1)
    assert (answers["evidence"] == "").all() and answers["probability"].max() < 2 / ENTITIES

    monkeypatch.setattr(pipeline, "helps", lambda *_: True)
    forced = run.reranked(48).metrics
    chance = np.mean(1 / np.arange(1, ENTITIES + 1))
    assert forced["reranked"] and forced["test"]["mrr"] == pytest.approx(chance, abs=0.015)


def test_validation_facts_that_train_also_holds_are_not_fitted_on(run, graph):
    valid = np.r_[graph.splits["valid"], graph.splits["valid"][:50], graph.splits["train"][:300]]
    overlapping = dataclasses.replace(graph, splits=graph.splits | {"valid": valid})
    stages = reranking.fit(overlapping, run.embedding, True, 48, 0)
    np.testing.assert_array_equal(stages.fitted, run.stages.fitted)


def test_a_day_without_facts_draws_on_the_days_around_it(run):
    calls = labelled(run.graph, run.graph.facts()).query(
        "relation == 'calls' and time == '2024-01-19'"
    )
    answers = run.predict(calls.assign(relation="visits", tail=None, time="2024-01-20"), top=3)
    right = answers[answers["entity"] == calls["tail"].to_numpy()[answers["query"]]]
    assert len(right) > len(calls) / 2 and right["evidence"].str.contains("2024-01-19").mean() > 0.8


def test_the_command_line_passes_the_choice_of_evidence(command, run, folder, tmp_path):
    path = tmp_path / "q.csv"
    labelled(run.graph, run.graph.splits["test"][:50]).assign(tail="").to_csv(path, index=False)
    found = {}
    for evidence, flags in (("all", []), ("train", ["--evidence=train"])):
        out = command("predict", f"--workdir={folder}", f"--input={path}", *flags)[1]
        found[evidence] = pd.read_csv(io.StringIO(out), keep_default_na=False)["evidence"].tolist()
        assert found[evidence] == run.predict(path, evidence=evidence)["evidence"].tolist()
    assert found["all"] != found["train"]


def test_a_reranker_for_other_parameters_is_never_used(config, graph, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    longer = quatkg.train(config(train__epochs=7), graph, workdir=copy)
    assert longer.best_epoch > 4 and longer.metrics["reranked"]
    # As if the longer run had been killed between its checkpoint and its re-ranker.
    shutil.copy(folder / "reranker.npz", copy)
    assert quatkg.load(copy).stages.pipeline.reranker is None
    assert quatkg.train(config(train__epochs=7), graph, workdir=copy).metrics == longer.metrics


def test_it_can_be_turned_off(config, graph, run):
    metrics = quatkg.train(config(rerank__enabled=False), graph).metrics
    assert not metrics["reranked"] and metrics["test"] == run.metrics["test_embedding"]
