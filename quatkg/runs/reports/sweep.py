"""The plot of a sweep."""

from collections.abc import Sequence

import pandas as pd

from quatkg.runs.reports import figures


def plot(table: pd.DataFrame, fields: Sequence[str], metric: str) -> bytes:
    """A PNG of the validation scores along the first field, with a line for each other setting."""
    across, *others = fields or ["runs"]
    values = list(table[across].unique())
    parts = [name.removesuffix("_mean") for name in table.filter(regex="^valid.*_mean$").columns]
    lines = table.groupby(others, sort=False) if others else [((), table)]
    with figures.styled():
        figure, panels = figures.panels(1, len(parts), height=4)
        for axes, part in zip(panels, parts, strict=True):
            for setting, rows in lines:
                pairs = zip(others, setting, strict=True)
                label = ", ".join(f"{field}={figures.short(value)}" for field, value in pairs)
                places = [values.index(value) for value in rows[across]]
                mean, spread = rows[f"{part}_mean"], rows[f"{part}_std"].fillna(0)
                axes.errorbar(places, mean, spread, fmt="o-", capsize=3, label=label)
            axes.set_xticks(range(len(values)), [figures.short(value, 16) for value in values])
            axes.set(title=part, xlabel=across, ylabel=metric.upper())
            axes.ticklabel_format(axis="y", useOffset=False)
        if others:
            figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
        return figures.rendered(figure, "png")
