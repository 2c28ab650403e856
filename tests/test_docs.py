import pathlib
import re

from quatkg.runs.config import default_config, flatten

DOCS = pathlib.Path(__file__).parents[1] / "docs"


def test_the_python_examples_run():
    names = {"__name__": "examples"}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL):
        exec(block, names)
    assert len(names["answers"]) == 20
    assert names["scores"]["mrr"] > 0.5


def test_the_config_page_gives_every_field_with_its_default():
    rows = re.findall(
        r"^\| `([a-z_.]+)` \| `(.*?)` \|", (DOCS / "config.md").read_text(), re.MULTILINE
    )
    assert dict(rows) == {
        name: str(value) or '""' for name, value in flatten(default_config()).items()
    }
