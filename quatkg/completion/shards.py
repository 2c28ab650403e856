"""The entity table in equal parts, one for each of a model's devices. Other tables are repeated."""

from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from quatkg.completion.model import Model
from quatkg.completion.scoring import scores
from quatkg.devices import Ranges


def split(model: Model, tables: Any) -> Any:
    """Parameters, or any tree of such as a `TrainState`, on the model's devices."""
    if model.devices.count == 1:
        return jax.device_put(tables)
    tables, ranges = jax.device_get(tables), _ranges(model)
    return model.devices.put(lambda k: _map(tables, lambda x: ranges.part(x, k)))


def joined(model: Model, tables: Any) -> Any:
    """The inverse of `split`. From several devices it gives NumPy arrays."""
    devices = model.devices
    if devices.count == 1:
        return tables
    return _map(tables, lambda x: _ranges(model).join(devices.parts(x)), devices.first, axes=4)


def agreed(model: Model, tables: Any) -> Any:
    """Makes the copies of each repeated table equal. On GPUs they differ by the order of sums."""
    return _map(tables, lambda x: x, model.devices.max)


def gathered(model: Model, tables: Any) -> Any:
    """Inside a compiled function, the whole of each split table."""
    return _map(tables, lambda x: model.devices.concatenate(x, 0)[: model.sizes.entities])


def own_part(model: Model, tables: Any) -> Any:
    """The inverse of `gathered`."""
    rows = model.devices.offset(model.held) + jnp.arange(model.held)
    return _map(tables, lambda x: x.at[rows].get(mode="fill", fill_value=0))


def acts_by_row(model: Model, optimizer: optax.GradientTransformationExtraArgs) -> bool:
    """Whether an optimiser, unlike a clip by norm, neither mixes numbers nor draws any."""
    shape = (model.sizes.entities, model.parts, model.dim // model.parts)

    def step(table: Array) -> Any:
        params = {"entity": table}
        return optimizer.update(
            params, optimizer.init(params), params, value=0.0, grad=params, value_fn=optax.tree.sum
        )

    def mixes(equation: Any) -> bool:
        if inner := list(jax.extend.core.jaxprs_in_params(equation.params)):
            return any(mixes(each) for program in inner for each in program.eqns)
        taken, made = ({v.aval.shape for v in part} for part in (equation.invars, equation.outvars))
        return equation.primitive.name == "random_bits" or (shape in taken and made != {shape})

    return not any(map(mixes, jax.make_jaxpr(step)(jax.ShapeDtypeStruct(shape, "float32")).eqns))


def logits(
    model: Model,
    vectors: Float[Array, "batch ..."],
    entities: Float[Array, "held ..."],
    precision: str,
) -> Float[Array, "batch held"]:
    """The scores of the entities that this device holds. Padding gets the least finite score."""
    found = scores(model.devices.shared(vectors), entities, precision)
    if model.sizes.entities % model.devices.count == 0:
        return found
    ids = model.devices.offset(len(entities)) + jnp.arange(len(entities))[None, :]
    return jnp.where(ids < model.sizes.entities, found, jnp.finfo(found.dtype).min)


def _ranges(model: Model) -> Ranges:
    return Ranges(np.minimum(model.held * np.arange(model.devices.count + 1), model.sizes.entities))


def _map(tables: Any, on_entities: Any, on_others: Any = lambda x: x, axes: int = 3) -> Any:
    """An optimiser's summary of the entity table, with other `axes`, counts among the others."""

    def apply(path: Any, table: Any) -> Any:
        split = jax.tree_util.DictKey("entity") in path and table.ndim == axes
        return (on_entities if split else on_others)(table)

    return jax.tree.map_with_path(apply, tables)
