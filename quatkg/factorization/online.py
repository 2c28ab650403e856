"""OKG-CTF: Algorithm 2, as the offline sweep on the new rows with the old ones as running sums."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from quatkg.factorization import solver
from quatkg.factorization.coupling import Links
from quatkg.factorization.packing import Blocks
from quatkg.factorization.solver import Settings, State


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How an update treats the old rows.

    Attributes:
        sweeps: Sweeps in an update. All but the first have momentum.
        forgetting: λf, the old rows' weight during the update.
        decay: What an item's old sums are multiplied by when new rows join them.
    """

    sweeps: int = 3
    forgetting: float = 1.0
    decay: float = 0.99


@functools.partial(jax.jit, static_argnums=(0, 1))
def update(
    settings: Settings, schedule: Schedule, state: State, data: Blocks, links: Links | None = None
) -> tuple[State, Float[Array, " sweeps"]]:
    """Adds rows, at a cost that depends on them and not on the rows before.

    Args:
        settings: The loss.
        schedule: The sweeps, and the weight of the old rows.
        state: From the offline solver or the last update. Its U and Q are not read.
        data: The new rows. An item may have none.
        links: The graph.

    Returns:
        The state, in which U and Q are the new rows' and `sums` covers every row so far, and each
        sweep's loss.
    """
    past, fresh = state.sums, solver.init(settings, jax.random.key(0), data)
    weighted = jax.tree.map(lambda part: schedule.forgetting * part, past)
    shared = {name: getattr(state, name) for name in ("s", "v", "h", "m", "r", "noise")}
    state, losses = jax.lax.scan(
        lambda state, _: solver.step(settings, state, data, links, weighted),
        fresh._replace(**shared, sweeps=fresh.sweeps + solver.PLAIN_SWEEPS - 1),
        length=schedule.sweeps,
    )
    kept = jnp.where(data.rows > 0, schedule.decay, 1)

    def join(old: Array, new: Array) -> Array:
        return jnp.expand_dims(kept, range(1, old.ndim)) * old + new

    return state._replace(sums=jax.tree.map(join, past, state.sums)), losses
