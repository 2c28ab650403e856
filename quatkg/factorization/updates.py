"""Lemmas 1 to 7 of the paper. Each gives the factor that minimises the loss, the rest being fixed.

Functions of one item are batched by the caller. Those of the shared factors take every item's
sums, and add them up with `total`. docs/kg-ctf.md states the loss.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax.numpy as jnp
from jaxtyping import Array, Float

from quatkg.devices import ONE
from quatkg.factorization import linalg

Scalar = float | Float[Array, ""]
Total = Callable[[Any], Any]


class SeriesSums(NamedTuple):
    """All that the updates of s and V need of an item's rows: UᵀU and XᵀU."""

    uu: Float[Array, "*items rank rank"]
    xu: Float[Array, "*items features rank"]


class GraphSums(NamedTuple):
    """All that the updates of s and R need of an item's links: MᵀM, GᵀM and the diagonal of D⁺."""

    mm: Float[Array, "*items rank rank"]
    gm: Float[Array, "*items relations rank"]
    inverse_degree: Float[Array, "*items relations"]

    @property
    def heads(self) -> Float[Array, "*items relations rank"]:
        """D⁺GᵀM: the mean entity under each relation."""
        return self.inverse_degree[..., None] * self.gm

    @property
    def linked(self) -> Float[Array, "*items"]:
        """1 for an item with a link. The others have no graph terms."""
        return (self.inverse_degree > 0).any(-1).astype(self.gm.dtype)


class GraphWeights(NamedTuple):
    """λg, λr and λl."""

    graph: Scalar
    relational: Scalar
    l2: Scalar


def inverse_degree(g: Float[Array, "entities relations"]) -> Float[Array, " relations"]:
    """The diagonal of D⁺, where D holds G's column sums."""
    degree = g.sum(0)
    return (degree > 0) / jnp.maximum(degree, 1)


@linalg.full_precision()
def u_maps(
    s: Float[Array, " rank"],
    v: Float[Array, "features rank"],
    weights: Float[Array, " features"],
    uniqueness: Scalar,
    ridge: Scalar,
) -> tuple[Float[Array, "rank features"], Float[Array, "rank rank"]]:
    """A and B such that Lemma 1 reads Uᵀ = A Xᵀ + B (Q H)ᵀ. All of an item's rows share them."""
    vs, eye = v * s[None, :], jnp.eye(len(s), dtype=s.dtype)
    inverse = linalg.solve(vs.T @ (weights[:, None] * vs) + (uniqueness + ridge) * eye, eye)
    return inverse @ (weights[:, None] * vs).T, uniqueness * inverse


@linalg.full_precision()
def update_u(
    x: Float[Array, "rows features"],
    qh: Float[Array, "rows rank"],
    s: Float[Array, " rank"],
    v: Float[Array, "features rank"],
    weights: Float[Array, " features"],
    uniqueness: Scalar,
    ridge: Scalar = 0.0,
    maps: tuple[Array, Array] | None = None,
) -> Float[Array, "rows rank"]:
    """Lemma 1: U = (X W V S + λu Q H)(S VᵀW V S + (λu + ρ) I)⁻¹, given its `u_maps` or not."""
    chex.assert_shape(x, (len(qh), len(v)))
    chex.assert_equal_shape_suffix([qh, s, v], 1)
    a, b = maps or u_maps(s, v, weights, uniqueness, ridge)
    return (a @ x.T + b @ qh.T).T  # The solver stores rows last, so the transposes cost nothing.


@linalg.full_precision()
def update_s(
    series: SeriesSums,
    v: Float[Array, "features rank"],
    weights: Float[Array, " features"],
    ridge: Scalar,
    graph: tuple[GraphSums, Float[Array, "relations rank"], GraphWeights] | None = None,
) -> Float[Array, " rank"]:
    """Lemma 2: one item's s. `graph` holds its sums, R and the weights; `ridge` includes λl.

    s = [VᵀWV ∘ UᵀU + λg RᵀR ∘ MᵀM + (ridge + λr L) I]⁻¹
        [diag(UᵀX W V) + λg diag(MᵀG R) + λr (R + D⁺GᵀM)ᵀ1]
    """
    chex.assert_equal_shape([series.xu, v])
    weighted = weights[:, None] * v
    system, target = (v.T @ weighted) * series.uu, (series.xu * weighted).sum(0)
    if graph is not None:
        sums, r, weight = graph
        relational = weight.relational * sums.linked
        system += weight.graph * (r.T @ r) * sums.mm
        target += weight.graph * (sums.gm * r).sum(0) + relational * (r + sums.heads).sum(0)
        ridge += relational * len(r)
    return linalg.solve(system + ridge * jnp.eye(len(system), dtype=v.dtype), target)


def v_system(
    series: SeriesSums, s: Float[Array, "items rank"], total: Total = ONE.total
) -> tuple[Float[Array, "rank rank"], Float[Array, "features rank"]]:
    """Σ S UᵀU S and Σ XᵀU S, over the items."""
    return total((series.uu * s[:, :, None] * s[:, None, :], series.xu * s[:, None, :]))


@linalg.full_precision()
def update_v(
    series: SeriesSums,
    s: Float[Array, "items rank"],
    weights: Float[Array, " features"],
    ridge: Scalar,
    total: Total = ONE.total,
) -> Float[Array, "features rank"]:
    """Lemma 3: row j of V is (Σ XᵀU S)_j (Σ S UᵀU S + ridge / w_j I)⁻¹."""
    chex.assert_shape(series.xu, (len(s), len(weights), s.shape[1]))
    system, target = v_system(series, s, total)
    return linalg.sylvester(ridge / weights, system, target)


@linalg.full_precision()
def update_q(
    u: Float[Array, "rows rank"], h: Float[Array, "rank rank"]
) -> Float[Array, "rows rank"]:
    """Lemma 4: Q = Z Pᵀ, from the SVD Z Σ Pᵀ of U Hᵀ."""
    chex.assert_shape(h, (u.shape[1], u.shape[1]))
    z, _, pt = jnp.linalg.svd(u @ h.T, full_matrices=False)
    return z @ pt


def update_h(
    qu: Float[Array, "items rank rank"], norms: Float[Array, " items"], total: Total = ONE.total
) -> Float[Array, "rank rank"]:
    """Lemma 5: H = Σ QᵀU / Σ n, where QᵀQ = n I. In the paper every n is 1."""
    chex.assert_equal_shape_prefix([qu, norms], 1)
    return total(qu) / jnp.maximum(total(norms), 1e-12)


@linalg.full_precision()
def update_m(
    g: Float[Array, "entities relations"],
    s: Float[Array, " rank"],
    r: Float[Array, "relations rank"],
    weight: GraphWeights,
    degree: Float[Array, " relations"] | None = None,
) -> Float[Array, "entities rank"]:
    """Lemma 6: (λr G D⁺² Gᵀ + λl I) M + λg M S RᵀR S = λg G R S + λr G D⁺(1sᵀ − R).

    If D⁺ is given as `degree`, G's rows have been turned so that G D⁺² Gᵀ is diagonal.
    """
    chex.assert_shape(r, (g.shape[1], len(s)))
    basis = None
    if degree is None:
        degree = inverse_degree(g)
        basis = jnp.linalg.svd(g * degree[None, :], full_matrices=False)[0]
        g = basis.T @ g
    rs, mean = r * s[None, :], g * degree[None, :]
    left = weight.relational * (mean**2).sum(1) + weight.l2
    target = weight.graph * g @ rs + weight.relational * mean @ (s[None, :] - r)
    m = linalg.sylvester(left, weight.graph * rs.T @ rs, target)
    return m if basis is None else basis @ m


def update_r(
    graph: GraphSums, s: Float[Array, "items rank"], weight: GraphWeights, total: Total = ONE.total
) -> Float[Array, "relations rank"]:
    """Lemma 7: R = Σ[λg GᵀM S + λr (1sᵀ − D⁺GᵀM)] [λg Σ S MᵀM S + (λl + λr K) I]⁻¹."""
    chex.assert_shape(graph.gm, (len(s), None, s.shape[1]))
    system, target = v_system(SeriesSums(graph.mm, graph.gm), s, total)
    tails = total((graph.linked[:, None] * s)[:, None, :] - graph.heads)
    ridge = weight.l2 + weight.relational * total(graph.linked)
    system = weight.graph * system + ridge * jnp.eye(len(system), dtype=s.dtype)
    return linalg.solve(system, (weight.graph * target + weight.relational * tails).T).T
