import pathlib
import re
import shlex

import pytest

import quatkg
from quatkg.runs import grids, tasks
from quatkg.runs.checks import flatten
from quatkg.runs.config import default_config
from quatkg.runs.table_config import table_config
from quatkg.runs.workdir import Workdir
from quatkg.system import hosts

DOCS = pathlib.Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", DOCS.parent / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
PAGES.append(DOCS.parent / "benchmarks" / "README.md")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def examples(page):
    names = {"__name__": "examples"}
    for block in blocks(page, "python"):
        exec(block, names)
    return names


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_tutorial_on_facts_runs():
    assert len(examples(DOCS / "facts.md")["answers"]) == 20


@pytest.mark.slow
def test_the_tutorial_on_series_runs(tmp_path):
    names = examples(DOCS / "series.md")
    assert names["today"].notna().all(axis=None)
    assert names["scored"]["best"].sum() == 1 and (tmp_path / "report.html").exists()


@pytest.mark.slow
def test_the_pure_functions_compose_as_shown():
    names = examples(DOCS / "python.md")
    assert names["scores"]["mrr"] > 0.5 and names["state"].sweeps > 0


@pytest.mark.slow
def test_the_example_extensions_learn_and_export(own_models):
    names = examples(DOCS / "models.md")
    run = names["own"]
    assert run.metrics["test"]["mrr"] > 0.8 and run.embeddings()["time"].shape == (56, 128)
    assert names["tuned"].metrics["test"]["mrr"] > 0.5  # After two epochs, with no re-ranker.
    assert names["positive"].impute().notna().all(axis=None)


class Accepted(Exception):
    """A command has passed its checks, and would now read or train."""


def test_every_command_in_the_docs_is_accepted(command, monkeypatch):
    def accept(config, grid="seed=0", **_):
        for point in grids.points(config, grid):
            tasks.module(point.config.task).check(point.config)
        raise Accepted

    def stop(*_):
        raise Accepted

    monkeypatch.chdir(DOCS.parent)
    for name in ("train", "sweep"):
        monkeypatch.setattr(quatkg, name, accept)
    monkeypatch.setattr(Workdir, "record", stop)
    monkeypatch.setattr(hosts, "connect", lambda *_: None)
    text = "\n".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    lines = re.findall(r"python launch\.py (.*)", text)
    assert len(lines) > 30
    for line in lines:
        with pytest.raises(Accepted):
            pytest.fail(f"{line}: {command(*shlex.split(line, comments=True))}")


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert heading in anchors, (page, file, heading)


def test_the_config_page_gives_every_field_with_its_default():
    sections = (DOCS / "config.md").read_text().split("\n## ")[1:]
    for section, config in zip(sections, (default_config(), table_config()), strict=True):
        rows = re.findall(r"^\| `([a-z0-9_.]+)` \| `(.*?)` \|", section, re.MULTILINE)
        assert dict(rows) == {name: str(value) or '""' for name, value in flatten(config).items()}
