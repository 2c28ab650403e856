"""A table saved in a random ordinary form gives back its own values and rows, or a refusal."""

import csv
import datetime
import io
import re

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd

from quatkg import QuatkgError, load_facts
from quatkg.data.reading.cells import Dialect
from quatkg.data.series.reader import load_panel

DATES = [
    *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y"),
    *(
        "%Y%m%d",
        "%d%m%Y",
        "%m%d%Y",
        "%d %b %Y",
        "%B %d, %Y",
        "%d-%b-%y",
        "%a %b %d %Y 00:00:00 GMT",
    ),
    *("%Y-%m-%dT02:00:00+02:00", "%m/%d/%Y 12:00 AM", "%G-W%V-%u"),
]
USUAL = [(",", "", "."), (",", ",", "."), (";", "", ","), ("\t", "", "."), ("|", "", ".")]
SHOWS_ITS_MARK = re.compile(r"[.,](\d\d?|\d{4})(?!\d)|[.,\xa0]\d+[.,]|\b(0|\d{4})[.,]")
forms = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "marks": st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), ("\xa0", ",")]),
        "places": st.integers(0, 4),
        "dress": st.sampled_from(["{}", "{}", "${}", "{} €", "{}%", "brackets"]),
        "blank": st.sampled_from(["", "NA", "#N/A", "null"]),
        "date": st.sampled_from(DATES),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "title": st.sampled_from(["", "Export\n\n"]),
        "stray_quotes": st.sampled_from([0, 0, 0, 1, 2]),
        "seed": st.integers(0, 2**16),
    }
)
many = hypothesis.settings(max_examples=100)


def save(form, rows, path):
    """Writes rows with a last column of notes, of which some may open a quote by mistake."""
    text, rng = io.StringIO(), np.random.default_rng(form["seed"])
    style = {"delimiter": form["delimiter"], "lineterminator": form["line_end"]}
    strays = rng.choice(len(rows) - 1, form["stray_quotes"]) + 1
    for number, row in enumerate(rows):
        line = io.StringIO()
        csv.writer(line, **style, quoting=form["quoting"]).writerow(row)
        note = '"see' if number in strays else "note"
        text.write(line.getvalue().rstrip("\r\n") + form["delimiter"] + note + form["line_end"])
    path.write_bytes((form["title"] + text.getvalue()).encode(form["encoding"]))
    return Dialect(encoding=form["encoding"].removesuffix("-sig"))


def shown(form, value, places):
    if np.isnan(value):
        return form["blank"]
    text = f"{value:,.{places}f}".translate(dict(zip(map(ord, ",."), form["marks"], strict=True)))
    if form["dress"] == "brackets":
        return f"({text[1:]})" if text[0] == "-" else text
    return form["dress"].format(text)


def random_days(rng, count):
    first = datetime.date(1990, 1, 1) + datetime.timedelta(int(rng.integers(12_000)))
    return [first + datetime.timedelta(int(n)) for n in rng.permutation(4 * count)[:count]]


def attempt(read, refusals):
    try:
        return read()
    except QuatkgError as error:
        assert any(cause in str(error) for cause in refusals), error
        return None


def test_a_table_gives_its_values_or_a_refusal(tmp_path):
    outcomes = []

    @many
    @hypothesis.given(forms)
    def check(form):
        rng = np.random.default_rng(form["seed"])
        count = int(rng.choice([6, 30]))
        days, items = random_days(rng, count), rng.choice(["Zürich", "a, b", "007"], count)
        places = [form["places"], 0]
        values = [(rng.normal(size=count) * 10.0 ** rng.integers(6)).round(n) for n in places]
        values[0][1:][rng.random(count - 1) < 0.2] = np.nan
        rows = [
            [
                item,
                day.strftime(form["date"]),
                *(shown(form, *c) for c in zip(x, places, strict=True)),
            ]
            for item, day, *x in zip(items, days, *values, strict=True)
        ]
        # A file with only numbers such as 1.234 is, byte for byte, one in the usual form.
        if (form["delimiter"], *form["marks"]) not in USUAL:
            hypothesis.assume(any(SHOWS_ITS_MARK.search(cell) for row in rows for cell in row[2:]))
        dialect = save(form, [["item", "date", "x", "y"], *rows], tmp_path / "a.csv")
        causes = ["a quote opens", "data.decimal", "data.date_format"]
        panel = attempt(lambda: load_panel(tmp_path / "a.csv", dialect=dialect), causes)
        outcomes.extend([] if form["stray_quotes"] else [panel is not None])
        if panel:
            assert panel.frame["item"].tolist() == items.tolist()
            np.testing.assert_array_equal(panel.times[panel.place], pd.to_datetime(days))
            scale = 0.01 if "%" in form["dress"] else 1
            np.testing.assert_allclose(panel.frame[["x", "y"]].T, scale * np.array(values), 1e-15)

    check()
    assert np.mean(outcomes) > 0.7


def test_facts_give_their_labels_and_days_or_a_refusal(tmp_path):
    outcomes = []

    @many
    @hypothesis.given(forms)
    def check(form):
        rng = np.random.default_rng(form["seed"])
        days = random_days(rng, 25)
        labels = rng.choice(["Zürich", "a, b", "007", 'Sam "Ace" Lee', "x;y"], (25, 3)).tolist()
        rows = [
            [*three, day.strftime(form["date"])] for three, day in zip(labels, days, strict=True)
        ]
        dialect = save(form, [["head", "relation", "tail", "time"], *rows], tmp_path / "a.csv")
        causes = ["a quote opens", "data.date_format"]
        graph = attempt(lambda: load_facts(tmp_path / "a.csv", encoding=dialect.encoding), causes)
        outcomes.extend([] if form["stray_quotes"] else [graph is not None])
        if graph:
            found = [
                [
                    graph.entities[h],
                    graph.relations[r],
                    graph.entities[t],
                    graph.timeline.label(day),
                ]
                for h, r, t, day in graph.facts()
            ]
            expected = [[*three, str(day)] for three, day in zip(labels, days, strict=True)]
            assert sorted(found) == sorted(expected)

    check()
    assert np.mean(outcomes) > 0.7
