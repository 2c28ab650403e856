"""OKG-CTF: the pure update, streams, saved updates and the replay."""

import dataclasses
import io
import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import quatkg
from quatkg.devices import ONE
from quatkg.errors import QuatkgError
from quatkg.factorization import fitting, online, scaling, solver, updates
from quatkg.factorization.packing import Layout
from quatkg.runs.workdir import Workdir

TABLE, LINKS = quatkg.synthetic_stocks(items=14, days=160, features=6)
TRUTH = quatkg.synthetic_stocks(items=14, days=160, features=6, blanks=0)[0]
FEATURES = list(TABLE.columns[2:])
DAY = (TABLE["date"] - pd.Timestamp("2024-01-01")).dt.days
HISTORY = TABLE[(DAY < 100) & (TABLE["ticker"] != "SYN05")]
FIRST, SECOND, THIRD = (TABLE[DAY.between(day, day + 19)] for day in (100, 120, 140))


def config(**overrides):
    changes = {name.replace("__", "."): value for name, value in overrides.items()}
    return quatkg.load_config("table", {"model.rank": 4} | changes)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("stream") / "run"
    return quatkg.train(config(), HISTORY, graph=LINKS, workdir=workdir), workdir


@pytest.fixture
def workdir(saved, tmp_path):
    return shutil.copytree(saved[1], tmp_path / "run")


def contents(workdir):
    return {path: path.read_bytes() for path in workdir.rglob("*.*") if path.name != ".lock"}


def error(filled):
    unit = TRUTH.groupby("ticker")[FEATURES].transform("std")
    errors = ((filled[FEATURES] - TRUTH[FEATURES]) / unit)[TABLE[FEATURES].isna()]
    return np.sqrt(np.nanmean(errors**2))


def test_the_running_sums_give_the_update_that_the_old_rows_would():
    """Two updates, against Lemmas 8 to 12 worked out on every old row, with its weight."""
    settings = solver.Settings(rank=2, uniqueness_weight=2.0, shrinkage=0.0, feature_weights=False)
    schedule, rng = online.Schedule(sweeps=1, forgetting=0.3, decay=0.8), np.random.default_rng(0)
    eye, ones, state, old = np.eye(2), np.ones(4), None, []
    for lengths in map(np.array, ([9, 12, 7], [5, 0, 1], [6, 4, 0])):
        values, layout = (
            rng.standard_normal((4, lengths.sum()), np.float32),
            Layout.of(lengths, 4, 4),
        )
        data, before = layout.blocks(values), state
        if state is None:
            state = solver.init(settings, jax.random.key(0), data)
            state = fitting.scan_sweeps(ONE)(solver.step, settings, state, data, None, 10)[0]
        else:
            state = online.update(settings, schedule, state, data)[0]
        ends = np.cumsum(lengths)[:-1]
        pairs = zip(np.split(values.T, ends), np.split(layout.unpack(state.u).T, ends), strict=True)
        new = [(k, 1.0, x, u, u @ state.q[k]) for k, (x, u) in enumerate(pairs)]
        if before is not None:
            rows = [(k, schedule.forgetting * w, *rest) for k, w, *rest in old] + new
            v = np.asarray(before.v)
            for k, _, x, u, _ in new:
                ridge = 2.0 if len(x) >= 2 else settings.l2_weight
                np.testing.assert_allclose(
                    u, updates.update_u(x, 0 * u, before.s[k], v, ones, ridge), atol=1e-4
                )
                system = sum(w * (v.T @ v) * (u.T @ u) for i, w, _, u, _ in rows if i == k)
                target = sum(w * np.diag(u.T @ x @ v) for i, w, x, u, _ in rows if i == k)
                np.testing.assert_allclose(
                    state.s[k], np.linalg.solve(system + 0.01 * eye, target), 1e-3
                )
            design = np.concatenate([w**0.5 * u * np.asarray(state.s[k]) for k, w, _, u, _ in rows])
            x = np.concatenate([w**0.5 * x for _, w, x, _, _ in rows])
            v = np.linalg.solve(design.T @ design + 0.01 * eye, design.T @ x).T
            np.testing.assert_allclose(state.v, v, atol=1e-4)
            h = sum(w * q.T @ u for _, w, _, u, q in rows)
            count = sum(w * len(u) for _, w, _, u, _ in rows if len(u) >= 2)
            np.testing.assert_allclose(state.h, h / count, atol=1e-4)
        old = [(k, w * (schedule.decay if lengths[k] else 1), *rest) for k, w, *rest in old] + new


def test_the_streamed_scale_is_that_of_all_rows_so_far():
    values = 1e7 + np.random.default_rng(0).normal(size=(2, 30))
    values[0, :12], values[1] = np.nan, 0.1
    scale = scaling.Scale(*np.zeros((4, 2, 2)))
    for part in np.split(values, [1, 10, 11], axis=1):
        scale = scaling.merge(scale, scaling.measure(part, np.array([0, part.shape[1]])))
    assert scale.seen.tolist() == [[0, 18], [0, 30]]
    np.testing.assert_allclose(scale.mean[0, 1], np.nanmean(values[0]), rtol=1e-15)
    np.testing.assert_allclose(scale.deviation[0, 1], np.nanstd(values[0]), rtol=1e-7)
    assert (scale.mean[1, 1], scale.deviation[1, 1]) == (0.1, 0)


def test_a_stream_fills_nearly_as_well_as_a_refit(saved):
    stream = saved[0].stream()
    filled = pd.concat([stream.update(rows) for rows in (FIRST, SECOND, THIRD)])
    pd.testing.assert_frame_equal(
        filled.mask(TABLE.isna()), TABLE.loc[filled.index], check_exact=True
    )
    refit = quatkg.train(config(), TABLE, graph=LINKS).impute().loc[filled.index]
    line = TABLE.groupby("ticker")[FEATURES].transform(lambda x: x.interpolate()).loc[filled.index]
    assert error(filled) < 1.1 * error(refit) and error(filled) < 0.85 * error(line)


def test_later_rows_cannot_change_what_an_update_returned(saved, workdir):
    first = quatkg.update(workdir, FIRST)
    quatkg.update(workdir, SECOND.assign(signal_1=SECOND["signal_1"] * 1e4))
    pd.testing.assert_frame_equal(quatkg.update(workdir, FIRST), first, check_exact=True)
    whole, rows = quatkg.load(workdir).impute(), len(HISTORY)
    np.testing.assert_array_equal(whole[:rows][FEATURES], saved[0].impute()[FEATURES])
    np.testing.assert_array_equal(whole[rows : rows + len(FIRST)][FEATURES], first[FEATURES])


@pytest.mark.parametrize("entities", ["shared", "per-item"])
def test_saving_and_loading_in_mid_stream_changes_nothing(tmp_path, entities):
    run = quatkg.train(config(model__entities=entities), HISTORY, graph=LINKS, workdir=tmp_path)
    more = pd.DataFrame({"head": ["Zed", "North"], "relation": "owns", "tail": ["SYN01", "SYN05"]})
    stream = run.stream()
    for rows, graph in ((FIRST, None), (SECOND, more), (THIRD, None)):
        filled = quatkg.update(tmp_path, rows, graph)
        pd.testing.assert_frame_equal(filled, stream.update(rows, graph), check_exact=True)
    f = quatkg.load(tmp_path).factors()
    np.testing.assert_array_equal(f["items"], stream.fitted.factors.s[:, stream.fitted.ranking])
    assert f["items"].index[-1] == "SYN05" and f["relations"].index[-1] == "owns"
    assert f["entities"].loc["Zed" if entities == "shared" else ("SYN01", "Zed")].abs().max() > 0
    assert (
        len(f["rows"]) == len(HISTORY) + 3 * len(FIRST)
        and f["rows"].loc["SYN01"].index.is_monotonic_increasing
    )
    assert len(quatkg.load(tmp_path).similar("SYN05")) == 10
    assert quatkg.load(tmp_path).transform(FIRST).impute().notna().all(axis=None)


def test_any_arrival_is_taken_and_the_state_stays_one_size(saved):
    stream, rng = saved[0].stream(), np.random.default_rng(0)
    stream.update(FIRST)
    size, compiled = (
        [np.size(a) for a in jax.tree.leaves(stream.fitted)][1:],
        online.update._cache_size(),
    )
    for day in range(120, 160):
        rows = TABLE[(day == DAY) & (rng.random(len(TABLE)) < 0.8)][: 1 if day == 125 else None]
        rows = rows.assign(signal_2=None) if day % 7 == 0 else rows
        filled = stream.update(rows.iloc[::-1, ::-1].rename(columns=str.upper))
        assert filled.index.equals(rows.index[::-1]) and filled.notna().all(axis=None)
    assert online.update._cache_size() - compiled <= 4
    assert [np.size(a) for a in jax.tree.leaves(stream.fitted)][1:] == size


def test_arrays_go_on_where_each_item_ended_and_a_graph_may_come_late():
    before, after = (
        [rows[FEATURES].to_numpy() for _, rows in part.groupby("ticker")]
        for part in (HISTORY, FIRST)
    )
    stream = quatkg.train(config(), before).stream()
    filled = stream.update(after, LINKS.assign(tail=LINKS["tail"].str[3:].astype(int)))
    assert np.shape(filled) == (14, 20, 6) and np.isfinite(filled).all()
    assert stream.fitted.latest.tolist() == [len(x) + 19 for x in before] + [19]
    assert len(stream.links.triples) == len(LINKS)


def test_the_command_applies_a_file_once_and_reads_no_old_row(workdir, tmp_path, command):
    FIRST.to_csv(tmp_path / "a.csv", index=False)
    FIRST[::-1].to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    update = ["update", f"--workdir={workdir}"]
    old = [workdir / "checkpoints/100" / name for name in ("table.parquet", "rows.npz")]
    for path in old:
        path.rename(path.with_suffix(".away"))
    status, _, log = command(*update, f"--input={tmp_path}/a.csv", f"--output={tmp_path}/out.csv")
    assert status == 0 and "of which new 1" in log
    for path in old:
        path.with_suffix(".away").rename(path)
    state, filled = contents(workdir), pd.read_csv(tmp_path / "out.csv")
    _, text, log = command(*update, f"--input={tmp_path}/b.csv")
    assert "added before" in log and contents(workdir) == state
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(text)), filled[::-1].reset_index(drop=True)
    )

    whole = pd.read_csv(io.StringIO(command("impute", f"--workdir={workdir}")[1]))
    pd.testing.assert_frame_equal(whole[len(HISTORY) :].reset_index(drop=True), filled)
    refit = json.loads(command("refit", f"--workdir={workdir}", f"--output={tmp_path}/new")[1])
    assert refit["data"]["blanks"] == pd.concat([HISTORY, FIRST]).isna().sum().sum()
    assert refit["data"]["items_without_links"] == 0
    assert quatkg.update(tmp_path / "new", SECOND).notna().all(axis=None)
    with pytest.raises(QuatkgError, match="has been updated"):
        quatkg.train(config(train__iterations=200), HISTORY, graph=LINKS, workdir=workdir)


def test_a_new_column_of_text_is_kept(workdir, tmp_path):
    FIRST.assign(Remarks="checked", spare="").to_csv(tmp_path / "a.csv")
    assert (quatkg.update(workdir, tmp_path / "a.csv")["Remarks"] == "checked").all()
    quatkg.update(workdir, SECOND.assign(remarks="late"))
    table = quatkg.load(workdir).impute()
    assert list(table) == [*TABLE, "Remarks", "spare"]
    assert table["Remarks"].value_counts().to_dict() == {"checked": len(FIRST), "late": len(SECOND)}


def test_an_update_reads_dates_in_the_order_that_the_fit_did(tmp_path):
    written = TABLE.assign(date=TABLE["date"].dt.strftime("%d/%m/%Y"))
    quatkg.train(config(), written.loc[HISTORY.index], graph=LINKS, workdir=tmp_path)
    quatkg.update(tmp_path, written[written["date"] == "01/05/2024"])
    assert quatkg.load(tmp_path).panel.times.max() == np.datetime64("2024-05-01")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            TABLE[DAY.between(99, 105)],
            "SYN00 has a new row at 2024-04-09, and already has rows up to",
        ),
        (pd.concat([FIRST, TABLE[DAY == 90][-1:]]), "SYN13 has a new row at 2024-03-31"),
        (FIRST.drop(columns="signal_3"), "no 'signal_3' column"),
        (FIRST.assign(extra=1), "no column 'extra'"),
        (FIRST.assign(date=DAY), "Write them alike"),
        (FIRST.assign(signal_1="high"), "'high' in the column signal_1"),
    ],
    ids=["overlapping", "late", "missing", "extra", "times", "text"],
)
def test_bad_rows_get_a_message_and_change_nothing(saved, workdir, rows, message):
    state, stream = contents(workdir), saved[0].stream()
    before = dataclasses.replace(stream)
    for update in (stream.update, lambda rows: quatkg.update(workdir, rows)):
        with pytest.raises(QuatkgError, match=message):
            update(rows)
    assert contents(workdir) == state
    assert all(value is vars(before)[name] for name, value in vars(stream).items())


_KILLED = """
import os, pathlib, shutil, sys
import pandas as pd, quatkg
workdir, rename, replace, copies = pathlib.Path(sys.argv[1]), os.rename, os.replace, []

def copying(move):
    def moved(*paths):
        for act in (lambda: None, lambda: move(*paths)):
            act()
            copies.append(shutil.copytree(workdir, workdir.with_name(f"killed-{len(copies)}")))
    return moved

os.rename, os.replace = copying(rename), copying(replace)
unlink = os.unlink
os.unlink = lambda path: os._exit(9) if os.path.basename(path) == "state.npz" else unlink(path)
quatkg.update(workdir, sys.argv[2])
"""


def test_a_killed_update_leaves_the_old_state_or_the_new(saved, workdir, tmp_path):
    """The workdir is copied as a kill would leave it around each rename, and the process dies."""
    quatkg.update(workdir, FIRST)
    SECOND.to_parquet(tmp_path / "rows.parquet")
    argv = [sys.executable, "-c", _KILLED, workdir, tmp_path / "rows.parquet"]
    assert subprocess.run(argv, timeout=120).returncode == 9
    stream, counts = saved[0].stream(), set()
    expected = [stream.update(rows) for rows in (FIRST, SECOND, THIRD)]
    for killed in (*tmp_path.glob("killed-*"), workdir):
        counts.add(len(quatkg.load(killed).impute()) - len(HISTORY))
        for rows, filled in zip((SECOND, THIRD), expected[1:], strict=True):
            pd.testing.assert_frame_equal(quatkg.update(killed, rows), filled, check_exact=True)
        assert len(Workdir(killed).updates()) == 3
    assert counts == {len(FIRST), len(FIRST) + len(SECOND)}


def test_a_method_with_no_online_form_says_so():
    with pytest.raises(QuatkgError, match="interpolation cannot be updated"):
        quatkg.train(config(model__name="interpolation"), HISTORY).stream()


def test_the_replay_scores_each_block_on_what_had_arrived():
    settings = config(replay__history=0.625, replay__refits=1)
    run = quatkg.train(settings, TABLE, graph=LINKS)
    rmse = {name: value["rmse"] for name, value in run.metrics.items() if name.startswith("test")}
    assert rmse["test"] < 0.9 * min(rmse["test_interpolation"], rmse["test_dash"])
    assert rmse["test_at_refits"] < 1.15 * rmse["test_refit"] < rmse["test_refit_parafac2_als"]
    assert [line["step"] for line in run.history] == [1, 2, 3] and "test_refit" in run.history[2]
    assert run.impute().notna().all(axis=None)

    calendar = np.unique(DAY)
    third = DAY.ge(calendar[round(0.625 * len(calendar)) + 2 * 20])
    changed = TABLE.assign(signal_1=TABLE["signal_1"].mask(third, TABLE["signal_1"] * 50))
    settings.replay.refits = 0
    other = quatkg.train(settings, changed, graph=LINKS).history
    for name in ("loss", "test", "test_factors", "test_dash", "test_interpolation"):
        same = [a[name] == b[name] for a, b in zip(run.history, other, strict=True)]
        assert same == [True, True, False]
