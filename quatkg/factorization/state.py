"""What KG-CTF's solver is given, and what it carries from one iteration to the next."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from quatkg.devices import ONE, Devices
from quatkg.factorization import coupling, updates
from quatkg.factorization.updates import GraphWeights
from quatkg.weights import trace_weights


class Updates(NamedTuple):
    """The function that updates each factor. A replacement takes the same arguments.

    `u` is given a block of an item's rows at a time, `q` the triangle of U's QR decomposition, and
    `m` a G with turned rows. `shared_m` takes the place of `m` where the items share one table.
    """

    u: Callable[..., Array]
    q: Callable[..., Array]
    s: Callable[..., Array]
    v: Callable[..., Array]
    h: Callable[..., Array]
    m: Callable[..., Array]
    r: Callable[..., Array]
    shared_m: Callable[..., Array]


def lemmas(**replaced: Callable[..., Array]) -> Updates:
    """The paper's updates, other than those `replaced`."""
    published = {name: getattr(updates, f"update_{name}") for name in "uqsvhmr"}
    return Updates(**published | {"shared_m": coupling.update_shared_m} | replaced)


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
        tolerance: An iteration that changes the loss by a smaller share than this has converged.
        frozen: Whether V, H, R, W and a shared M are held, so that only the items are fitted.
        devices: Those that share the items. See `partition`.
        updates: From `lemmas`.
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
    updates: Updates = dataclasses.field(default_factory=lemmas)

    traced: ClassVar[tuple[str, ...]] = (
        *(f"{term}_weight" for term in ("graph", "relational", "uniqueness", "l2", "smoothness")),
        *("momentum", "shrinkage", "noise_floor", "tolerance"),
    )

    @property
    def graph(self) -> GraphWeights:
        """The weights of the graph's terms."""
        return GraphWeights(self.graph_weight, self.relational_weight, self.l2_weight)

    def weights(self, noise: Float[Array, " features"]) -> Float[Array, " features"]:
        """The diagonal of W."""
        floored = jnp.maximum(noise, self.noise_floor)
        return 1 / floored if self.feature_weights else jnp.ones_like(noise)


trace_weights(Settings, optional=("smoothness_weight", "shrinkage"))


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
    """The factors, and what the next iteration needs to know of the last.

    Attributes:
        u: Packed as the data is. Outside the solver, it is unpacked and all are in NumPy.
        q: Each item's T, where Q = U T.
        m: Shaped by `coupling.entity_shape`. Like `r`, it is None without a graph.
        noise: Each feature's residual variance.
        sums: Those of the rows in `u`.
        momentum: β, which an iteration that raises the loss cuts to half, and to 0.5 at most.
        loss: After the last iteration, with the blanks as it filled them.
    """

    u: Float[Any, "..."]
    q: Float[Any, "items rank rank"]
    s: Float[Any, "items rank"]
    v: Float[Any, "features rank"]
    h: Float[Any, "rank rank"]
    m: Float[Any, "*rows rank"]
    r: Float[Any, "relations rank"]
    noise: Float[Any, " features"]
    sums: Sums
    momentum: Float[Any, ""]
    sweeps: Int[Array, ""]
    loss: Float[Any, ""]
    converged: Bool[Array, ""]
