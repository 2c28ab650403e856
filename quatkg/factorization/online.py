"""OKG-CTF: Algorithm 2, as the offline step on the new rows with the old ones as running sums."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from quatkg.errors import QuatkgError
from quatkg.factorization import coupling, solver
from quatkg.factorization.coupling import Links
from quatkg.factorization.packing import Blocks, Layout, bucket
from quatkg.factorization.state import Settings, State
from quatkg.weights import trace_weights


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How an update treats the old rows.

    Attributes:
        sweeps: Iterations in an update. All but the first have momentum.
        forgetting: λf, the old rows' weight during the update.
        decay: What an item's old sums are multiplied by when new rows join them.
    """

    sweeps: int = 3
    forgetting: float = 1.0
    decay: float = 0.99

    traced: ClassVar[tuple[str, ...]] = ("forgetting", "decay")


trace_weights(Schedule)


@jax.jit
def update(
    settings: Settings, schedule: Schedule, state: State, data: Blocks, links: Links | None = None
) -> tuple[State, Float[Array, " sweeps"]]:
    """Adds rows, at a cost that depends on them and not on the rows before.

    Args:
        settings: The loss.
        schedule: The iterations, and the weight of the old rows.
        state: From the offline solver or the last update. Its U and Q are not read.
        data: The new rows. An item may have none.
        links: The graph.

    Returns:
        The state, in which U and Q are the new rows' and `sums` covers every row so far, and each
        iteration's loss.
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


def add_rows(
    settings: Settings,
    schedule: Schedule,
    state: State,
    z: Float[np.ndarray, "features rows"],
    lengths: Int[np.ndarray, " items"],
    links: Links | None,
) -> State:
    """`update` in NumPy, on shapes that are rounded up to a few. `links` are bucketed too."""
    items, room = len(lengths), bucket(len(lengths))
    layout = Layout.of(resized(lengths, room), len(z), bucketed=True)
    state = _with_items(state, room)._replace(u=state.u[:, :0])
    if links and state.m is not None:
        shapes = zip(coupling.entity_shape(links, settings.rank), state.m.shape, strict=True)
        state = state._replace(m=np.pad(state.m, [(0, want - size) for want, size in shapes]))
    state = jax.device_get(update(settings, schedule, state, layout.blocks(z), links)[0])
    if not np.isfinite(state.loss):
        raise QuatkgError("The loss is no longer finite, so the rows were not added. Use refit.")
    return _with_items(state, items)._replace(u=layout.unpack(state.u))


def add_items(state: State, items: int) -> State:
    """Makes room for more items. Each starts with the median s, and with no rows."""
    s = np.concatenate([state.s, np.tile(np.median(state.s, axis=0), (items - len(state.s), 1))])
    return _with_items(state, items)._replace(s=s)


def resized(array: np.ndarray, size: int) -> np.ndarray:
    """The array, cut or padded with zeros to `size` along its first axis."""
    return np.pad(array[:size], [(0, max(size - len(array), 0))] + [(0, 0)] * (array.ndim - 1))


def _with_items(state: State, count: int) -> State:
    parts = {"q": state.q, "s": state.s, "sums": state.sums}
    return state._replace(**jax.tree.map(lambda part: resized(part, count), parts))
