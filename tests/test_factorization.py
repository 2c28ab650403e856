"""Whole fits, through Python and the command line."""

import io
import json
import shutil

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest

import quatkg
from quatkg.data.series.reader import load_panel
from quatkg.factorization import filling, smoother
from quatkg.factorization.holdout import Holdout
from quatkg.runs.series import storage
from quatkg.runs.series.fitting import fit_panel

TABLE, LINKS = quatkg.synthetic_stocks(items=14, days=80, features=6)
FEATURES = list(TABLE.columns[2:])
NEW = TABLE["ticker"].isin(["SYN12", "SYN13"])


def config(**overrides):
    changes = {name.replace("__", "."): value for name, value in overrides.items()}
    return quatkg.load_config("table", {"model.rank": 4} | changes)


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    TABLE.to_csv(folder / "table.csv", index=False)
    LINKS.to_csv(folder / "links.csv", index=False)
    sources = config(data__path=folder / "table.csv", data__graph=folder / "links.csv")
    quatkg.train(sources, workdir=folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def run():
    return quatkg.train(config(), TABLE, graph=LINKS)


def assert_filled(filled, table, features=FEATURES):
    assert np.isfinite(filled[features].to_numpy(float)).all()
    pd.testing.assert_frame_equal(filled.mask(table.isna()), table, check_exact=True)


def test_the_default_fills_every_blank_and_beats_interpolation(run):
    assert_filled(run.impute(), TABLE)
    rmse = {name: value["rmse"] for name, value in run.metrics.items() if name.startswith("test")}
    assert rmse["test"] < 0.85 * rmse["test_interpolation"] and rmse["test"] < rmse["test_factors"]
    assert run.metrics["test"]["cells"] / TABLE[FEATURES].count().sum() == pytest.approx(0.1, 0.1)
    assert [line["step"] for line in run.history] == list(range(1, run.metrics["sweeps"] + 1))

    truth = quatkg.synthetic_stocks(items=14, days=80, features=6, blanks=0)[0][FEATURES]
    errors = (run.impute()[FEATURES] - truth) / truth.groupby(TABLE["ticker"]).transform("std")
    real = np.sqrt((errors.to_numpy()[TABLE[FEATURES].isna()] ** 2).mean())
    assert real == pytest.approx(rmse["test"], rel=0.2)


def test_altering_held_out_values_alters_no_prediction(monkeypatch):
    panel, holdout, altered = load_panel(TABLE), Holdout(0.2), TABLE.copy()
    for j, name in enumerate(FEATURES):
        rows = np.extract(*holdout.draw(j, 6, ~np.isnan(panel.column(j)), panel.lengths)[::-1])
        altered.loc[panel.order[rows], name] *= -50
    passes, fill = [], filling.fill
    monkeypatch.setattr(filling, "fill", lambda *args: passes.append(fill(*args)) or passes[-1])
    a, b = (fit_panel(config(), load_panel(table), None, 0.2) for table in (TABLE, altered))
    np.testing.assert_equal(passes[0], passes[2])
    assert a.fitted.trust == b.fitted.trust
    assert b.tally.metrics()["test"]["rmse"] > 3 * a.tally.metrics()["test"]["rmse"]


def test_equal_columns_that_rarely_move_are_fitted():
    """UᵀU is singular, and its rounding errors all point the same way."""
    rng = np.random.default_rng(0)
    price = (rng.normal(size=(20, 3000)) * (rng.random((20, 3000)) < 0.002)).cumsum(1)
    settings = {"data.holdout_pattern": "rows", "smoother.enabled": False}
    series = [np.tile(one[:, None], 5) for one in price]
    run = quatkg.train(quatkg.load_config("table", settings), series)
    fitted = run.factors()["features"]
    assert np.isfinite(fitted).all(axis=None) and run.metrics["test"]["rmse"] < 1.1


def test_rows_in_any_order_give_the_same_result_in_that_order(run):
    shuffled = TABLE.sample(frac=1, random_state=0)
    again = quatkg.train(config(), shuffled, graph=LINKS[::-1])
    pd.testing.assert_frame_equal(
        again.impute(), run.impute().loc[shuffled.index], check_exact=True
    )
    assert again.metrics == run.metrics


def test_columns_in_any_order_or_case_give_the_same_result(run):
    again = quatkg.train(config(), TABLE.iloc[:, ::-1].rename(columns=str.upper), graph=LINKS)
    filled = again.impute().rename(columns=str.lower)[TABLE.columns]
    pd.testing.assert_frame_equal(filled, run.impute(), rtol=1e-4)
    assert again.metrics["test"] == pytest.approx(run.metrics["test"], rel=1e-3)


def test_arrays_come_back_as_arrays(run):
    arrays = [rows[FEATURES].to_numpy() for _, rows in TABLE.groupby("ticker")]
    graph = LINKS.assign(tail=LINKS["tail"].str[3:].astype(int))
    filled = quatkg.train(config(), arrays, graph=graph).impute()
    assert [x.shape for x in filled] == [x.shape for x in arrays]
    np.testing.assert_array_equal(np.concatenate(filled), run.impute()[FEATURES])


def awkward():
    table = TABLE.assign(
        constant=np.where(np.arange(len(TABLE)) % 7, 0.1, np.nan),
        price=1e7 + TABLE["signal_1"],
        change=(TABLE["signal_2"] - 100) * 1e-5,
        volume=12345678901 + np.arange(len(TABLE)),
        sector="Oil",
    )
    table.loc[table["ticker"] == "SYN03", ["signal_3", "constant"]] = np.nan
    table.loc[[5, 6], table.columns[2:-2]] = np.nan
    age = table.groupby("ticker").cumcount()
    return table[age < table["ticker"].map({"SYN01": 1, "SYN02": 2}).fillna(99)]


@pytest.mark.parametrize("name", ["kg-ctf", "paper", "parafac2-als", "atom", "interpolation"])
def test_an_awkward_table_is_filled_and_its_values_come_back_exactly(name):
    table, settings = awkward(), config(model__rank=12, model__name=name.replace("paper", "kg-ctf"))
    if name == "paper":
        settings = quatkg.load_config("sp500:paper", {"data.indicators": False})
    run = quatkg.train(settings, table, graph=LINKS[LINKS["tail"] > "SYN04"])
    assert_filled(run.impute(), table, list(table.columns[2:-1]))
    assert (run.impute()["constant"] == 0.1).all() and run.metrics.get("rank", 10) == 10
    if not settings.smoother.enabled:
        assert run.metrics["test"] == run.metrics["test_factors"]
        assert run.metrics["data"]["items_without_links"] == 5
    if name == "interpolation":
        assert run.metrics["test"] == run.metrics["test_interpolation"]


@hypothesis.settings(max_examples=12)
@hypothesis.given(st.integers(0, 2**16), st.sampled_from([0.0, 0.3, 0.85]), st.booleans())
def test_any_mask_gives_finite_fills_and_untouched_values(seed, blanks, scored):
    rng = np.random.default_rng(seed)
    table = TABLE.copy()
    table[FEATURES] = table[FEATURES].mask(rng.random((len(table), 6)) < blanks)
    table[FEATURES] *= 10.0 ** rng.integers(-9, 9, 6)
    filled = quatkg.train(config(data__holdout=0.3 * scored, seed=seed), table).impute()
    assert_filled(filled, table)
    assert (filled[FEATURES] >= 0).all(axis=None)


def test_one_cell_is_enough():
    run = quatkg.train("table", pd.DataFrame({"item": "a", "time": [1, 2], "x": [None, 4.5]}))
    assert run.impute()["x"].tolist() == [4.5, 4.5] and "test" not in run.metrics


def test_unrelated_random_walks_are_filled_as_well_as_by_interpolation():
    walks = list(np.random.default_rng(0).normal(size=(10, 100, 40)).cumsum(1))
    metrics = quatkg.train(
        config(data__holdout_pattern="runs", data__holdout_run=10), walks
    ).metrics
    assert metrics["test"]["rmse"] < 1.02 * metrics["test_interpolation"]["rmse"]


def test_a_table_too_wide_for_the_autoregression_is_still_filled(monkeypatch):
    monkeypatch.setattr(smoother, "MOST_FEATURES", 5)
    run = quatkg.train(config(), TABLE)
    assert run.fitted.moments is None
    assert run.metrics["test"]["rmse"] < run.metrics["test_interpolation"]["rmse"]


@pytest.mark.parametrize("entities", ["shared", "per-item"])
def test_the_labelled_factors_rebuild_the_fill_in_a_fixed_order_and_sign(entities):
    run = quatkg.train(
        config(smoother__enabled=False, model__entities=entities, model__relational_weight=0.01),
        TABLE,
        graph=LINKS,
    )
    f, series = run.factors(), TABLE.groupby("ticker")[FEATURES]
    z = f["rows"].mul(f["items"], level="item") @ f["features"].T
    model = z.to_numpy() * series.transform("std", ddof=0) + series.transform("mean")
    pd.testing.assert_frame_equal(TABLE[FEATURES].fillna(model), run.impute()[FEATURES])
    power = (f["rows"].mul(f["items"], level="item") ** 2).sum() * (f["features"] ** 2).sum()
    assert power.is_monotonic_decreasing and (f["features"].max() > -f["features"].min()).all()
    for head, relation, tail in LINKS[::5].to_numpy():
        m = f["entities"].loc[head if entities == "shared" else (tail, head)]
        assert (f["relations"] @ (m * f["items"].loc[tail])).idxmax() == relation


def test_the_most_similar_items_share_a_sector():
    run, links = quatkg.train("demo_stocks"), quatkg.synthetic_stocks()[1]
    sector = links[links["relation"] == "sector of"].set_index("tail")["head"]
    nearest = [run.similar(item, top=1)["item"][0] for item in sector.index]
    assert (sector[nearest].to_numpy() == sector).mean() > 0.5  # Chance is a sixth.
    assert len(run.similar("SYN00", top=99)) == 59
    with pytest.raises(quatkg.QuatkgError, match="nearest are.*SYN01"):
        run.similar("SYN001")


@pytest.mark.parametrize("entities", ["shared", "per-item"])
def test_transform_fits_unseen_items_and_moves_nothing_shared(run, entities, tmp_path):
    quatkg.train(config(model__entities=entities), TABLE[~NEW], graph=LINKS, workdir=tmp_path)
    known, table = quatkg.load(tmp_path), TABLE[NEW].iloc[:, ::-1]
    new = known.transform(table)
    assert_filled(new.impute(), table)
    for name in ("features", "relations", "entities")[: 3 if entities == "shared" else 2]:
        pd.testing.assert_frame_equal(new.factors()[name], known.factors()[name])
    assert new.factors()["items"].index.tolist() == ["SYN12", "SYN13"]
    gaps = (new.impute()[FEATURES] - run.impute()[NEW][FEATURES]).abs()
    assert (gaps / TABLE.groupby("ticker")[FEATURES].transform("std")).max(axis=None) < 0.3
    if entities == "shared":
        lonely = table.assign(ticker="X" + table["ticker"], signal_1=np.nan)
        assert_filled(known.transform(lonely).impute(), lonely)
        with pytest.raises(quatkg.QuatkgError, match="signal_6"):
            known.transform(table.drop(columns="signal_6"))


def test_a_moved_workdir_imputes_as_python_does(run, workdir, tmp_path, command):
    moved = shutil.copytree(workdir, tmp_path / "moved")
    status, text, _ = command("impute", f"--workdir={moved}")
    assert status == 0
    filled = pd.read_csv(io.StringIO(text), dtype=str).astype(dict.fromkeys(FEATURES, float))
    pd.testing.assert_frame_equal(filled[FEATURES], run.impute()[FEATURES], check_exact=True)
    assert command("impute", f"--workdir={moved}", f"--output={tmp_path}/a.csv")[:2] == (0, "")
    assert (tmp_path / "a.csv").read_text() == text and text.startswith("ticker,date,signal_1")
    assert json.loads(command("evaluate", f"--workdir={moved}")[1]) == run.metrics
    assert json.loads((moved / "metrics.json").read_text()) == run.metrics
    for name, table in quatkg.load(moved).factors().items():
        pd.testing.assert_frame_equal(table, run.factors()[name])


def test_a_fit_is_kept_continued_or_defended(workdir, saved_run, tmp_path, command, monkeypatch):
    copy = shutil.copytree(workdir, tmp_path / "copy")
    sources = [
        f"--config.data.{k}={workdir.parent}/{v}.csv"
        for k, v in (("path", "table"), ("graph", "links"))
    ]
    train = ["--config=table", "--config.model.rank=4", f"--workdir={copy}", *sources]
    assert "complete" in command(*train)[2]
    LINKS[1:].to_csv(tmp_path / "fewer.csv", index=False)
    for argv, message in [
        ([*train, "--config.model.rank=3"], "model.rank=4, not 3"),
        ([*train, "--config.train.iterations=5"], "may only grow"),
        ([*train, f"--config.data.graph={tmp_path}/fewer.csv"], "other data"),
        ([*train, f"--workdir={saved_run}"], "holds a completion run"),
        (["impute", f"--workdir={saved_run}"], "impute needs a factorization run"),
        (["predict", f"--workdir={copy}"], "predict needs a completion run"),
        (["impute", f"--workdir={copy}", f"--output={copy}/run.json"], "would overwrite"),
    ]:
        status, _, error = command(*argv)
        assert status == 2 and message in error

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "write_table", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        command(*train, "--config.train.iterations=200")
    assert_filled(quatkg.load(copy).impute()[FEATURES], TABLE[FEATURES])
    assert command(*train, "--config.train.iterations=200")[0] == 0
    assert [path.name for path in (copy / "checkpoints").iterdir()] == ["200"]
    (copy / "checkpoints/200/table.parquet").write_text("damaged")
    assert "Could not read" in command("impute", f"--workdir={copy}")[2]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("model.name=svd", "model.name must be one of kg-ctf, kg-ctf-r"),
        ("model.rank=0", "model.rank must be 1 or more"),
        ("data.holdout=1", "data.holdout must be"),
        ("data.features=signal_1,volume", "no 'volume' column"),
        ("data.indicators", "there is no open"),
        ("data.name=", "Set data.path"),
        ("model.dim=4", "no field model.dim"),
    ],
)
def test_a_bad_config_is_named_and_nothing_is_written(command, tmp_path, flag, message):
    status, _, error = command(
        "--config=demo_stocks", f"--config.{flag}", f"--workdir={tmp_path}/w"
    )
    assert status == 2 and message in error and not (tmp_path / "w").exists()
