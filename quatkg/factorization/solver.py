"""KG-CTF's alternating least squares with momentum, as `init` and `step`."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from quatkg.devices import ONE, Devices
from quatkg.factorization import coupling, linalg, updates
from quatkg.factorization.coupling import Links
from quatkg.factorization.packing import Blocks
from quatkg.factorization.rows import PackedU, roughness, sweep_rows
from quatkg.factorization.updates import SeriesSums

PLAIN_SWEEPS = 5
_SAFE_MOMENTUM = 0.5
_ROUNDING = 2e-6  # Of the loss, as a share of the data's weighted sum of squares.


@dataclasses.dataclass(frozen=True)
class Settings:
    """The loss and the solver. docs/kg-ctf.md gives both.

    Attributes:
        rank: Components.
        graph_weight: λg.
        relational_weight: λr.
        uniqueness_weight: λu.
        l2_weight: λl.
        smoothness_weight: ATOM's λs.
        momentum: β.
        shrinkage: ρ.
        feature_weights: Whether W is 1 / each feature's noise, or else the identity.
        noise_floor: The least noise that a weight may assume.
        scale_by_rows: Whether QᵀQ is the item's row count times I, or else I.
        tolerance: A sweep that changes the loss by a smaller share than this has converged.
        frozen: Whether V, H, R, W and a shared M are held, so that only the items are fitted.
        devices: Those that share the items. See `shares`.
    """

    rank: int = 12
    graph_weight: float = 1.0
    relational_weight: float = 10.0
    uniqueness_weight: float = 0.1
    l2_weight: float = 0.01
    smoothness_weight: float = 0.0
    momentum: float = 0.5
    shrinkage: float = 1.0
    feature_weights: bool = True
    noise_floor: float = 0.03
    scale_by_rows: bool = True
    tolerance: float = 5e-4
    frozen: bool = False
    devices: Devices = ONE

    @property
    def graph(self) -> updates.GraphWeights:
        """The weights of the graph's terms."""
        return updates.GraphWeights(self.graph_weight, self.relational_weight, self.l2_weight)

    def weights(self, noise: Float[Array, " features"]) -> Float[Array, " features"]:
        """The diagonal of W."""
        floored = jnp.maximum(noise, self.noise_floor)
        return 1 / floored if self.feature_weights else jnp.ones_like(noise)


class Sums(NamedTuple):
    """All that the other factors need of each item's rows, once their U and Q are fixed.

    Attributes:
        uu: UᵀU, with what shrinkage adds.
        xu: XᵀU, with X's blanks filled.
        squares: Σx² for each feature.
        observed: The cells that are not blank.
        qu: QᵀU.
        norms: n, where QᵀQ = n I.
    """

    uu: Float[Array, "items rank rank"]
    xu: Float[Array, "items features rank"]
    squares: Float[Array, "items features"]
    observed: Float[Array, "items features"]
    qu: Float[Array, "items rank rank"]
    norms: Float[Array, " items"]


class State(NamedTuple):
    """The factors, and what the next sweep needs to know of the last.

    Attributes:
        q: Each item's T, where Q = U T.
        m: Shaped by `coupling.entity_shape`. Like `r`, it is None without a graph.
        noise: Each feature's residual variance.
        sums: Those of the rows in `u`.
        momentum: β, which a sweep that raises the loss cuts to half, and to 0.5 at most.
        loss: After the last sweep, with the blanks as that sweep filled them.
    """

    u: PackedU
    q: Float[Array, "items rank rank"]
    s: Float[Array, "items rank"]
    v: Float[Array, "features rank"]
    h: Float[Array, "rank rank"]
    m: Float[Array, "*rows rank"] | None
    r: Float[Array, "relations rank"] | None
    noise: Float[Array, " features"]
    sums: Sums
    momentum: Float[Array, ""]
    sweeps: Int[Array, ""]
    loss: Float[Array, ""]
    converged: Bool[Array, ""]


def init(settings: Settings, key: PRNGKeyArray, data: Blocks, links: Links | None = None) -> State:
    """Random V and R. U is zero, so the first sweep starts each blank at its series' mean."""
    groups, blocks, features, length = data.x.shape
    items, rank, dtype = len(data.rows), settings.rank, data.x.dtype
    drawn = jax.random.normal(key, (features + (links.g.shape[2] if links else 0), rank), dtype)
    square, wide = (items, rank, rank), (items, features)
    shapes = square, (*wide, rank), wide, wide, square, (items,)
    return State(
        u=jnp.zeros((groups, blocks, rank, length), dtype),
        q=jnp.zeros((items, rank, rank), dtype),
        s=jnp.ones((items, rank), dtype),
        v=drawn[:features] / rank**0.5,
        h=jnp.eye(rank, dtype=dtype),
        m=jnp.zeros(coupling.entity_shape(links, rank), dtype) if links else None,
        r=drawn[features:] / rank**0.5 if links else None,
        noise=jnp.ones(features, dtype),
        sums=Sums(*(jnp.zeros(shape, dtype) for shape in shapes)),
        momentum=jnp.array(settings.momentum, dtype),
        sweeps=jnp.array(0, jnp.int32),
        loss=jnp.array(jnp.inf, dtype),
        converged=jnp.array(False),
    )


@linalg.full_precision()
def step(
    settings: Settings,
    state: State,
    data: Blocks,
    links: Links | None = None,
    past: Sums | None = None,
) -> tuple[State, Float[Array, ""]]:
    """A sweep of Algorithm 1, or with older rows as `past`, of Algorithm 2, and its loss."""
    s, v, h, m, r, noise = state.s, state.v, state.h, state.m, state.r, state.noise
    weights, rows, devices = settings.weights(noise), data.rows, settings.devices
    beta = jnp.where(state.sweeps < PLAIN_SWEEPS, 0, state.momentum)
    # With fewer rows than the rank there is no Q, and λl holds U in place of λu.
    tall = (rows >= settings.rank).astype(rows.dtype)
    norms = tall * rows if settings.scale_by_rows else tall
    pull = tall * settings.uniqueness_weight
    u_weight = pull + settings.shrinkage + (1 - tall) * settings.l2_weight

    u, plain, squares = _update_rows(settings, state, data, pull, u_weight, beta)
    spread, own_loss = _shrinkage(settings, data, linalg.after(plain.uu, s), v, weights)
    q = linalg.batched(devices, updates.q_map, (0, None))(linalg.after(spread, plain.uu), h)
    q *= jnp.sqrt(norms)[:, None, None]
    own = Sums(plain.uu + spread, plain.xu, squares, data.observed, q.mT @ plain.uu, norms)
    sums = own if past is None else jax.tree.map(jnp.add, own, past)
    series = SeriesSums(linalg.after(q, sums.uu), sums.xu)

    graph = None
    if links and m is not None:
        graph = coupling.graph_sums(links, m), r, settings.graph
    axes = 0, None, None, None, (0, None, None) if links else None
    update_s = linalg.batched(devices, updates.update_s, axes)
    s = push(update_s(series, v, weights, settings.l2_weight, graph), s, beta)
    if not settings.frozen:
        v = push(updates.update_v(series, s, weights, settings.l2_weight, devices), v, beta)
        h = updates.update_h(sums.qu, sums.norms, devices)
    loss = settings.l2_weight * (v**2).sum()
    if links and m is not None and r is not None:
        m, r, graph_loss = _update_graph(settings, links, m, s, r)
        loss += graph_loss

    totals, counts = devices.sum((sums.squares.sum(0), sums.observed.sum(0)))
    misfit = feature_misfit(series, totals, s, v, devices)
    if not settings.frozen:
        noise = misfit / jnp.maximum(counts, 1)
        weights = settings.weights(noise)
    if settings.feature_weights:
        loss -= counts @ jnp.log(weights * settings.noise_floor)
    own_loss += u_weight @ jnp.einsum("kii->k", plain.uu) + settings.l2_weight * (s**2).sum()
    own_loss += settings.uniqueness_weight * ((sums.norms.sum() * h - 2 * sums.qu.sum(0)) * h).sum()
    if past is not None:
        own_loss += settings.uniqueness_weight * jnp.einsum("kii->", past.uu)
    if settings.smoothness_weight:
        own_loss += settings.smoothness_weight * roughness(data, u)
    loss += weights @ misfit + devices.sum(own_loss)
    new = state._replace(u=u, q=q, s=s, v=v, h=h, m=m, r=r, noise=noise, sums=own)
    return judge(settings, new, loss, weights @ totals), loss


def feature_misfit(
    sums: SeriesSums,
    squares: Float[Array, " features"],
    s: Float[Array, "items rank"],
    v: Float[Array, "features rank"],
    devices: Devices = ONE,
) -> Float[Array, " features"]:
    """Each feature's share of Σ‖X − U S Vᵀ‖², from the sums alone."""
    system, target = updates.v_system(sums, s, devices)
    return jnp.maximum(squares + ((v @ system - 2 * target) * v).sum(1), 0)


def judge(
    settings: Settings, state: State, loss: Float[Array, ""], squares: Float[Array, ""]
) -> State:
    """Counts a sweep, and compares its loss with the last: has it risen, or settled?"""
    loss, squares = settings.devices.max((loss, squares))  # All must stop at the same sweep.
    gain = state.loss - loss
    rose, settled = gain < -_ROUNDING * squares, jnp.abs(gain) < settings.tolerance * loss
    # Near β = 1 the factors swing from side to side at an even loss, which is not convergence.
    safe = jnp.minimum(jnp.where(rose, state.momentum / 2, state.momentum), _SAFE_MOMENTUM)
    momentum = jnp.where(rose | settled, safe, state.momentum)
    converged = settled & (momentum == state.momentum)
    return state._replace(
        momentum=momentum, sweeps=state.sweeps + 1, loss=loss, converged=converged
    )


def push(
    new: Float[Array, "*shape"], old: Float[Array, "*shape"], beta: Float[Array, ""]
) -> Float[Array, "*shape"]:
    """Momentum: a factor's update, carried on by a share `beta` of the way that it has come."""
    return new + beta * (new - old)


def _update_rows(
    settings: Settings, state: State, data: Blocks, pull: Array, u_weight: Array, beta: Array
) -> tuple[PackedU, SeriesSums, Float[Array, "items features"]]:
    """Lemma 1 with momentum, for every item."""
    # ATOM's term lies under a parabola of curvature 4 λs, which is minimised in its place.
    smooth, eye = settings.smoothness_weight, jnp.eye(settings.rank, dtype=beta.dtype)[None]
    from_x, b = linalg.batched(settings.devices, updates.u_maps, (0, None, None, 0))(
        state.s, state.v, settings.weights(state.noise), u_weight + 4 * smooth
    )
    from_u = (pull[:, None, None] * state.q @ state.h[None] + 4 * smooth * eye) @ b
    offset = None
    if smooth:
        offset = -(1 + beta) * smooth / 2 * b[data.item] @ jax.grad(roughness, 1)(data, state.u)
    vs = state.v[None] * state.s[:, None, :]
    return sweep_rows(data, state.u, vs, (1 + beta) * from_x, push(from_u, eye, beta), offset)


def _shrinkage(
    settings: Settings, data: Blocks, s: Array, v: Array, weights: Array
) -> tuple[Float[Array, "*items rank rank"], Float[Array, ""]]:
    """What the log-determinant adds to each UᵀU, and the rest of its part in the loss.

    ρ I log det(1 + p S VᵀW V S / ρ) is the least, over C, of I tr(p C S VᵀW V S) + ρ I (tr C −
    log det C − rank). With that C held, s and V have the paper's updates on UᵀU + p I C.
    """
    if not settings.shrinkage:
        return jnp.zeros(()), jnp.zeros(())
    seen, eye = data.observed.mean(1), jnp.eye(settings.rank, dtype=s.dtype)

    def one(s: Array, share: Array) -> tuple[Array, Array]:
        vs = v * s[None, :]
        lower = linalg.cholesky(eye + share / settings.shrinkage * vs.T @ (weights[:, None] * vs))
        c = jax.scipy.linalg.cho_solve((lower, True), eye)
        return c, jnp.trace(c) + 2 * jnp.log(jnp.diag(lower)).sum() - settings.rank

    c, rest = linalg.batched(settings.devices, one)(s, seen / jnp.maximum(data.rows, 1))
    return seen[:, None, None] * c, settings.shrinkage * data.rows @ rest


def _update_graph(
    settings: Settings, links: Links, m: Array, s: Array, r: Array
) -> tuple[Array, Array, Float[Array, ""]]:
    """Lemmas 6 and 7, and the graph's part of the loss."""
    if links.entity is None or not settings.frozen:
        m = coupling.update_entities(links, m, s, r, settings.graph, devices=settings.devices)
    sums = coupling.graph_sums(links, m)
    if not settings.frozen:
        r = updates.update_r(sums, s, settings.graph, settings.devices)
    return m, r, coupling.graph_loss(sums, s, r, settings.graph, settings.devices)
