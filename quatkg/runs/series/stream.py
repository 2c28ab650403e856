"""A factorization that takes new rows, by their labels and times."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from quatkg.data.reading.cells import as_text
from quatkg.data.reading.labels import Vocabulary
from quatkg.data.reading.numbers import holds_labels
from quatkg.data.reading.tables import Source
from quatkg.data.series import links as graphs
from quatkg.data.series.links import ItemLinks
from quatkg.data.series.panels import Panel, Schema
from quatkg.data.series.reader import ROW_NUMBERS, PanelSource, load_panel
from quatkg.errors import QuatkgError
from quatkg.factorization import coupling, filling, online, solver
from quatkg.factorization.baselines import METHODS, streaming_methods
from quatkg.factorization.filling import Fitted
from quatkg.factorization.state import Settings, State
from quatkg.runs.series.fitting import packed
from quatkg.runs.table_config import dialect, solver_settings

_log = logging.getLogger(__name__)
_update_entities = jax.jit(solver.update_entities)


@dataclasses.dataclass(repr=False, eq=False)
class Stream:
    """What OKG-CTF keeps between updates. Its size follows the items, and not the rows.

    Attributes:
        config: The fit's.
        schema: The table's.
        items: Labels by id. New items follow the old.
        triples: Gives the whole graph, which is needed only when items or links are added.
        links: The part of the graph that ends in the items.
        fitted: The arrays.
    """

    config: ConfigDict
    schema: Schema
    items: Vocabulary
    triples: Callable[[], pd.DataFrame | None]
    links: ItemLinks | None
    fitted: Fitted
    _packed: coupling.Links | None = None

    def update(self, rows: PanelSource, graph: Source | None = None) -> Any:
        """Adds rows, and any new links, and returns the rows filled. An error changes nothing."""
        panel = self.read(rows)
        return panel.filled(self.add(panel, self.read_links(graph))).as_given()

    def read(self, rows: PanelSource) -> Panel:
        """Reads new rows as the fit's table was read."""
        try:
            panel = load_panel(rows, dialect=dialect(self.config), like=self.schema)
        except QuatkgError as error:
            if not self.schema.indicators:
                raise
            remedy = "Indicators depend on the whole history, so new rows must bring their own."
            raise QuatkgError(f"{error}\n{remedy}") from error
        known = {name.lower() for name in (*self.schema.columns, *ROW_NUMBERS)}
        for name, column in panel.frame.items():
            # New text, such as a remark, passes through. New numbers would be taken as modelled.
            if str(name).strip().lower() not in known and _holds_numbers(column):
                raise QuatkgError(
                    f"The fit's table has no column {name!r}, so its numbers cannot be modelled."
                    " Remove or rename it."
                )
        latest = self.fitted.latest
        if (panel.times.dtype.kind == "M") != (latest.dtype.kind == "M"):
            raise QuatkgError(
                f"The new rows have times such as {_shown(panel.times[0])}, and the fit such as"
                f" {_shown(latest[0])}. Write them alike."
            )
        if panel.schema.from_arrays:  # Arrays have no times, and go on where each item ended.
            ends = np.r_[latest, -1][self.items.ids(panel.items)]
            times = panel.times + np.repeat(ends + 1, panel.lengths)
            panel = dataclasses.replace(panel, frame=panel.frame.assign(time=times), times=times)
        return panel

    def read_links(self, graph: Source | None) -> pd.DataFrame | None:
        """Reads new triples, if the method has a use for them."""
        if graph is not None and not METHODS[self.config.model.name].coupled:
            _log.warning("%s uses no graph, so the links are left out.", self.config.model.name)
            return None
        return None if graph is None else graphs.load_triples(graph, dialect(self.config))

    def add(self, panel: Panel, more: pd.DataFrame | None = None) -> Callable[..., np.ndarray]:
        """Adds a panel of new rows, and `more` triples. Gives `Fills.at` for the panel's rows."""
        items, config = self.items.extended(panel.items), self.config
        ids, settings = items.ids(panel.items), solver_settings(config, len(panel.features))
        self._require_later(panel, ids)
        # The changes go to a copy, which takes this one's place once nothing can fail.
        new = dataclasses.replace(self, items=items, fitted=_with_room(self.fitted, len(items)))
        if METHODS[config.model.name].coupled and (more is not None or items != self.items):
            new._relink(more, settings)
        new._packed = new._packed or packed(config, new.links, len(items), bucketed=True)

        lengths = np.bincount(ids, panel.lengths, len(items)).astype(int)
        by_id = np.argsort(np.repeat(ids, panel.lengths), kind="stable")
        back, before, schedule = np.argsort(by_id), new.fitted, online.Schedule(**config.stream)

        def factorize(z: np.ndarray) -> State:
            return online.add_rows(settings, schedule, before.factors, z, lengths, new._packed)

        def values(features: slice) -> np.ndarray:
            return panel.values(features).take(by_id, 1)

        series = filling.Series(values, len(panel.features), lengths, panel.times[by_id])
        smooth, decay = config.smoother.enabled, schedule.decay
        fills, after = filling.fill(series, factorize, smooth, before.trust, before, decay)
        assert after is not None
        new.fitted = after._replace(factors=after.factors._replace(u=after.factors.u.take(back, 1)))
        vars(self).update(vars(new))
        return lambda feature, rows, kind="": fills.at(feature, back[rows], kind)

    def _require_later(self, panel: Panel, ids: np.ndarray) -> None:
        starts, latest = panel.times[panel.bounds[:-1]], self.fitted.latest.take(ids, mode="clip")
        if (late := (ids < len(self.items)) & (starts <= latest)).any():
            k = int(late.argmax())
            raise QuatkgError(
                f"{panel.items[k] or 'The series'} has a new row at {_shown(starts[k])}, and"
                f" already has rows up to {_shown(latest[k])}. Nothing was added. Remove the rows"
                " that are not later, or fit a corrected table in a new workdir."
            )

    def _relink(self, more: pd.DataFrame | None, settings: Settings) -> None:
        """Takes in new triples and the new items' links, and gives their entities factors."""
        parts = [part for part in (self.triples(), more) if part is not None]
        if not parts:
            return
        triples = pd.concat(parts).drop_duplicates(ignore_index=True)
        self.triples = lambda: triples
        self.links = graphs.extend(triples, self.items, settings.rank, self.links)
        self._packed = packed(self.config, self.links, len(self.items), bucketed=True)
        if links := self._packed:
            factors, rank = self.fitted.factors, settings.rank
            rng = np.random.default_rng(self.config.seed)
            r = rng.standard_normal((links.g.shape[2], rank), np.float32) / rank**0.5
            m = np.zeros(coupling.entity_shape(links, rank), np.float32)
            if factors.r is not None:
                r[: len(factors.r)] = factors.r
            if factors.m is not None and links.entity is not None:
                m[: len(factors.m)] = factors.m
            s = np.resize(factors.s, (len(links.inverse_degree), rank))
            m = np.asarray(_update_entities(settings, links, m, s, r))
            self.fitted = self.fitted._replace(factors=factors._replace(m=m, r=r))


def require_streaming(config: ConfigDict) -> None:
    """Raises `QuatkgError` if the config's method has no online form, or has not been defined."""
    if config.model.name not in (names := streaming_methods()):
        raise QuatkgError(
            f"{config.model.name} cannot be updated. Fit with one of {', '.join(names)}, or if the"
            " method is your own, give the file that defines it as --config."
        )


def _with_room(fitted: Fitted, items: int) -> Fitted:
    parts = {"scale": fitted.scale, "last": fitted.last, "latest": fitted.latest}
    parts = jax.tree.map(lambda part: online.resized(part.T, items).T, parts)
    return fitted._replace(factors=online.add_items(fitted.factors, items), **parts)


def _holds_numbers(column: pd.Series) -> bool:
    text = as_text(column)
    return bool((text != "").any()) and not holds_labels(text[text != ""])


def _shown(time: Any) -> str:
    return np.datetime_as_string(time, "auto") if isinstance(time, np.datetime64) else str(time)
