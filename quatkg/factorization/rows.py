"""The one pass that a sweep makes over the data."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from quatkg.factorization.packing import Blocks
from quatkg.factorization.updates import SeriesSums

PackedU = Float[Array, "groups blocks rank length"]


def sweep_rows(
    data: Blocks,
    u: PackedU,
    vs: Float[Array, "items features rank"],
    from_x: Float[Array, "items features rank"],
    from_u: Float[Array, "items rank rank"],
    offset: PackedU | None = None,
) -> tuple[PackedU, SeriesSums, Float[Array, "items features"]]:
    """Fills X's blanks from U (V S)ᵀ, and replaces U by X `from_x` + U `from_u` + `offset`.

    Padding needs no mask: its U starts at zero, so it is filled with zeros and stays zero.

    Returns:
        The new U, and each item's sums of it and the filled X, and Σx² for each feature.
    """

    def group(u: PackedU, part: tuple) -> tuple[PackedU, tuple]:
        index, x, item, offset = part
        old = u[index]
        # On a CPU, this product is fastest with its left side stored transposed.
        filled = jnp.where(jnp.isnan(x), jnp.einsum("brj,brt->bjt", vs[item], old), x)
        new = from_x[item] @ filled + from_u[item] @ old
        new = new if offset is None else new + offset
        sums = SeriesSums(new @ new.mT, filled @ new.mT)
        return jax.lax.dynamic_update_index_in_dim(u, new, index, 0), (sums, (filled**2).sum(2))

    vs, from_x, from_u = vs.mT, from_x.mT, from_u.mT
    u, (sums, squares) = jax.lax.scan(group, u, (jnp.arange(len(u)), data.x, data.item, offset))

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
