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
from quatkg.data.reading.numbers import holds_labels
from quatkg.data.reading.tables import Source
from quatkg.data.series import links as graphs
from quatkg.data.series.links import ItemLinks
from quatkg.data.series.panels import Panel, Schema
from quatkg.data.series.reader import ROW_NUMBERS, PanelSource, load_panel
from quatkg.errors import QuatkgError
from quatkg.factorization import coupling, streaming
from quatkg.factorization.baselines import METHODS, STREAMING
from quatkg.factorization.online import Schedule
from quatkg.factorization.solver import Settings
from quatkg.factorization.streaming import Filled, Learnt
from quatkg.runs.table_config import dialect, solver_settings

_log = logging.getLogger(__name__)
_update_entities = jax.jit(coupling.update_entities, static_argnums=4)


@dataclasses.dataclass(repr=False, eq=False)
class Stream:
    """What OKG-CTF keeps between updates. Its size follows the items, and not the rows.

    Attributes:
        config: The fit's.
        schema: The table's.
        items: Labels by id. New items follow the old.
        latest: The time of each item's last row.
        triples: Gives the whole graph, which is needed only when items or links are added.
        links: The part of the graph that ends in the items.
        learnt: The arrays.
    """

    config: ConfigDict
    schema: Schema
    items: list[str]
    latest: np.ndarray
    triples: Callable[[], pd.DataFrame | None]
    links: ItemLinks | None
    learnt: Learnt
    _packed: coupling.Links | None = None

    @classmethod
    def after(
        cls,
        config: ConfigDict,
        panel: Panel,
        triples: pd.DataFrame | None,
        links: ItemLinks | None,
        learnt: Learnt | None,
    ) -> "Stream":
        """The stream that goes on from a fit of `panel`."""
        require_streaming(config)
        assert learnt is not None
        return cls(config, panel.schema, panel.items, panel.latest, lambda: triples, links, learnt)

    def update(self, rows: PanelSource, graph: Source | None = None) -> Any:
        """Adds rows, and any new links, and returns the rows filled. An error changes nothing."""
        panel = self.read(rows)
        filled = self.add(panel, self.read_links(graph))
        return panel.filled(lambda j, rows: filled.values[j, rows]).as_given()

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
        if (panel.times.dtype.kind == "M") != (self.latest.dtype.kind == "M"):
            raise QuatkgError(
                f"The new rows have times such as {_shown(panel.times[0])}, and the fit such as"
                f" {_shown(self.latest[0])}. Write them alike."
            )
        if panel.schema.from_arrays:  # Arrays have no times, and go on where each item ended.
            ends = np.r_[self.latest, -1][pd.Index(self.items).get_indexer(pd.Index(panel.items))]
            times = panel.times + np.repeat(ends + 1, panel.lengths)
            panel = dataclasses.replace(panel, frame=panel.frame.assign(time=times), times=times)
        return panel

    def read_links(self, graph: Source | None) -> pd.DataFrame | None:
        """Reads new triples, if the method has a use for them."""
        if graph is not None and not METHODS[self.config.model.name].coupled:
            _log.warning("%s uses no graph, so the links are left out.", self.config.model.name)
            return None
        return None if graph is None else graphs.load_triples(graph, dialect(self.config))

    def add(self, panel: Panel, more: pd.DataFrame | None = None) -> Filled:
        """Adds a panel of new rows, and `more` triples. Gives the rows filled, in its order."""
        old = set(self.items)
        items = self.items + [item for item in panel.items if item not in old]
        ids = pd.Index(items).get_indexer(pd.Index(panel.items))
        self._require_later(panel, ids)
        settings = solver_settings(self.config, len(panel.features))
        # The changes go to a copy, which takes this one's place once nothing can fail.
        new = dataclasses.replace(self, items=items)
        new.learnt = streaming.add_items(self.learnt, len(items))
        if METHODS[self.config.model.name].coupled and (more is not None or items != self.items):
            new._relink(more, settings)

        lengths = np.zeros(len(items), int)
        lengths[ids] = panel.lengths
        by_id = np.argsort(np.repeat(ids, panel.lengths), kind="stable")
        new.learnt, filled = streaming.update(
            settings,
            Schedule(**self.config.stream),
            new.learnt,
            panel.values().take(by_id, 1),
            lengths,
            new._pack(),
            self.config.smoother.enabled,
        )
        back, factors = np.argsort(by_id), new.learnt.factors
        new.learnt = new.learnt._replace(factors=factors._replace(u=factors.u.take(back, 1)))
        new.latest = np.resize(self.latest, len(items)).astype(
            np.result_type(self.latest, panel.times)
        )
        new.latest[ids] = panel.latest
        vars(self).update(vars(new))
        return Filled(filled.values.take(back, 1), filled.by_factors.take(back, 1), filled.loss)

    def _require_later(self, panel: Panel, ids: np.ndarray) -> None:
        firsts = panel.times[np.cumsum(panel.lengths) - panel.lengths]
        late = (ids < len(self.items)) & (firsts <= self.latest.take(ids, mode="clip"))
        if late.any():
            k = int(late.argmax())
            raise QuatkgError(
                f"{panel.items[k] or 'The series'} has a new row at {_shown(firsts[k])}, and"
                f" already has rows up to {_shown(self.latest[ids[k]])}. Nothing was added. Remove"
                " the rows that are not later, or fit a corrected table in a new workdir."
            )

    def _pack(self) -> coupling.Links | None:
        if self.links and self._packed is None:
            sizes = len(self.links.entities), len(self.links.relations), len(self.items)
            shared = self.config.model.entities == "shared"
            self._packed = streaming.pack_links(self.links.triples, sizes, shared)
        return self._packed

    def _relink(self, more: pd.DataFrame | None, settings: Settings) -> None:
        """Takes in new triples and the new items' links, and gives their entities factors."""
        parts = [part for part in (self.triples(), more) if part is not None]
        if not parts:
            return
        triples = pd.concat(parts).drop_duplicates(ignore_index=True)
        self.triples, self._packed = lambda: triples, None
        self.links = graphs.extend(triples, self.items, settings.rank, self.links)
        if packed := self._pack():
            factors, rank = self.learnt.factors, settings.rank
            rng = np.random.default_rng(self.config.seed)
            r = rng.standard_normal((packed.g.shape[2], rank), np.float32) / rank**0.5
            m = np.zeros(coupling.entity_shape(packed, rank), np.float32)
            if factors.r is not None:
                r[: len(factors.r)] = factors.r
            if factors.m is not None and packed.entity is not None:
                m[: len(factors.m)] = factors.m
            s = np.resize(factors.s, (len(packed.inverse_degree), rank))
            m = np.asarray(_update_entities(packed, m, s, r, settings.graph))
            self.learnt = self.learnt._replace(factors=factors._replace(m=m, r=r))


def require_streaming(config: ConfigDict) -> None:
    """Raises `QuatkgError` if the config's method has no online form."""
    if config.model.name not in STREAMING:
        raise QuatkgError(
            f"{config.model.name} cannot be updated. Fit with one of {', '.join(STREAMING)}."
        )


def _holds_numbers(column: pd.Series) -> bool:
    text = as_text(column)
    return bool((text != "").any()) and not holds_labels(text[text != ""])


def _shown(time: Any) -> str:
    return np.datetime_as_string(time, "auto") if isinstance(time, np.datetime64) else str(time)
