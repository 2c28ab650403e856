"""The entity table in equal parts, one for each of a model's devices. Other tables are repeated."""

from collections.abc import Callable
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
    return model.devices.put(lambda k: _map(tables, lambda x: ranges.part(x, k), lambda x: x))


def joined(model: Model, tables: Any) -> Any:
    """The inverse of `split`. From several devices it gives NumPy arrays."""
    devices = model.devices
    if devices.count == 1:
        return tables
    return _map(tables, lambda x: _ranges(model).join(devices.parts(x)), devices.first)


def agreed(model: Model, tables: Any) -> Any:
    """Makes the copies of each repeated table equal. On GPUs they differ by the order of sums."""
    return _map(tables, lambda x: x, model.devices.max)


def spanning(model: Model, optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """An optimiser that updates the split entity table as it would the whole.

    One that acts on each number alone, as Adagrad does, is unchanged. Any other, such as one that
    clips by the global norm, is run on the whole table, which each device gathers.
    """
    devices, entities = model.devices, model.sizes.entities
    if devices.count == 1:
        return optimizer

    def own(table: Array) -> Array:
        spare = [(0, model.held * devices.count - entities)] + [(0, 0)] * (table.ndim - 1)
        rows = jnp.pad(table, spare)
        return jax.lax.dynamic_slice_in_dim(rows, devices.offset(model.held), model.held)

    def update(*parts: Any) -> Any:
        if not _mixes_rows(
            jax.make_jaxpr(optimizer.update)(*parts).jaxpr, parts[0]["entity"].shape
        ):
            return optimizer.update(*parts)
        wholes = _map(parts, lambda x: devices.concatenate(x, 0)[:entities], lambda x: x)
        return _map(optimizer.update(*wholes), own, lambda x: x)

    return optax.GradientTransformation(optimizer.init, update)


def _mixes_rows(program: Any, shape: tuple[int, ...]) -> bool:
    """Whether a jaxpr takes an array of this shape to another shape, or draws one at random."""
    for equation in program.eqns:
        if inner := list(jax.extend.core.jaxprs_in_params(equation.params)):
            if any(_mixes_rows(part, shape) for part in inner):
                return True
            continue
        taken, made = ({v.aval.shape for v in part} for part in (equation.invars, equation.outvars))
        if equation.primitive.name == "random_bits" or (shape in taken and made != {shape}):
            return True
    return False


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


def _map(tables: Any, on_entities: Callable[[Any], Any], on_others: Callable[[Any], Any]) -> Any:
    entity = jax.tree_util.DictKey("entity")
    return jax.tree.map_with_path(
        lambda path, table: (on_entities if entity in path else on_others)(table), tables
    )
