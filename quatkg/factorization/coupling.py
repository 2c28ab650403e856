"""The graph's side of the model: packed links, their sums, their loss and the shared M."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from quatkg.devices import ONE
from quatkg.factorization import linalg
from quatkg.factorization.packing import bucket, positions
from quatkg.factorization.updates import GraphSums, GraphWeights, Total

_BLOCK = 16
_CG_STEPS = 3


class Links(NamedTuple):
    """Every item's G, in blocks of rows.

    Attributes:
        g: With a shared table, the rows of G. Per item, one block for each item: G's rows turned
            as `update_m` takes them, of which no more than its rank are other than zero.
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
    triples: Int[np.ndarray, "links 3"],
    sizes: tuple[int, int, int],
    shared: bool,
    bucketed: bool = False,
) -> Links:
    """Packs rows of entity, relation and item. `sizes` gives how many there are of each.

    If `bucketed`, empty parts are added so that the shapes are among a few.
    """
    entities, relations, items = sizes
    if bucketed:
        entities, items = bucket(entities, coarse=True), bucket(items)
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
    if bucketed:
        count, width = packed.shape[:2]
        more = [(0, bucket(count, coarse=True) - count), (0, bucket(width) - width), (0, 0)]
        packed, item = np.pad(packed, more), np.pad(item, more[:1], mode="edge")
        ids = None if ids is None else np.pad(ids, more[:2])
    size = np.zeros((entities, 0), np.float32)
    return Links(*jax.device_put((packed, item.astype(np.int32), ids, inverse, size)))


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


def terms(
    sums: GraphSums, s: Float[Array, "items rank"], r: Float[Array, "relations rank"]
) -> tuple[Float[Array, " items"], Float[Array, " items"], Float[Array, " items"]]:
    """Each item's ‖G − M S Rᵀ‖², ‖D⁺GᵀM + R − 1sᵀ‖² and ‖M‖²."""
    ones = jnp.where(sums.inverse_degree > 0, 1 / sums.inverse_degree, 0).sum(1)
    model = (sums.mm * (r.T @ r)[None] * s[:, :, None]).sum(1) - 2 * (sums.gm * r[None]).sum(1)
    offset = sums.linked[:, None, None] * (sums.heads + r[None] - s[:, None, :])
    return ones + (model * s).sum(1), (offset**2).sum((1, 2)), jnp.einsum("kii->k", sums.mm)


def update_shared_m(
    links: Links,
    m: Float[Array, "entities rank"],
    s: Float[Array, "items rank"],
    r: Float[Array, "relations rank"],
    weight: GraphWeights,
    total: Total = ONE.total,
    steps: int = _CG_STEPS,
) -> Float[Array, "entities rank"]:
    """In place of Lemma 6, `steps` of conjugate gradients on the table that all items share."""

    def loss(m: Array) -> Array:
        graph, relational, mm = terms(graph_sums(links, m), s, r)
        return (weight.graph * graph + weight.relational * relational + weight.l2 * mm).sum() / 2

    gradient, curvature = jax.linearize(jax.grad(loss), jnp.zeros_like(m))
    mean = links.g * links.inverse_degree[links.item][:, None, :]
    own = weight.graph * (r**2).sum(0, keepdims=True) * s[links.item] ** 2 + weight.l2
    diagonal = weight.relational * (mean**2).sum(2, keepdims=True) + own[:, None, :]
    diagonal = jnp.zeros_like(m).at[links.entity].add(diagonal * links.g.max(2, keepdims=True))
    gradient, diagonal = total((gradient[None], diagonal[None]))
    return linalg.conjugate_gradients(
        lambda x: total(curvature(x)[None]), -gradient, m, diagonal + 1e-12, steps
    )
