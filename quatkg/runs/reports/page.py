"""One HTML page that needs no other file. All text is escaped here, and nowhere else."""

import base64
import html
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from quatkg.runs.checks import flatten
from quatkg.runs.reports import figures

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 60rem;
  margin: 2rem auto; padding: 0 1rem; }
h1 { overflow-wrap: anywhere; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd; }
img { width: 100%; }
div { overflow-x: auto; }
table { border-collapse: collapse; margin: 0.5rem 0; font-size: 14px; }
th, td { padding: 0.2rem 0.7rem; border-bottom: 1px solid #eee; text-align: left;
  vertical-align: top; white-space: pre-line; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
summary { cursor: pointer; color: #0072b2; }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Page:
    """A report. `str(page)` is its HTML, and a notebook shows it in place."""

    def __init__(self, title: str) -> None:
        self._title = html.escape(title)
        self._parts = [f"<h1>{self._title}</h1>"]

    def section(self, heading: str, text: str) -> None:
        """Adds a heading, and a paragraph that says how to read what follows."""
        self._parts.append(f"<h2>{html.escape(heading)}</h2>")
        self.text(text)

    def text(self, text: str) -> None:
        """Adds a paragraph."""
        self._parts.append(f"<p>{html.escape(text)}</p>")

    def figure(self, figure: Figure, description: str) -> None:
        """Adds a picture, with a description for those who cannot see it."""
        source = base64.b64encode(figures.rendered(figure, "svg")).decode()
        alt = html.escape(description)
        self._parts.append(f'<img alt="{alt}" src="data:image/svg+xml;base64,{source}">')

    def table(self, frame: pd.DataFrame, folded: str = "") -> None:
        """Adds a table without its index. If `folded`, it opens at a click on those words."""
        classes = [' class="number"' * (kind.kind in "iuf") for kind in frame.dtypes]

        def row(tag: str, cells: Any) -> str:
            pairs = zip(classes, map(_cell, cells), strict=True)
            return (
                "<tr>" + "".join(f"<{tag}{kind}>{cell}</{tag}>" for kind, cell in pairs) + "</tr>"
            )

        rows = [row("th", frame), *(row("td", cells) for cells in frame.itertuples(index=False))]
        table = "<div><table>\n" + "\n".join(rows) + "\n</table></div>"
        summary = f"<summary>{html.escape(folded)}</summary>"
        self._parts.append(f"<details>{summary}{table}</details>" if folded else table)

    def fields(self, values: Mapping[str, Any], folded: str) -> None:
        """Adds nested settings or metrics, by their dotted names."""
        rows = [(name, str(value)) for name, value in flatten(values).items()]
        self.table(pd.DataFrame(rows, columns=["field", "value"]), folded)

    def __str__(self) -> str:
        return (
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
            f"<title>{self._title}</title>\n<style>{_STYLE}</style>\n"
            + "\n".join(self._parts)
            + "\n</html>\n"
        )

    def _repr_html_(self) -> str:
        size = "width: 100%; height: 40rem; border: 0"
        return f'<iframe sandbox style="{size}" srcdoc="{html.escape(str(self))}"></iframe>'


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:,.3f}"
    return f"{value:,}" if isinstance(value, int) else html.escape(str(value))
