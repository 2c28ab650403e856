"""KG-CTF's loss, term by term, from the sums that an iteration has gathered."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from quatkg.devices import ONE
from quatkg.factorization import coupling, linalg, updates
from quatkg.factorization.coupling import Links
from quatkg.factorization.packing import Blocks
from quatkg.factorization.rows import roughness
from quatkg.factorization.state import Settings, State, Sums
from quatkg.factorization.updates import Scalar, SeriesSums
from quatkg.weights import is_on


class Loss(NamedTuple):
    """The terms in docs/kg-ctf.md, each with its weight. The loss is their `sum`."""

    fit: Scalar
    feature_weights: Scalar
    uniqueness: Scalar
    shrinkage: Scalar
    smoothness: Scalar
    graph: Scalar
    relational: Scalar
    l2: Scalar


class Spread(NamedTuple):
    """Shrinkage, for each item: what it adds to UᵀU, and the rest of its part in the loss."""

    uu: Float[Array, "*items rank rank"]
    rest: Float[Array, "*items"]


def spread(
    s: Float[Array, " rank"],
    seen: Float[Array, ""],
    rows: Float[Array, ""],
    v: Float[Array, "features rank"],
    weights: Float[Array, " features"],
    shrinkage: Scalar,
) -> Spread:
    """Bounds one item's log-determinant by a quadratic. `seen` is p times its `rows`.

    ρ I log det(1 + p S VᵀW V S / ρ) is the least, over C, of I tr(p C S VᵀW V S) + ρ I (tr C −
    log det C − rank). With that C held, s and V have the paper's updates on UᵀU + p I C.
    """
    vs, eye = v * s[None, :], jnp.eye(len(s), dtype=s.dtype)
    if not is_on(shrinkage):
        return Spread(0 * eye, 0 * rows)
    share = seen / jnp.maximum(rows, 1)
    lower = linalg.cholesky(eye + share / shrinkage * vs.T @ (weights[:, None] * vs))
    c = jax.scipy.linalg.cho_solve((lower, True), eye)
    rest = jnp.trace(c) + 2 * jnp.log(jnp.diag(lower)).sum() - len(s)
    return Spread(seen * c, shrinkage * rows * rest)


def misfit(
    series: SeriesSums,
    squares: Float[Array, "items features"],
    s: Float[Array, "items rank"],
    v: Float[Array, "features rank"],
    total: updates.Total = ONE.total,
) -> Float[Array, " features"]:
    """Each feature's share of Σ‖X − U S Vᵀ‖², from the sums alone."""
    system, target = updates.v_system(series, s, total)
    return jnp.maximum(total(squares) + ((v @ system - 2 * target) * v).sum(1), 0)


def loss(
    settings: Settings, state: State, data: Blocks, links: Links | None, sums: Sums, bound: Spread
) -> Loss:
    """The loss with the blanks filled. `sums` covers the rows in `state` and any older ones."""
    s, v, h, total = state.s, state.v, state.h, settings.devices.total
    weights, short = settings.weights(state.noise), data.rows < settings.rank
    uu, all_uu = (jnp.einsum("kii->k", part.uu - bound.uu) for part in (state.sums, sums))
    pulled = ((sums.norms[:, None, None] * h[None] - 2 * sums.qu) * h[None]).sum((1, 2))
    squares, graph, relational = total((s**2).sum(1) + short * uu) + (v**2).sum(), 0.0, 0.0
    if links and state.m is not None and state.r is not None:
        graph_sums = coupling.graph_sums(links, state.m)
        graph, relational, mm = total(coupling.terms(graph_sums, s, state.r))
        squares += mm + (state.r**2).sum()
    log_weights = jnp.log(weights * settings.noise_floor) * settings.feature_weights
    rough = roughness(data, state.u) if is_on(settings.smoothness_weight) else jnp.zeros(())
    return Loss(
        fit=weights @ misfit(SeriesSums(sums.uu, sums.xu), sums.squares, s, v, total),
        feature_weights=-total(sums.observed) @ log_weights,
        uniqueness=settings.uniqueness_weight * total(all_uu - short * uu + pulled),
        shrinkage=total(settings.shrinkage * uu + bound.rest),
        smoothness=settings.smoothness_weight * total(rough[None]),
        graph=settings.graph_weight * graph,
        relational=settings.relational_weight * relational,
        l2=settings.l2_weight * squares,
    )
