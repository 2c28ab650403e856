"""KG-CTF's alternating least squares with momentum, as `init` and `step`."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from quatkg.factorization import coupling, linalg, losses
from quatkg.factorization.coupling import Links
from quatkg.factorization.packing import Blocks
from quatkg.factorization.rows import PackedU, roughness, sweep_rows
from quatkg.factorization.state import Settings, State, Sums
from quatkg.factorization.updates import SeriesSums, u_maps, update_u
from quatkg.weights import is_on

PLAIN_SWEEPS = 5
_SAFE_MOMENTUM = 0.5
_ROUNDING = 2e-6  # Of the loss, as a share of the data's weighted sum of squares.


def init(settings: Settings, key: PRNGKeyArray, data: Blocks, links: Links | None = None) -> State:
    """Random V and R. U is zero, so the first iteration starts each blank at its series' mean."""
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
    """An iteration of Algorithm 1, or with older rows as `past`, of Algorithm 2, and its loss."""
    update, each, total = settings.updates, settings.devices.vmap, settings.devices.total
    s, v, h, m, r, l2 = state.s, state.v, state.h, state.m, state.r, settings.l2_weight
    w, beta = settings.weights(state.noise), (state.sweeps >= PLAIN_SWEEPS) * state.momentum

    def shared(new: Array, old: Array) -> Array:
        return old if settings.frozen else new

    u, rows, squares = _update_rows(settings, state, data, beta)  # Lemma 1.
    bound = functools.partial(losses.spread, v=v, weights=w, shrinkage=settings.shrinkage)
    spread = each(bound)(linalg.after(rows.uu, s), data.observed.mean(1), data.rows)
    # With fewer rows than the rank, an item has no Q.
    norms = (data.rows >= settings.rank) * data.rows ** float(settings.scale_by_rows)
    q = each(q_map(update.q), (0, None))(linalg.after(spread.uu, rows.uu), h)  # Lemma 4.
    q *= jnp.sqrt(norms)[:, None, None]
    own = Sums(rows.uu + spread.uu, rows.xu, squares, data.observed, q.mT @ rows.uu, norms)
    sums = own if past is None else jax.tree.map(jnp.add, own, past)

    series = SeriesSums(linalg.after(q, sums.uu), sums.xu)
    graph = links and (coupling.graph_sums(links, m), r, settings.graph)
    axes = 0, None, None, None, graph and (0, None, None)
    s = push(each(update.s, axes)(series, v, w, l2, graph), s, beta)  # Lemma 2.
    v = shared(push(update.v(series, s, w, l2, total), v, beta), v)  # Lemma 3.
    h = shared(update.h(sums.qu, sums.norms, total), h)  # Lemma 5.
    if links:
        new = update_entities(settings, links, m, s, r)  # Lemma 6.
        m = new if links.entity is None else shared(new, m)
        r = shared(update.r(coupling.graph_sums(links, m), s, settings.graph, total), r)  # Lemma 7.
    misfit = losses.misfit(series, sums.squares, s, v, total)
    noise = shared(misfit / jnp.maximum(total(sums.observed), 1), state.noise)

    state = state._replace(u=u, q=q, s=s, v=v, h=h, m=m, r=r, noise=noise, sums=own)
    loss = jnp.array(losses.loss(settings, state, data, links, sums, spread)).sum()
    return advance(settings, state, loss, settings.weights(noise) @ total(sums.squares)), loss


def q_map(update_q: Callable[..., Array]) -> Callable[[Array, Array], Array]:
    """From UᵀU and H, the T for which `update_q` gives Q = U T. The rows are not read again."""

    def from_sums(uu: Float[Array, "rank rank"], h: Float[Array, "rank rank"]) -> Array:
        upper = linalg.cholesky(uu).T
        return jax.scipy.linalg.solve_triangular(upper, update_q(upper, h))

    return from_sums


def update_entities(settings: Settings, links: Links, m: Array, s: Array, r: Array) -> Array:
    """M, for each item or as one table."""
    if links.entity is not None:
        return settings.updates.shared_m(links, m, s, r, settings.graph, settings.devices.total)
    solve = settings.devices.vmap(settings.updates.m, (0, 0, None, None, 0))
    return solve(links.g, s[links.item], r, settings.graph, links.inverse_degree[links.item])


def advance(
    settings: Settings, state: State, loss: Float[Array, ""], squares: Float[Array, ""]
) -> State:
    """Counts an iteration, and compares its loss with the last: has it risen, or settled?"""
    loss, squares = settings.devices.max((loss, squares))  # All must stop at the same one.
    gain = state.loss - loss
    rose, settled = gain < -_ROUNDING * squares, jnp.abs(gain) < settings.tolerance * loss
    # Near β = 1 the factors swing from side to side at an even loss, which is not convergence.
    safe = jnp.minimum(jnp.where(rose, state.momentum / 2, state.momentum), _SAFE_MOMENTUM)
    momentum = jnp.where(rose | settled, safe, state.momentum)
    state = state._replace(converged=settled & (momentum == state.momentum))
    return state._replace(momentum=momentum, sweeps=state.sweeps + 1, loss=loss)


def push(
    new: Float[Array, "*shape"], old: Float[Array, "*shape"], beta: Float[Array, ""]
) -> Float[Array, "*shape"]:
    """Momentum: a factor's update, carried on by a share `beta` of the way that it has come."""
    return new + beta * (new - old)


def _update_rows(
    settings: Settings, state: State, data: Blocks, beta: Array
) -> tuple[PackedU, SeriesSums, Float[Array, "items features"]]:
    """Refills the blanks, and applies Lemma 1 with momentum to every block of rows."""
    tall, smooth = data.rows >= settings.rank, settings.smoothness_weight
    # Where there is no Q, λl holds U in place of λu.
    pull, ridge = tall * settings.uniqueness_weight, settings.shrinkage + ~tall * settings.l2_weight
    s, v, w, each = state.s, state.v, settings.weights(state.noise), settings.devices.vmap
    # ATOM's term lies under a parabola of curvature 4 λs, which is minimised in its place.
    weight = pull + 4 * smooth
    maps = None  # A replacement makes its own, block by block.
    if settings.updates.u is update_u:
        maps = each(u_maps, (0, None, None, 0, 0))(s, v, w, weight, ridge)

    def block(x: Array, u: Array, qh: Array, k: Array, slope: Array | None) -> Array:
        if slope is not None:
            qh = (pull[k] * qh + smooth * (4 * u - slope / 2)) / weight[k]
        solved = {"maps": (maps[0][k], maps[1][k])} if maps else {}
        new = settings.updates.u(x.T, qh.T, s[k], v, w, weight[k], ridge[k], **solved)
        return push(new.T, u, beta)

    slope = jax.grad(roughness, 1)(data, state.u) if is_on(smooth) else None
    update = (jax.vmap if maps else each)(block)
    return sweep_rows(data, state.u, v[None] * s[:, None], state.q @ state.h[None], update, slope)
