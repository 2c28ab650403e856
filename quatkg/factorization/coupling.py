"""The graph's side of the model: packed links, their sums, their loss and both entity modes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from quatkg.devices import ONE, Devices
from quatkg.factorization import linalg, updates
from quatkg.factorization.packing import bucket, positions
from quatkg.factorization.updates import GraphSums, GraphWeights

_BLOCK = 16
_CG_STEPS = 3


class Links(NamedTuple):
    """Every item's G, in blocks of rows.

    Attributes:
        g: With a shared table, the rows of G. Per item, one block for each item: G's rows turned
            as `update_rotated_m` needs, of which no more than its rank are other than zero.
        item: Each block's item.
        entity: Each row's place in the shared table, or None per item.
        inverse_degree: The diagonal of each item's D⁺.
        size: An empty array as long as the shared table, which carries that length through `jit`.
    """

    g: Float[Array, "blocks rows relations"]
    item: Int[Array, " blocks"]
    entity: Int[Array, "blocks rows"] | None
    inverse_degree: Float[Array, "items relations"]
    size: Float[Array, "entities 0"]


def pack_links(
    triples: Int[np.ndarray, "links 3"], sizes: tuple[int, int, int], shared: bool
) -> Links:
    """Packs rows of entity, relation and item. `sizes` gives how many there are of each."""
    entities, relations, items = sizes
    pairs, pair = np.unique(triples[:, 2].astype(np.int64) * entities + triples[:, 0], False, True)
    owner, entity = np.divmod(pairs, entities)
    g = np.zeros((len(pairs), relations), np.float32)
    g[pair, triples[:, 1]] = 1
    counts = np.bincount(owner, minlength=items)
    linked, starts = np.flatnonzero(counts), (np.cumsum(counts) - counts)
    degree = np.zeros((items, relations), np.float32)
    degree[linked] = np.add.reduceat(g, starts[linked])
    inverse = (degree > 0) / np.maximum(degree, 1)

    if shared:
        blocks = -(-counts // _BLOCK)
        place = _BLOCK * (np.cumsum(blocks) - blocks)[owner] + positions(counts)
        item = np.repeat(np.arange(items), blocks)
        packed = np.zeros((len(item), _BLOCK, relations), np.float32)
        ids = np.zeros((len(item), _BLOCK), np.int32)
        packed.reshape(-1, relations)[place], ids.ravel()[place] = g, entity
    else:
        item, ids = linked, None
        width = np.minimum(counts, np.count_nonzero(degree, axis=1)).max()
        packed = np.zeros((len(item), width, relations), np.float32)
        for block, k, rows in zip(packed, linked, np.split(g, starts[linked][1:]), strict=True):
            used = degree[k] > 0
            basis = np.linalg.svd(rows[:, used] / degree[k, used], full_matrices=False)[0]
            block[: basis.shape[1], used] = basis.T @ rows[:, used]
    size = np.zeros((entities, 0), np.float32)
    return Links(*jax.device_put((packed, item.astype(np.int32), ids, inverse, size)))


def bucket_links(links: Links) -> Links:
    """The same links with empty blocks and rows added, so that their shape is one of a few."""
    g, item, entity = jax.device_get(links[:3])
    more = [(0, bucket(len(g), coarse=True) - len(g)), (0, bucket(g.shape[1]) - g.shape[1])]
    padded = np.pad(g, [*more, (0, 0)]), np.pad(item, more[:1], mode="edge")
    g, item, entity = jax.device_put((*padded, None if entity is None else np.pad(entity, more)))
    return links._replace(g=g, item=item, entity=entity)


def entity_shape(links: Links, rank: int) -> tuple[int, ...]:
    """The shape of M: one table, or each item's turned rows."""
    return (*links.g.shape[:2], rank) if links.entity is None else (len(links.size), rank)


def entity_maps(
    links: Links, m: Float[Array | np.ndarray, "linked rows rank"]
) -> Float[np.ndarray, "items relations rank"]:
    """Each item's Z with M = G Z, from the turned rows of the per-item mode."""
    degree = np.asarray(links.inverse_degree, np.float64)[np.asarray(links.item), None, :]
    mean = np.asarray(links.g) * degree
    squares = (mean**2).sum(2, keepdims=True)
    maps = np.zeros((*links.inverse_degree.shape, m.shape[2]))
    maps[np.asarray(links.item)] = (mean * degree / np.maximum(squares, 1e-10)).mT @ np.asarray(m)
    return maps


def graph_sums(links: Links, m: Float[Array, "*rows rank"]) -> GraphSums:
    """Each item's MᵀM and GᵀM."""
    if links.entity is not None:
        m = m[links.entity] * links.g.max(2, keepdims=True)
    items = len(links.inverse_degree)
    mm, gm = (jax.ops.segment_sum(a.mT @ m, links.item, items, True) for a in (m, links.g))
    return GraphSums(mm, gm, links.inverse_degree)


def graph_loss(
    sums: GraphSums,
    s: Float[Array, "items rank"],
    r: Float[Array, "relations rank"],
    weight: GraphWeights,
    devices: Devices = ONE,
) -> Float[Array, ""]:
    """The terms of the loss that hold M or R."""
    system, target = updates.v_system(updates.SeriesSums(sums.mm, sums.gm), s)
    ones = jnp.where(sums.inverse_degree > 0, 1 / sums.inverse_degree, 0).sum()
    misfit = ones - 2 * (target * r).sum() + (r @ system * r).sum()
    offset = sums.linked[:, None, None] * (sums.heads + r[None] - s[:, None, :])
    own = weight.graph * misfit + weight.relational * (offset**2).sum()
    return devices.sum(own + weight.l2 * jnp.einsum("kii->", sums.mm)) + weight.l2 * (r**2).sum()


def update_entities(
    links: Links,
    m: Float[Array, "*rows rank"],
    s: Float[Array, "items rank"],
    r: Float[Array, "relations rank"],
    weight: GraphWeights,
    steps: int = _CG_STEPS,
    devices: Devices = ONE,
) -> Float[Array, "*rows rank"]:
    """M: exactly for each item, or by `steps` of conjugate gradients on the shared table."""
    if links.entity is None:
        solve = linalg.batched(devices, updates.update_rotated_m, (0, 0, 0, None, None))
        return solve(links.g, links.inverse_degree[links.item], s[links.item], r, weight)

    def loss(m: Array) -> Array:
        return graph_loss(graph_sums(links, m), s, r, weight) / 2

    gradient, curvature = jax.linearize(jax.grad(loss), jnp.zeros_like(m))
    mean = links.g * links.inverse_degree[links.item][:, None, :]
    own = weight.graph * (r**2).sum(0, keepdims=True) * s[links.item] ** 2 + weight.l2
    diagonal = weight.relational * (mean**2).sum(2, keepdims=True) + own[:, None, :]
    diagonal = jnp.zeros_like(m).at[links.entity].add(diagonal * links.g.max(2, keepdims=True))
    gradient, diagonal = devices.sum((gradient, diagonal))
    return linalg.conjugate_gradients(
        lambda x: devices.sum(curvature(x)), -gradient, m, diagonal + 1e-12, steps
    )
