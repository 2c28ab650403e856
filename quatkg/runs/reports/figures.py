"""Matplotlib figures in one style, drawn with no window and no lasting global setting."""

import contextlib
import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

OURS, ALONE, PLAIN, TRUTH = "#0072b2", "#e69f00", "#999999", "#222222"

_WIDTH = 9.6
_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "date.converter": "concise",
    "font.size": 9.5,
    "legend.frameon": False,
    "savefig.dpi": 120,
    "svg.fonttype": "none",  # The browser draws the text, in any script.
    "svg.hashsalt": "quatkg",
    "text.parse_math": False,  # A label may hold dollar signs.
    "text.usetex": False,
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """The block in which figures are made and rendered."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(rows: int = 1, columns: int = 1, height: float = 3) -> tuple[Figure, list[Axes]]:
    """A figure as wide as a page and `height` inches high, and its axes row by row."""
    figure = Figure((_WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def dot_rows(
    table: pd.DataFrame, labels: Sequence[str], colors: Iterable[tuple[str, str]], height: float
) -> tuple[Figure, Axes]:
    """A labelled row, `height` inches high, for each of the table's, with a dot for each column.

    `colors` gives the columns to draw, each with its colour. Later ones lie on top.
    """
    figure, (axes,) = panels(height=1 + height * len(table))
    for name, color in colors:
        axes.plot(table[name], range(len(table)), "o", color=color, label=name, clip_on=False)
    axes.set_yticks(range(len(table)), labels)
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.grid(axis="y", color="#eeeeee")
    legend_above(figure)
    return figure, axes


def curves(lines: pd.DataFrame, across: str) -> tuple[Figure, list[Axes]]:
    """A titled panel for each column, side by side, against whole numbers."""
    figure, each = panels(1, lines.shape[1])
    for axes, (title, line) in zip(each, lines.items(), strict=True):
        axes.plot(line.dropna(), ".-", color=OURS)
        axes.set(title=title, xlabel=across)
        whole_ticks(axes)
    return figure, each


def whole_ticks(axes: Axes) -> None:
    """Marks only whole numbers along x."""
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def short(label: object, width: int = 36) -> str:
    """A user's label on one line, cut to fit, with nothing that SVG cannot hold."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    return text if len(text) <= width else textwrap.wrap(text, width - 1)[0] + "…"


def legend_above(figure: Figure) -> None:
    """One legend for what any of the axes has labelled."""
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    handles = {label: handle for pair in pairs for handle, label in pair}
    figure.legend(handles.values(), handles, loc="outside upper right", ncols=len(handles))


def rendered(figure: Figure, kind: str) -> bytes:
    """The figure as an `svg` or `png` file."""
    file = io.BytesIO()
    figure.savefig(file, format=kind, metadata={"Date": None} if kind == "svg" else None)
    return file.getvalue()
