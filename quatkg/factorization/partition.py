"""Consecutive items for each device, with about as many rows. What the items share is repeated."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from quatkg.devices import Ranges
from quatkg.factorization.coupling import Links
from quatkg.factorization.packing import Blocks, Layout

_BY_ITEM = ("q", "s", "sums")


class Partition:
    """Takes a panel, its links and its factors apart, and puts the factors together again.

    Every device's part has the same shapes. Items with no rows and empty blocks make up the rest.

    Attributes:
        items: Each device's items.
        layouts: Each device's blocks.
    """

    def __init__(
        self, lengths: Int[np.ndarray, " items"], features: int, links: Links | None, count: int
    ) -> None:
        starts = np.r_[0, np.cumsum(lengths)]
        middles = starts[1:] - lengths / 2
        cuts = middles.searchsorted(starts[-1] * np.arange(1, count) / count)
        bounds = np.r_[0, cuts, len(lengths)]
        self.items, self._rows = Ranges(bounds), starts[bounds]

        length = Layout.of(lengths, features).shape[2]
        parts = [self.items.part(lengths, k) for k in range(count)]
        fullest = max(parts, key=lambda part: (-(-part // length)).sum())
        layout = Layout.of(fullest, features, length)
        self.layouts = [dataclasses.replace(layout, lengths=part) for part in parts]

        self._links = jax.device_get(links)
        self._link_blocks = Ranges(self._links.item.searchsorted(bounds) if links else bounds)

    def blocks(
        self, values: Float[np.ndarray, "features rows"], saved: Int[np.ndarray, " items"], k: int
    ) -> Blocks:
        """Device k's series, each of which stands for `saved` more rows than it has."""
        data = self.layouts[k].blocks(self._columns(values, k))
        saved = self.items.part(saved, k).astype(values.dtype)
        rows, observed = np.asarray(data.rows) + saved, np.asarray(data.observed) + saved[:, None]
        return data._replace(**{"rows": rows, "observed": observed})

    def links(self, k: int) -> Links | None:
        """The links of device k's items."""
        if (links := self._links) is None:
            return None
        part, last = self._link_blocks.part, len(self.layouts[k].lengths) - 1
        return links._replace(
            g=part(links.g, k),
            item=part(links.item - int(self.items.bounds[k]), k, last),
            entity=None if links.entity is None else part(links.entity, k),
            inverse_degree=self.items.part(links.inverse_degree, k),
        )

    def factors(self, whole: dict[str, Any], k: int) -> dict[str, Any]:
        """A copy of device k's part of some of the factors, by their names in `State`."""

        def part(name: str, array: np.ndarray) -> Any:
            if name == "u":
                return self.layouts[k].pack(self._columns(array, k), 0.0)
            ranges = self._ranges(name)
            return np.array(ranges.part(array, k) if ranges else array)

        return {name: jax.tree.map(lambda a, n=name: part(n, a), whole[name]) for name in whole}

    def joined(self, name: str, parts: Sequence[np.ndarray]) -> np.ndarray:
        """The factor of that name, from every device's part."""
        if name == "u":
            pairs = zip(self.layouts, parts, strict=True)
            return np.concatenate([layout.unpack(part) for layout, part in pairs], axis=1)
        ranges = self._ranges(name)
        return ranges.join(parts) if ranges else parts[0]

    def _ranges(self, name: str) -> Ranges | None:
        if name == "m" and self._links and self._links.entity is None:
            return self._link_blocks
        return self.items if name in _BY_ITEM else None

    def _columns(self, array: np.ndarray, k: int) -> np.ndarray:
        return array[:, self._rows[k] : self._rows[k + 1]]
