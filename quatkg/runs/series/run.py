"""A finished factorization: the filled table, the labelled factors, and new items."""

import dataclasses
import pathlib
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from quatkg.data.reading.labels import Vocabulary, nearest
from quatkg.data.reading.tables import Source
from quatkg.data.series import links as graphs
from quatkg.data.series.indicators import add_indicators, require_prices
from quatkg.data.series.links import ItemLinks
from quatkg.data.series.panels import Panel
from quatkg.data.series.reader import PanelSource, load_panel
from quatkg.errors import QuatkgError
from quatkg.factorization import components
from quatkg.factorization.coupling import entity_maps
from quatkg.factorization.filling import Fitted
from quatkg.runs.series.fitting import filled_alone, fit_panel, packed
from quatkg.runs.series.stream import Stream, require_streaming
from quatkg.runs.table_config import dialect


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Factorization:
    """What `quatkg.train` gives for a factorization config.

    Attributes:
        config: The config that it was fitted with.
        panel: The table, filled.
        blank: Which cells were filled: bits for each feature, by item and then by time.
        triples: The whole graph, or None if the fit used none.
        links: The part of it that ends in the items.
        fitted: The solver's and the smoother's arrays. None for interpolation.
        metrics: The contents of metrics.json.
        history: The `step`, `loss` and `seconds` of each iteration, or of each update in a replay.
        held_out: What `errors` reads, and the fills of a few hidden cells.
        updates: The `step`, `rows`, `loss` and `seconds` of each update to the saved fit.
        files: The files that it was read from.
    """

    config: ConfigDict
    panel: Panel
    blank: np.ndarray
    triples: pd.DataFrame | None
    links: ItemLinks | None
    fitted: Fitted | None
    metrics: dict[str, Any]
    history: list[dict[str, Any]]
    held_out: dict[str, Any] = dataclasses.field(default_factory=dict)
    updates: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    files: Sequence[pathlib.Path] = ()

    task: ClassVar[Literal["factorization"]] = "factorization"

    def impute(self) -> Any:
        """The table or the arrays as they came, with every blank of a feature filled."""
        return self.panel.as_given()

    def summary(self) -> tuple[str, ...]:
        """The scores in words, and then a command to try, with its flags."""
        scores = f"Blanks filled: {np.bitwise_count(self.blank).sum():,}. "
        if test := self.metrics.get("test"):
            line = self.metrics["test_interpolation"]["rmse"]
            scores += (
                f"On {test['cells']:,} hidden cells the RMSE is {test['rmse']:.3f} standard"
                f" deviations, and interpolation's is {line:.3f}."
            )
        else:
            scores += "No cells were hidden for a test, so there is no score."
        return scores, "impute", "--output=filled.csv"

    def errors(self) -> pd.DataFrame:
        """For each feature, its number of test `cells` and its RMSE under each `test` metric."""
        if not (sums := self.held_out.get("sums")):
            raise QuatkgError("This fit kept no test errors. Fit again with data.holdout above 0.")
        index = pd.Index(self.panel.features[: len(sums["test"][1])], name="feature")
        table = {name: (pd.Series(total, index) / n) ** 0.5 for name, (total, n) in sums.items()}
        return pd.DataFrame({"cells": np.array(sums["test"][1], int)} | table)

    def factors(self) -> dict[str, pd.DataFrame]:
        """The factors, with a column for each component and the strongest first.

        Returns:
            `rows` (U), `items` (each s), `features` (V) and, with a graph, `relations` (R) and
            `entities` (M). A component's largest loading in V is positive.
        """
        panel, links, fitted = self.panel, self.links, self._fitted()
        factors = components.canonical(fitted.factors, fitted.ranking)
        rows = [np.repeat(panel.items, panel.lengths), panel.times]
        parts = {
            "rows": (factors["u"], pd.MultiIndex.from_arrays(rows, names=["item", "time"])),
            "items": (factors["s"], pd.Index(panel.items, name="item")),
            "features": (factors["v"], pd.Index(panel.features, name="feature")),
        }
        if links:
            parts["relations"] = factors["r"], pd.Index(links.relations, name="relation")
            parts["entities"] = self._entities(links, factors["m"])
        columns = pd.RangeIndex(1, len(fitted.ranking) + 1, name="component")
        return {name: pd.DataFrame(*part, columns, copy=True) for name, part in parts.items()}

    def strengths(self) -> pd.DataFrame:
        """The root mean square of each component in each item's z-scored series."""
        fitted, items = self._fitted(), pd.Index(self.panel.items, name="item")
        found = components.strengths(fitted.factors, self.panel.lengths)[:, fitted.ranking]
        return pd.DataFrame(found, items, pd.RangeIndex(1, found.shape[1] + 1, name="component"))

    def similar(self, item: object, top: int = 10) -> pd.DataFrame:
        """The other items whose components are nearest in strength to this one's."""
        items, own = self.panel.items, str(item)
        if own not in items:
            raise QuatkgError(f"There is no item {item!r}. The nearest are {nearest(own, items)}.")
        if top < 1:
            raise QuatkgError(f"top must be 1 or more, not {top}.")
        strengths = self.strengths().to_numpy()
        distance = np.linalg.norm(strengths - strengths[items.index(own)], axis=1)
        table = pd.DataFrame({"item": items, "distance": distance}).drop(items.index(own))
        return table.sort_values("distance", kind="stable", ignore_index=True)[:top]

    def transform(self, data: PanelSource, graph: Source | None = None) -> "Factorization":
        """Fits and fills other items, holding all that the fitted items share.

        Args:
            data: Their series, with this fit's features.
            graph: Their links. By default, those in the fit's own graph.
        """
        config, schema, fitted = self.config, self.panel.schema, self._fitted()
        kept = len(schema.features) - schema.indicators
        like = dataclasses.replace(schema, features=schema.features[:kept])
        panel = given = load_panel(data, dialect=dialect(config), like=like)
        if schema.indicators:
            panel = add_indicators(filled_alone(config, given), schema.features[kept:])
        triples = self.triples if graph is None else graphs.load_triples(graph, dialect(config))
        links = None
        if self.links and triples is not None:
            own, rank = config.model.entities == "per-item", len(fitted.ranking)
            links = graphs.extend(
                triples, panel.items, rank, self.links, new_entities=own, new_relations=False
            )
        new = fit_panel(config, panel, links, earlier=fitted)
        blank = np.concatenate([given.blank(), panel.blank()[kept:]])
        filled = panel.filled(new.fills.at)
        return Factorization(config, filled, blank, triples, links, new.fitted, {}, [])

    def stream(self) -> Stream:
        """A stream that goes on from this fit. Updating it leaves the fit as it is."""
        require_streaming(self.config)
        table = self.panel.schema, Vocabulary(self.panel.items)
        return Stream(self.config, *table, lambda: self.triples, self.links, self._fitted())

    def _fitted(self) -> Fitted:
        if self.fitted is None:
            raise QuatkgError("Interpolation has no factors. Choose another model.name.")
        return self.fitted

    def _entities(self, links: ItemLinks, m: np.ndarray) -> tuple[np.ndarray, pd.Index]:
        if self.config.model.entities == "shared":
            return m[: len(links.entities)], pd.Index(links.entities, name="entity")
        rows = packed(self.config, links, len(self.panel.items))
        assert rows is not None
        maps = entity_maps(rows, m[: len(rows.g), : rows.g.shape[1]])
        entity, relation, item = links.triples.T
        sums = pd.DataFrame(maps[item, relation]).groupby([item, entity]).sum()
        pairs = [(self.panel.items[k], links.entities[e]) for k, e in sums.index]
        return sums.to_numpy(m.dtype), pd.MultiIndex.from_tuples(pairs, names=["item", "entity"])


def read_panel(config: ConfigDict, source: PanelSource) -> Panel:
    """Reads series as a config says. Indicators are added now only under the paper's protocol."""
    data = config.data
    features = data.features.split(",") if data.features else ()
    panel = load_panel(source, data.item_column, data.time_column, features, dialect(config))
    if data.indicators:
        require_prices(panel)
    return add_indicators(panel) if data.indicators and data.holdout_indicators else panel
