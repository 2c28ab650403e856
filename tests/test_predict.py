import numpy as np
import pandas as pd
import pytest
import reference

import quatkg
from quatkg import QuatkgError
from quatkg.completion import ranking
from quatkg.completion.scoring import as_matrix
from quatkg.data.reading.labels import nearest

QUERY = {"head": "Amber Bay", "relation": "visits", "time": "2024-01-05"}


@pytest.fixture(scope="module")
def run(saved_run):
    return quatkg.load(saved_run)


def log_probabilities(run, **query):
    answers = run.predict(**query, top=1000).sort_values("entity")
    return np.log(answers["probability"].to_numpy())


@pytest.mark.parametrize(("given", "reciprocal"), [("head", 0), ("tail", 4)])
def test_probabilities_are_the_softmax_over_every_entity(run, given, reciprocal):
    params = {name: np.float64(table) for name, table in run.params.items()}
    entity, relation = run.graph.entities.index("Birch Bay"), run.graph.relations.index("visits")
    logits = run.stages.pipeline.scale * reference.scores(params, entity, relation + reciprocal, 4)
    found = log_probabilities(run, **{given: "Birch Bay"}, relation="visits", time="5 Jan 2024")
    np.testing.assert_allclose(found, logits - np.log(np.exp(logits).sum()), atol=1e-4)


def test_the_metrics_follow_from_predictions(run):
    graph = run.graph
    test = pd.DataFrame(
        [
            (graph.entities[h], graph.relations[r], graph.entities[t], graph.timeline.label(time))
            for h, r, t, time in graph.splits["test"]
        ],
        columns=["head", "relation", "tail", "time"],
    )
    queries = pd.concat([test.assign(tail=None), test.assign(head=None)])
    truth = np.concatenate([test["tail"], test["head"]])
    answers = run.predict(queries, top=20)
    right = answers["entity"] == truth[answers["query"]]
    assert answers["known"][right].all()
    ranks = 1 + (~answers["known"]).groupby(answers["query"]).cumsum()[right]
    assert (1 / ranks).mean() == pytest.approx(run.metrics["test"]["mrr"])


def test_known_marks_just_the_facts_of_that_day(run, facts):
    head, relation, _, time = facts.iloc[0]
    answers = run.predict(head=head, relation=relation, time=time, top=20)
    same = facts[(facts[["head", "relation", "time"]] == [head, relation, time]).all(axis=1)]
    assert set(answers["entity"][answers["known"]]) == set(same["tail"])
    assert answers["rank"].tolist() == list(range(1, 21))
    assert answers["probability"].is_monotonic_decreasing


def test_a_day_without_facts_lies_between_its_neighbours(run):
    before, gap, after = (
        log_probabilities(run, **{**QUERY, "time": f"2024-01-{d:02}"}) for d in (9, 10, 11)
    )
    assert np.ptp(gap - (before + after) / 2) < 1e-4 < np.ptp(before - after)
    every = [
        {"head": e, "relation": "allies with", "tail": "", "time": "2024-01-10"}
        for e in run.graph.entities
    ]
    assert not run.predict(pd.DataFrame(every))["known"].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"head": "amber bey"}, "unknown entity 'amber bey'. The nearest are 'Amber Bay'"),
        ({"relation": "visit"}, "unknown relation 'visit'. The nearest are 'visits'"),
        ({"time": "2023-12-31"}, "outside the data's range, 2024-01-01 to 2024-01-14"),
        ({"time": "soon"}, "'soon' is not a date"),
        ({"time": "03/01/2024"}, "day or with the month"),
        ({"time": None}, "time is missing"),
        ({"tail": "Birch Bay"}, "either the head or the tail"),
        ({"head": None}, "either the head or the tail"),
        ({"top": 0}, "top must be 1 or more"),
        ({"evidence": "valid"}, "evidence must be all or train"),
    ],
)
def test_a_bad_query_is_explained(run, change, message):
    with pytest.raises(QuatkgError, match=message):
        run.predict(**{**QUERY, **change})


def test_every_bad_row_is_named_at_once(run):
    changes = [{"head": "Amber"}, {}, {"time": "soon"}, {"head": "Amber"}, {"time": "2030-01-01"}]
    changes += [{"relation": None}, *({"head": f"x{i}"} for i in range(30))]
    with pytest.raises(QuatkgError) as error:
        run.predict(pd.DataFrame([{**QUERY, "tail": None, **change} for change in changes]))
    lines = [line.removeprefix("the DataFrame, ") for line in str(error.value).splitlines()]
    assert lines[0].startswith("rows 0, 3: unknown entity 'Amber'. The nearest are 'Amber")
    assert [line[:6] for line in lines[1:5]] == ["row 2:", "row 4:", "row 5:", "row 6:"]
    assert lines[-1] == "rows 22 to 35: more such faults."


def test_a_name_that_holds_the_label_is_suggested_before_a_like_spelling():
    names = ["Omicron", "People", "Microsoft Corporation", "Apple Inc.", "Pineapple", "Niger"]
    for label, meant in {"Microsoft": 2, "apple": 3, "Nigre": 5, "Peple": 1}.items():
        assert nearest(label, names)[0] == names[meant]


def test_integer_labels_and_times_work_from_dataframes(tiny_config, facts):
    numbers = facts.apply(lambda column: pd.factorize(column, sort=True)[0])
    run = quatkg.train(tiny_config(train__epochs=1), numbers)
    queries = pd.DataFrame({"head": [7, None], "relation": 1, "tail": [None, 7], "time": 3})
    second = run.predict(queries).query("query == 1")
    assert second["entity"].tolist() == run.predict(tail=7, relation=1, time=3)["entity"].tolist()


def test_the_pure_top_answers_are_predicts_before_calibration(run):
    entities = as_matrix(run.params["entity"], "float32")
    ids = np.array([run.graph.entities.index("Amber Bay")]), np.array([3])
    assert run.graph.relations[3] == "visits"
    asked = *ids, np.array([[4, 4]]), np.zeros(1)
    probabilities, found = ranking.top_answers(run.model, run.params, entities, *asked, top=20)
    assert np.take(run.graph.entities, found[0]).tolist() == list(
        run.predict(**QUERY, top=20).entity
    )
    assert probabilities.sum() == pytest.approx(1)


def test_a_facts_strength_is_its_score_at_every_time(run):
    params = {name: np.float64(table) for name, table in run.params.items()}
    strength = run.strength("Amber Bay", "visits", "Birch Bay")
    head, tail = map(run.graph.entities.index, ("Amber Bay", "Birch Bay"))
    expected = [reference.scores(params, head, 3, step)[tail] for step in range(13)]
    np.testing.assert_allclose(strength, expected, atol=1e-4)
    assert strength.index.equals(pd.date_range("2024-01-01", periods=14).drop("2024-01-10"))
    with pytest.raises(QuatkgError, match="unknown entity 'Birch Bey'.*Birch Bay"):
        run.strength("Amber Bay", "visits", "Birch Bey")


def test_ranks_are_labelled_with_their_own_queries(run):
    ranks = run.ranks("test")
    assert (1 / ranks["rank"]).mean() == pytest.approx(run.metrics["test"]["mrr"])
    for row in ranks[:10].itertuples():
        given = {"head": row.head} if row.asked == "tail" else {"tail": row.tail}
        answers = run.predict(**given, relation=row.relation, time=row.time, top=20)
        place = answers["entity"].tolist().index(getattr(row, row.asked))
        assert row.rank == 1 + (~answers["known"][:place]).sum()
