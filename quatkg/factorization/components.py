"""What the components are worth, and the order and signs in which they are shown."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from quatkg.factorization.packing import series_sums
from quatkg.factorization.state import State


def strengths(
    factors: State, lengths: Int[np.ndarray, " items"]
) -> Float[np.ndarray, "items rank"]:
    """The root mean square of each component in each item's series, however U, S and V scale."""
    power = np.stack([series_sums(u**2, lengths) / lengths for u in factors.u], axis=1)
    return np.abs(factors.s) * np.sqrt(power * (factors.v**2).mean(0))


def by_strength(factors: State, lengths: Int[np.ndarray, " items"]) -> Int[np.ndarray, " rank"]:
    """The components, with the strongest over all rows first."""
    return np.argsort(-lengths @ strengths(factors, lengths) ** 2, kind="stable")


def canonical(factors: State, order: Int[np.ndarray, " rank"]) -> dict[str, Any]:
    """U, s, V, M and R, with the components in `order` and the largest loading of each positive."""
    u, v = factors.u, factors.v
    sign = np.where(v[np.abs(v).argmax(0), np.arange(len(order))] < 0, -1, 1).astype(v.dtype)
    shown = {"s": factors.s, "v": v * sign[None], "m": factors.m, "r": factors.r}
    shown = {name: part[..., order] for name, part in shown.items() if part is not None}
    return shown | {"u": (u * sign[:, None])[order].T}
