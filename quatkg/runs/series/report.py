"""The report on a factorization."""

import functools

import numpy as np
import pandas as pd

from quatkg.runs.reports import figures
from quatkg.runs.reports.figures import ALONE, OURS, PLAIN, TRUTH, short
from quatkg.runs.reports.page import Page
from quatkg.runs.series.run import Factorization

# By what each adds to the name of a metric.
_FILLS = {
    "": ("filled", OURS),
    "_factors": ("factors alone", ALONE),
    "_interpolation": ("interpolation", PLAIN),
    "_dash": ("DASH", "#cc79a7"),
}
_FEATURES = 40
_GROUPS = 8
_NAMED_ITEMS = 25


def write(page: Page, run: Factorization) -> None:
    """Adds every section that the run has something for."""
    _scores(page, run)
    if run.config.replay.history:
        _replay(page, pd.DataFrame(run.history).set_index("step"))
    elif run.history:
        _convergence(page, run)
    if run.updates:
        _updates(page, pd.DataFrame(run.updates).set_index("step"))
    if run.held_out.get("samples"):
        _by_feature(page, run)
        _samples(page, run)
    elif "test" in run.metrics:
        page.text("This run kept no errors by feature, and no sample fills. A refit keeps both.")
    if run.fitted:
        _loadings(page, run)
        _map(page, run)


def _scores(page: Page, run: Factorization) -> None:
    metrics, panel = run.metrics, run.panel
    rank = f" at rank {len(run.fitted.ranking)}" if run.fitted else ""
    page.text(
        f"{run.config.model.name}{rank}, on {len(panel.items):,} items, {len(panel.order):,} rows"
        f" and {len(panel.features):,} features. {np.bitwise_count(run.blank).sum():,} blanks were"
        " filled."
    )
    errors = {
        split: {name: metrics.get(split + key, {}).get("rmse") for key, (name, _) in _FILLS.items()}
        for split in ("test", "valid")
    }
    table = pd.DataFrame(errors, dtype=float).dropna(how="all").dropna(how="all", axis=1)
    text = "RMSE on cells that were hidden from the fit, in each series' standard deviations."
    page.section("Scores", f"{text} Lower is better." if table.size else "No cells were hidden.")
    if table.size:
        page.table(table.reset_index(names="method"))
    page.fields(metrics, "All metrics")


def _convergence(page: Page, run: Factorization) -> None:
    why = "converged" if run.metrics["converged"] else "reached train.iterations unconverged"
    page.section("Convergence", f"The fit {why} after {len(run.history)} iterations.")
    loss = pd.DataFrame(run.history).set_index("step")["loss"]
    change = np.log10((loss.diff() / loss).abs().replace(0, np.nan))
    lines = pd.DataFrame({"Loss": loss, "Its relative change, as a power of ten": change})
    page.figure(figures.curves(lines, "iteration")[0], "The loss by iteration")


def _replay(page: Page, history: pd.DataFrame) -> None:
    page.section("The replayed stream", "The test error on each update's rows, and its time.")
    figure, (errors, times) = figures.panels(1, 2)
    for key, (name, color) in reversed(_FILLS.items()):
        for axes, column in ((errors, f"test{key}"), (times, f"seconds{key}")):
            if column in history:
                axes.plot(history[column].dropna(), ".-", color=color, label=name)
    errors.set(title="RMSE", xlabel="update", ylim=(0, None))
    times.set(title="Seconds, with any compiling", xlabel="update", ylim=(0, None))
    figures.legend_above(figure)
    page.figure(figure, "The error and the time of each update")


def _updates(page: Page, updates: pd.DataFrame) -> None:
    page.section(
        "Updates since the fit",
        "An update hides no cell, so it has a loss and no test error. A replay measures that.",
    )
    titles = {"rows": "Rows", "loss": "Loss", "seconds": "Seconds, with any compiling"}
    figure, _ = figures.curves(updates[list(titles)].rename(columns=titles), "update")
    page.figure(figure, "The rows, the loss and the time of each update")


def _by_feature(page: Page, run: Factorization) -> None:
    table = run.errors().dropna(subset="test").sort_values("test", ascending=False)
    table = table.rename(columns={f"test{key}": name for key, (name, _) in _FILLS.items()})
    places = np.linspace(0, len(table) - 1, min(len(table), _FEATURES))
    shown = table.iloc[places.round().astype(int)]
    some = f" These are {len(shown)} of them, evenly spaced." if len(shown) < len(table) else ""
    page.section("By feature", f"Test RMSE, from the worst feature to the best.{some}")
    colors = [(name, color) for name, color in reversed(_FILLS.values()) if name in shown]
    figure, axes = figures.dot_rows(shown, list(map(short, shown.index)), colors, 0.2)
    axes.set(xlim=(0, None), xlabel="RMSE")
    page.figure(figure, "Test RMSE by feature, beside interpolation's")
    page.table(table.rename(index=str).reset_index(), f"All {len(table):,} features")


def _samples(page: Page, run: Factorization) -> None:
    page.section(
        "Filled against true series",
        "Stretches drawn at random, with the fills of the test cells that were hidden in them.",
    )
    panel = run.panel
    stretches = pd.DataFrame(run.held_out["samples"]).groupby(["item", "feature"])
    figure, panels = figures.panels(len(stretches), height=0.5 + 1.7 * len(stretches))
    for axes, (_, cells) in zip(panels, stretches, strict=True):
        k, j = panel.items.index(cells["item"].iloc[0]), cells["feature"].iloc[0]
        first, hidden = panel.bounds[k], cells["row"].to_numpy()
        rows = first + np.arange(panel.lengths[k])[max(hidden.min() - 10, 0) : hidden.max() + 11]
        blank = np.unpackbits(run.blank[j])[rows] > 0
        true = np.where(blank, np.nan, panel.column(j, rows))
        axes.plot(panel.times[rows], true, ".-", color=TRUTH, lw=0.8, markersize=3, label="true")
        times = panel.times[first + hidden]
        axes.plot(times, cells["interpolation"], "x", color=PLAIN, label="interpolation")
        axes.plot(times, cells["filled"], "o", color=OURS, fillstyle="none", label="filled")
        axes.set_title("  |  ".join(map(short, filter(None, (panel.items[k], panel.features[j])))))
    figures.legend_above(figure)
    page.figure(figure, "Series, with the fills of their hidden cells")


def _loadings(page: Page, run: Factorization) -> None:
    v = run.factors()["features"]
    v = v / v.abs().max().clip(lower=1e-30)
    shown = v.iloc[np.sort(np.argsort(-v.abs().max(axis=1).to_numpy())[:_FEATURES])]
    some = f" These are the {len(shown)} most loaded features." if len(shown) < len(v) else ""
    page.section(
        "Loadings",
        f"V, with the strongest component first and each scaled to its largest loading.{some}",
    )
    figure, (axes,) = figures.panels(height=1 + 0.2 * max(len(shown), 6))
    edges = np.arange(v.shape[1] + 1) + 0.5, np.arange(len(shown) + 1) - 0.5
    mesh = axes.pcolormesh(*edges, shown, cmap="RdBu_r", vmin=-1, vmax=1, rasterized=True)
    figure.colorbar(mesh, aspect=30)
    axes.set_yticks(range(len(shown)), map(short, shown.index))
    axes.set(xlabel="component", ylim=(len(shown) - 0.5, -0.5))
    figures.whole_ticks(axes)
    page.figure(figure, "Each feature's loading on each component")


def _map(page: Page, run: Factorization) -> None:
    strengths = run.strengths()
    if len(strengths) < 3:
        return
    centred = (strengths - strengths.mean()).to_numpy()
    directions = np.linalg.svd(centred, full_matrices=False)[2][:2]
    points = np.pad(centred @ directions.T, [(0, 0), (0, 2 - len(directions))])
    relation, groups = _groups(run)
    page.section(
        "A map of items",
        "Items lie close where each component is about as strong in both: the two main directions"
        " of those strengths. The outermost are named."
        + (f" Colours are the graph's relation “{relation}”." if groups else ""),
    )
    figure, (axes,) = figures.panels(height=5.5)
    size = float(np.clip(10_000 / len(points), 4, 36))
    dots = functools.partial(axes.scatter, s=size, linewidths=0, rasterized=True)
    dots(points[:, 0], points[:, 1], color="#cccccc" if groups else OURS)
    marks = [dots(points[k, 0], points[k, 1]) for _, k in groups]
    if groups:
        figure.legend(marks, [short(name) for name, _ in groups], loc="outside right upper")
    for k in _apart(points):
        name = short(strengths.index[k], 16)
        axes.annotate(name, points[k], (4, 2), textcoords="offset points", fontsize=7.5)
    axes.set(xticks=[], yticks=[])
    page.figure(figure, "A map of the items")


def _apart(points: np.ndarray) -> list[int]:
    """Points with room for a name, from the outermost in."""
    places = points / np.ptp(points, axis=0).clip(1e-30)
    left, chosen = np.argsort(-np.linalg.norm(places, axis=1)), list[int]()
    while len(left) and len(chosen) < _NAMED_ITEMS:
        chosen.append(left[0])
        left = left[(abs(places[left] - places[left[0]]) > [0.08, 0.04]).any(axis=1)]
    return chosen


def _groups(run: Factorization) -> tuple[str, list[tuple[str, np.ndarray]]]:
    """The relation whose largest entities divide the most items, and each one's items."""
    if not run.links:
        return "", []
    links = pd.DataFrame(run.links.triples, columns=["entity", "relation", "item"])
    sizes = links.drop_duplicates(["relation", "item"]).value_counts(["relation", "entity"])
    largest = sizes.groupby("relation").head(_GROUPS).groupby("relation")
    relation = (largest.sum() - largest.max()).nlargest(1).index[0]
    links = links[links["relation"] == relation].drop_duplicates("item")
    return run.links.relations[relation], [
        (run.links.entities[entity], links["item"][links["entity"] == entity].to_numpy())
        for entity in links["entity"].value_counts().index[:_GROUPS]
    ]
