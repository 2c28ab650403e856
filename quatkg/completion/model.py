"""What the loss, the trainer and the evaluator ask of a model."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from quatkg import quaternion
from quatkg.devices import ONE, Devices
from quatkg.errors import QuatkgError
from quatkg.weights import trace_weights

Params = dict[str, Array]
Rows = Float[Array, "batch parts k"]
Ids = Int[Array, "batch"]
_Kind = TypeVar("_Kind", bound=type["Model"])


class Sizes(NamedTuple):
    """The size of a graph. `relations` does not count the reciprocals."""

    entities: int
    relations: int
    times: int


class Model(nn.Module):
    """A model whose score is a query vector dotted with the answer's row of the `entity` table.

    A subclass declares its tables in `setup` and defines `__call__`. Relation `r + sizes.relations`
    is the reciprocal of `r`, with a row of its own. Its fields are config fields. Those that
    `traced` names are the leaves of a pytree, so that `jit` compiles once for all their values.

    Attributes:
        sizes: The numbers of entities, relations and times.
        dim: Real numbers per entity, a multiple of `parts`.
        embedding_weight: λe, the weight of the embedding regulariser.
        embedding_power: Its power p.
        duality_weight: λd, the weight of |w|² (|q_h|² + |q_t|²), summed over the quaternions.
        time_weight: λτ, the weight of the temporal regulariser.
        time_power: Its power p.
        init_scale: The standard deviation of the tables at the start.
        devices: Those that share the entity table. See `shards`.
    """

    sizes: Sizes
    dim: int = 800
    embedding_weight: float = 0.001
    embedding_power: float = 2.0
    time_weight: float = 0.005
    time_power: float = 2.0
    init_scale: float = 0.01
    duality_weight: float = 0.01
    devices: Devices = ONE

    parts: ClassVar[int] = 4
    traced: ClassVar[tuple[str, ...]] = ("embedding_weight", "duality_weight", "time_weight")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        trace_weights(cls, optional=["duality_weight"])

    @property
    def held(self) -> int:
        """The rows of the entity table on each device."""
        return -(-self.sizes.entities // self.devices.count)

    def setup(self) -> None:
        """Declares the `entity` and `relation` tables. A subclass calls it and adds its own."""
        self.entity = self.table("entity", self.held)
        self.relation = self.table("relation", 2 * self.sizes.relations)

    def __call__(self, head: Rows, relation: Ids, time: Ids) -> tuple[Rows, Rows]:
        """From the heads' rows, the query vectors and the timed relations that made them."""
        raise NotImplementedError

    def embedding_penalty(self, rows: Rows) -> Float[Array, "batch"]:
        """One term of Eq. 8, with its weight, for each head, timed relation or tail."""
        return self.embedding_weight * quaternion.power_norm(rows, self.embedding_power)

    def time_penalty(self) -> Float[Array, ""]:
        """The temporal regulariser, with its weight. A model without time has none."""
        return jnp.zeros(())

    @nn.nowrap
    def table(self, name: str, rows: int, real_part: float = 0.0) -> Float[Array, "rows parts k"]:
        """Declares a table that starts as noise around the real number `real_part`."""
        shape = (rows, self.parts, self.dim // self.parts)

        def init(key: Array) -> Array:
            return (self.init_scale * jax.random.normal(key, shape)).at[:, 0].add(real_part)

        return self.param(name, init)

    @nn.nowrap
    def roughness(self, table: Float[Array, "times parts k"]) -> Float[Array, ""]:
        """λτ times the mean of ‖x_(τ+1) − x_τ‖_p^p over consecutive times."""
        steps = quaternion.power_norm(table[1:] - table[:-1], self.time_power)
        return self.time_weight * jnp.sum(steps) / max(len(table) - 1, 1)


MODELS: dict[str, type[Model]] = {}


def register(name: str) -> Callable[[_Kind], _Kind]:
    """A class decorator that lets `model.name` choose a model. A module may redefine its own."""

    def add(kind: _Kind) -> _Kind:
        if MODELS.get(name, kind).__module__ != kind.__module__:
            raise QuatkgError(f"{MODELS[name].__module__} has a model called {name}. Rename yours.")
        MODELS[name] = kind
        return kind

    return add


def init_params(model: Model, key: PRNGKeyArray) -> Params:
    """The model's tables at the start of training, by name."""
    return dict(model.init(key, method="time_penalty")["params"])


def row_kinds(model: Model) -> dict[str, str]:
    """For each table, whether it has a row for each `entity`, `relation` or `time`, or `row`s."""
    # At these sizes a table's length tells its kind, which a graph's own sizes may not.
    kinds = {101: "entity", 2 * 103: "relation", 107: "time"}
    probe = model.clone(sizes=Sizes(101, 103, 107), devices=ONE)
    tables = jax.eval_shape(lambda: init_params(probe, jax.random.key(0)))
    return {
        name: kinds.get(table.shape[0] if table.ndim else 0, "row")
        for name, table in tables.items()
    }


def queries(model: Model, params: Params, head: Ids, relation: Ids, time: Ids) -> Rows:
    """The query vector of each (head, relation, ?, time)."""
    chex.assert_equal_shape([head, relation, time])
    heads = model.devices.lookup(params["entity"], head)
    return model.bind({"params": params})(heads, relation, time)[0]


@jax.jit
def scores_in_time(
    model: Model, params: Params, head: int, relation: int, tail: int
) -> Float[Array, "times"]:
    """score(h, r, t, τ) for every τ."""
    time = jnp.arange(model.sizes.times)
    vectors = queries(model, params, jnp.full_like(time, head), jnp.full_like(time, relation), time)
    return quaternion.inner(vectors, params["entity"][tail][None])


def mapped_rows(
    function: Callable[[Array], Array], table: Float[Array, "rows parts k"], ids: Ids
) -> Rows:
    """`function(table[ids])`, applied to the table or to the batch, whichever is smaller."""
    return function(table)[ids] if len(table) < len(ids) else function(table[ids])
