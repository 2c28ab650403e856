import pathlib
import re

from quatkg.runs.checks import flatten
from quatkg.runs.config import default_config
from quatkg.runs.table_config import table_config

DOCS = pathlib.Path(__file__).parents[1] / "docs"


def test_the_python_examples_run():
    names = {"__name__": "examples"}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL):
        exec(block, names)
    assert len(names["answers"]) == 20
    assert names["scores"]["mrr"] > 0.5
    assert names["today"].notna().all(axis=None) and names["state"].sweeps > 0


def test_the_config_page_gives_every_field_with_its_default():
    sections = (DOCS / "config.md").read_text().split("\n## ")[1:]
    for section, config in zip(sections, (default_config(), table_config()), strict=True):
        rows = re.findall(r"^\| `([a-z0-9_.]+)` \| `(.*?)` \|", section, re.MULTILINE)
        assert dict(rows) == {name: str(value) or '""' for name, value in flatten(config).items()}
