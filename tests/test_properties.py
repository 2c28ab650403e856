"""Whole runs on random ragged shapes, masks, labels and graphs, from a file and back to one."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd

import quatkg
from quatkg.data.reading.writing import write_table
from quatkg.data.series.reader import load_panel

AWKWARD = ["NA", "nan", "null", "TRUE", "007", "7", "1e5", "Côte d'Ivoire", "=1+1", "<b>x</b>"]
label = st.sampled_from(AWKWARD) | st.text("ab7 ,;\"'=+-@é", min_size=1, max_size=5).map(str.strip)
labels = st.lists(label.filter(bool), min_size=2, max_size=7, unique=True)
# Each new shape is compiled, so examples are few and a failing one is not shrunk.
few = hypothesis.settings(max_examples=3, phases=[hypothesis.Phase.generate])


@few
@hypothesis.given(labels, st.integers(0, 2**16))
def test_any_panel_is_filled_whatever_its_row_order(tmp_path_factory, items, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("panel")
    lengths, features = rng.choice([1, 2, 5, 40], len(items)), rng.integers(1, 6)
    values = rng.normal(size=(lengths.sum(), features)) * 10.0 ** rng.integers(-6, 9, features)
    values[1:][rng.random(values[1:].shape) < rng.choice([0.05, 0.4, 0.85])] = np.nan
    table = pd.DataFrame(values).add_prefix("x").assign(item=np.repeat(items, lengths))
    table["time"] = np.concatenate([rng.permutation(99)[:length] for length in lengths])
    links = pd.DataFrame({role: rng.choice(items, 6) for role in ("head", "relation", "tail")})
    config = quatkg.load_config("table", {"model.entities": rng.choice(["shared", "per-item"])})
    write_table(table, folder / "table.csv")
    write_table(links, folder / "links.csv")

    run = quatkg.train(config, folder / "table.csv", graph=folder / "links.csv")
    write_table(run.impute(), folder / "filled.csv")
    filled = load_panel(folder / "filled.csv").frame
    found = filled.iloc[:, :features].to_numpy(float)
    assert np.isfinite(found).all() and filled["item"].tolist() == table["item"].tolist()
    np.testing.assert_array_equal(np.where(np.isnan(values), np.nan, found), values)
    assert run.factors()["entities"].index.to_frame()["entity"].isin(links["head"]).all()

    order = rng.permutation(len(table))
    again = quatkg.train(config, table.iloc[order], graph=links[::-1]).impute()
    np.testing.assert_array_equal(again.iloc[:, :features], found[order])


@few
@hypothesis.given(labels, labels, st.integers(0, 2**16))
def test_any_graph_is_completed_whatever_its_row_order(tmp_path_factory, names, relations, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("graph")
    count = rng.choice([12, 60])
    pools = {"head": names, "relation": relations, "tail": names, "time": [2, 10, 100]}
    facts = pd.DataFrame({role: rng.choice(pool, count) for role, pool in pools.items()})
    write_table(facts, folder / "facts.csv")
    write_table(facts[:1].assign(tail=""), folder / "queries.csv")
    config = quatkg.load_config("facts", {"model.dim": 8, "train.epochs": 2})

    answers = quatkg.train(config, folder / "facts.csv").predict(folder / "queries.csv")
    assert set(answers["entity"]) == {*facts["head"], *facts["tail"]}
    np.testing.assert_allclose(answers["probability"].sum(), 1, rtol=1e-5)
    assert answers.set_index("entity")["known"][facts["tail"][0]]

    again = quatkg.train(config, facts.sample(frac=1, random_state=seed))
    pd.testing.assert_frame_equal(again.predict(folder / "queries.csv"), answers, atol=1e-4)
