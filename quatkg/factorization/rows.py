"""The one pass that an iteration makes over the data."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from quatkg.factorization import linalg
from quatkg.factorization.packing import Blocks
from quatkg.factorization.updates import SeriesSums

PackedU = Float[Array, "groups blocks rank length"]


def sweep_rows(
    data: Blocks,
    u: PackedU,
    vs: Float[Array, "items features rank"],
    turn: Float[Array, "items rank turned"],
    update: Callable[[Array, Array, Array, Array, Any], Array],
    more: Any = None,
) -> tuple[PackedU, SeriesSums, Float[Array, "items features"]]:
    """Fills X's blanks from U (V S)ᵀ, and replaces U, a group of blocks at a time.

    `update` gets a group's filled X, its U, U `turn`, its blocks' items and its part of `more`.

    Returns:
        The new U, and each item's sums of it and the filled X, and Σx² for each feature.
    """

    def group(u: PackedU, part: tuple) -> tuple[PackedU, tuple]:
        index, x, item, used, more = part
        # On a CPU, this product is fastest as one, and with its left side stored transposed.
        model, turned = jnp.split(jnp.einsum("brj,brt->bjt", maps[item], u[index]), [x.shape[1]], 1)
        filled = jnp.where(jnp.isnan(x), model, x)
        real = jnp.arange(x.shape[2])[None, None, :] < used[:, None, None]
        new = jnp.where(real, update(filled, u[index], turned, item, more), 0)
        if x.shape[1] > 4 * new.shape[1]:
            sums = SeriesSums(new @ new.mT, filled @ new.mT)
        else:  # With few features, a copy costs less than a second product.
            both = (new @ jnp.concatenate([new, filled], 1).mT).mT
            sums = SeriesSums(*jnp.split(both, [new.shape[1]], 1))
        # Unless every read of U comes before this write, XLA copies the whole of it.
        u = jax.lax.dynamic_update_index_in_dim(u, linalg.after(sums.uu, new), index, 0)
        return u, (sums, (filled**2).sum(2))

    maps, parts = jnp.concatenate([vs.mT, turn], 2), (data.x, data.item, data.used, more)
    u, (sums, squares) = jax.lax.scan(group, u, (jnp.arange(len(u)), *parts))

    def by_item(part: Array) -> Array:
        part = part.reshape(-1, *part.shape[2:])
        return jax.ops.segment_sum(part, data.item.ravel(), len(data.rows), True)

    return u, jax.tree.map(by_item, sums), by_item(squares)


def roughness(data: Blocks, u: PackedU) -> Float[Array, ""]:
    """Σ‖u_i − u_{i−1}‖², over consecutive rows of one item."""
    row = data.first[:, :, None] + jnp.arange(u.shape[3])[None, None, :]
    follows = (row > 0) & (row < data.rows[data.item][:, :, None])
    steps = jnp.diff(jnp.moveaxis(u, 2, 0).reshape(u.shape[2], -1))
    return (steps**2).sum(0) @ follows.ravel()[1:].astype(u.dtype)
