"""The methods behind `model.name`. All but PARAFAC2-ALS are KG-CTF with other settings."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from quatkg.errors import QuatkgError
from quatkg.factorization import linalg, losses, solver, updates
from quatkg.factorization.coupling import Links
from quatkg.factorization.packing import Blocks
from quatkg.factorization.rows import sweep_rows
from quatkg.factorization.state import Settings, State, lemmas

Step = Callable[[Settings, State, Blocks, Links | None], tuple[State, Float[Array, ""]]]

_CP_SWEEPS = 5


@linalg.full_precision()
def parafac2_step(
    settings: Settings, state: State, data: Blocks, links: Links | None = None
) -> tuple[State, Float[Array, ""]]:
    """Kiers's direct fit, with U = Q H: Q from X V S Hᵀ, then CP-ALS on the stack of QᵀX."""
    ones, devices = jnp.ones_like(state.noise), settings.devices
    basis, upper = jnp.linalg.qr(state.v)
    vs = state.v[None] * state.s[:, None, :]
    project = jax.vmap(lambda x: basis.T @ x)
    z, sums, squares = sweep_rows(data, state.u, vs, state.q[:, :, :0], lambda x, *_: project(x))
    turned = (state.h[None] * state.s[:, None, :]) @ upper.T[None]
    q = devices.vmap(solver.q_map(updates.update_q))(sums.uu, turned)
    xq, push = sums.xu @ q, functools.partial(solver.push, beta=state.momentum)

    def with_u(h: Array) -> updates.SeriesSums:
        # The loss takes QᵀQ as I even where an item is too short for that, as the direct fit does.
        return updates.SeriesSums(jnp.broadcast_to(h.T @ h, q.shape), xq @ h[None])

    def cp_sweep(_: int, factors: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        h, v, s = factors
        if not settings.frozen:
            ss, target = devices.sum((s.T @ s, ((v.T[None] @ xq) * s[:, :, None]).sum(0)))
            h = push(linalg.solve((v.T @ v) * ss, target).T, h)
            v = push(updates.update_v(with_u(h), s, ones, 0.0, devices.total), v)
        # Every item has the same UᵀU, and so the same system.
        shared = updates.SeriesSums(h.T @ h, with_u(h).xu)
        axes = (updates.SeriesSums(None, 0), None, None, None)  # type: ignore[arg-type]
        return h, v, push(devices.vmap(updates.update_s, axes)(shared, v, ones, 0.0), s)

    s = state.s * (data.rows > 0)[:, None]  # An item with no rows is padding.
    h, v, s = jax.lax.fori_loop(0, _CP_SWEEPS, cp_sweep, (state.h, state.v, s))
    misfit = losses.misfit(with_u(h), squares, s, v, devices.total)
    noise = misfit / jnp.maximum(devices.total(data.observed), 1)
    new = state._replace(u=(q @ h[None]).mT[data.item] @ z, s=s, v=v, h=h, noise=noise)
    return solver.advance(settings, new, misfit.sum(), devices.total(squares).sum()), misfit.sum()


class Method(NamedTuple):
    """An iteration, the settings that the method overrules, and whether it reads the graph."""

    step: Step
    fixed: Mapping[str, Any]
    coupled: bool = True


def _kg_ctf(**fixed: Any) -> Method:
    return Method(solver.step, {"smoothness_weight": 0.0, **fixed})


METHODS = {
    "kg-ctf": _kg_ctf(),
    "kg-ctf-r": _kg_ctf(relational_weight=0.0),
    "kg-ctf-m": _kg_ctf(momentum=0.0),
    "kg-ctf-rm": _kg_ctf(relational_weight=0.0, momentum=0.0),
    "ctf-als": _kg_ctf(relational_weight=0.0, momentum=0.0),
    "atom": Method(solver.step, {"momentum": 0.0}, coupled=False),
    "dash": _kg_ctf(uniqueness_weight=0.0, momentum=0.0)._replace(coupled=False),
    "parafac2-als": Method(parafac2_step, {"smoothness_weight": 0.0}, coupled=False),
}
_OWN = frozenset(METHODS)


def register(name: str, **replaced: Callable[..., Array]) -> None:
    """Lets `model.name` choose KG-CTF with some `Updates` replaced, as in `v=my_update_v`."""
    if name in _OWN:
        raise QuatkgError(f"quatkg has a method called {name}. Rename yours.")
    METHODS[name] = _kg_ctf(updates=lemmas(**replaced))


def streaming_methods() -> list[str]:
    """The names of the methods that can take new rows."""
    return [name for name, method in METHODS.items() if method.step is solver.step]
