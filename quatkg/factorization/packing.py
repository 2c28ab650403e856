"""Ragged series as blocks of one size, each tagged with its item.

Outside this module a panel is one array with time last: item 0's rows, then item 1's, and so on.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

_GROUP_CELLS = 450_000  # Cells taken at a time, so that a group's passes stay in the cache.
_LONGEST_BLOCK = 2048
_BLOCK_COST = 48  # What a block costs beyond its rows, in rows.


class Blocks(NamedTuple):
    """Packed series. NaN marks a blank or padding, and neither is ever read as a value.

    Attributes:
        x: The values. A block holds consecutive rows of one item.
        item: Each block's item.
        first: The row of that item with which each block starts.
        used: How many rows each block holds.
        rows: How many rows each item stands for.
        observed: How many of those rows have a value, for each feature.
    """

    x: Float[Array, "groups blocks features length"]
    item: Int[Array, "groups blocks"]
    first: Int[Array, "groups blocks"]
    used: Int[Array, "groups blocks"]
    rows: Float[Array, " items"]
    observed: Float[Array, "items features"]


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each row lies among the blocks."""

    lengths: Int[np.ndarray, " items"]
    shape: tuple[int, int, int]
    """Groups, blocks in a group, and rows in a block."""

    @classmethod
    def of(
        cls,
        lengths: Int[np.ndarray, " items"],
        features: int,
        length: int | None = None,
        bucketed: bool = False,
    ) -> "Layout":
        """The cheapest layout for items of these lengths, or the one with blocks of `length`.

        If `bucketed`, its shape is one of a few, at the price of more padding.
        """
        lengths = np.asarray(lengths)
        if length is None:
            sizes, counts = np.unique(lengths, return_counts=True)
            options = np.r_[1, 2, 4, 8, 16 : _LONGEST_BLOCK + 1 : 16]
            blocks = -(-sizes[None, :] // options[:, None]) @ counts
            length = int(options[np.argmin(blocks * (options + _BLOCK_COST))])
        length = bucket(length) if bucketed else length
        blocks = int((-(-lengths // length)).sum())
        blocks = bucket(max(blocks, len(lengths))) if bucketed else blocks
        groups = min(-(-blocks * length * max(features, 32) // _GROUP_CELLS), blocks)
        group = -(-blocks // groups)
        return cls(lengths, (-(-blocks // group), group, length))

    def spans(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each block's item, its first row in that item, and its number of rows."""
        groups, group, length = self.shape
        counts = -(-self.lengths // length)
        spare = groups * group - counts.sum()
        counts[-1] += spare
        item = np.repeat(np.arange(len(counts)), counts)
        first = length * positions(counts)
        return item, first, np.clip(self.lengths[item] - first, 0, length)

    def pack(
        self, columns: Float[np.ndarray, "n rows"], padding: float
    ) -> Float[Array, "groups blocks n length"]:
        """Blocks from an array with time last."""
        groups, group, length = self.shape
        packed = _aligned((groups * group, len(columns), length), columns.dtype)
        rows = self.spans()[2]
        for block, end, count in zip(packed, np.cumsum(rows), rows, strict=True):
            block[:, :count], block[:, count:] = columns[:, end - count : end], padding
        return jax.device_put(packed.reshape(groups, group, -1, length), may_alias=True)

    def unpack(
        self, packed: Float[Array | np.ndarray, "groups blocks n length"]
    ) -> Float[np.ndarray, "n rows"]:
        """The inverse of `pack`."""
        blocks = np.asarray(packed).reshape(-1, *packed.shape[2:])
        spans = zip(blocks, self.spans()[2], strict=True)
        return np.concatenate([block[:, :count] for block, count in spans], axis=1)

    def blocks(self, values: Float[np.ndarray, "features rows"]) -> Blocks:
        """Packs a panel in which NaN is a blank."""
        spans = (part.reshape(self.shape[:2]).astype(np.int32) for part in self.spans())
        blanks = [series_counts(np.flatnonzero(np.isnan(row)), self.lengths) for row in values]
        observed = self.lengths[:, None] - np.transpose(blanks)
        counts = (np.asarray(count, values.dtype) for count in (self.lengths, observed))
        return Blocks(self.pack(values, np.nan), *jax.device_put((*spans, *counts)))


def bucket(size: int, coarse: bool = False) -> int:
    """The least of 1, 2, 3, 4, 6, 8, 12, ... that holds `size`. If `coarse`, of 256, 512, ..."""
    if coarse:
        return max(1 << (size - 1).bit_length(), 256)
    step = 1 << max((size - 1).bit_length() - 2, 0)
    return -(-size // step) * step


def series_counts(
    rows: Int[np.ndarray, " some"], lengths: Int[np.ndarray, " items"]
) -> Int[np.ndarray, " items"]:
    """How many of these rows, in ascending order, each item has."""
    return np.diff(rows.searchsorted(np.r_[0, np.cumsum(lengths)]))


def series_sums(
    column: Shaped[np.ndarray, " rows"], lengths: Int[np.ndarray, " items"]
) -> Float[np.ndarray, " items"]:
    """The sum over each item's rows."""
    return np.add.reduceat(column, np.cumsum(lengths) - lengths, dtype=np.float64)


def positions(lengths: Int[np.ndarray, " items"]) -> Int[np.ndarray, " rows"]:
    """Each row's number within its item."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that JAX can take over on a CPU without a copy."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
