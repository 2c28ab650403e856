import base64
import html.parser
import json
import shutil
import xml.etree.ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from folders import ROOT, contents

import quatkg
from quatkg import QuatkgError

TABLE, LINKS = quatkg.synthetic_stocks(items=14, days=80, features=6)
ODD = "<b>$x^$ & 東京\x07"
OWN_TAGS = {"html", "meta", "title", "style", "h1", "h2", "p", "img", "div", "details", "summary"}


class Read(html.parser.HTMLParser):
    """A page's text, and that of its pictures. It may hold only its own tags, and no address."""

    def __init__(self, page):
        super().__init__()
        self.text, self.pictures = "", []
        self.feed(str(page))

    def handle_starttag(self, tag, attributes):
        assert tag in OWN_TAGS | {"table", "tr", "th", "td"}
        if tag == "img":
            source = dict(attributes)["src"].removeprefix("data:image/svg+xml;base64,")
            picture = xml.etree.ElementTree.fromstring(base64.b64decode(source, validate=True))
            self.pictures.append(" ".join(picture.itertext()))

    def handle_data(self, data):
        self.text += data + " "


def fit(table=TABLE, graph=LINKS, **settings):
    settings = {name.replace("__", "."): value for name, value in settings.items()}
    return quatkg.train(
        quatkg.load_config("table", {"model.rank": 4} | settings), table, graph=graph
    )


def test_the_command_reports_on_a_completion_run(command, saved_run, tmp_path):
    folder = shutil.copytree(saved_run, tmp_path / "run")
    before = contents(folder)
    assert command("report", f"--workdir={folder}")[:2] == (0, f"{folder}/report.html\n")
    page = Read((folder / "report.html").read_text())
    assert f"{json.loads(before[folder / 'metrics.json'])['test']['mrr']:.3f}" in page.text
    assert len(page.pictures) == 4 and "visits" in page.pictures[1] and "has rank" in page.text
    assert contents(folder).items() > before.items()
    assert command("report", f"--workdir={folder}", f"--output={folder}/run.json")[0] == 2
    assert matplotlib.rcParams["text.parse_math"]


def test_labels_stay_text_and_times_may_be_numbers(tiny_config, facts):
    odd = facts.assign(time=pd.to_datetime(facts["time"]).dt.day + 1990)
    odd[["head", "relation", "tail"]] = ODD + odd[["head", "relation", "tail"]]
    page = Read(quatkg.report(quatkg.train(tiny_config(), odd)))
    assert f"{ODD}visits" in page.text and f"{ODD[:-1]} visits" in page.pictures[1]

    names = {name: f"_{ODD}{name}" for name in TABLE.columns[2:]}
    table = TABLE.rename(columns=names).assign(ticker=ODD + TABLE["ticker"])
    page = Read(quatkg.report(fit(table, ODD + LINKS)))
    assert names["signal_1"] in page.text and len(page.pictures) == 5
    assert all(ODD[:-1] in picture for picture in page.pictures[1:])


@pytest.mark.parametrize("history", [0.0, 0.6])
def test_errors_by_feature_and_kept_fills_agree_with_the_metrics(history):
    run = fit(replay__history=history, replay__refits=0)
    errors = run.errors()
    for name in ("test", "test_factors", "test_interpolation"):
        pooled = np.average(errors[name] ** 2, weights=errors["cells"]) ** 0.5
        assert pooled == pytest.approx(run.metrics[name]["rmse"])
    assert errors["cells"].sum() == run.metrics["test"]["cells"]

    samples = pd.DataFrame(run.held_out["samples"])
    series = [TABLE[TABLE["ticker"] == s.item].iloc[:, 2 + s.feature] for s in samples.itertuples()]
    true = np.array([one.iloc[row] for one, row in zip(series, samples["row"], strict=True)])
    misses = (samples["filled"] - true).abs() / [one.std() for one in series]
    assert misses.min() > 0 and misses.mean() < 0.6
    assert ("The replayed stream" in Read(quatkg.report(run)).text) == bool(history)


def test_runs_with_little_to_show_have_a_report():
    one = TABLE[TABLE["ticker"] == "SYN01"][["date", "signal_1"]]
    assert len(Read(quatkg.report(fit(one, None, model__name="interpolation"))).pictures) == 2
    unscored = fit(model__name="interpolation", data__holdout=0.0)
    assert "No cells were hidden" in Read(quatkg.report(unscored)).text
    with pytest.raises(QuatkgError, match="data.holdout"):
        unscored.errors()
    with pytest.raises(QuatkgError, match="run must be"):
        quatkg.report(TABLE)


def test_an_older_run_has_a_report_with_its_new_updates(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/factorization-2", tmp_path / "run")
    rows = quatkg.update(folder, folder / "next.csv")
    (line,) = quatkg.load(folder).updates
    assert line["step"] == 2 and line["rows"] == len(rows) and line["seconds"] > 0
    page = Read(quatkg.report(folder, tmp_path / "page.html"))
    assert "Updates since the fit" in page.text and "kept no errors by feature" in page.text
    assert (tmp_path / "page.html").exists() and not (folder / "report.html").exists()
