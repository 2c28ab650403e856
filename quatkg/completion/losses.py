"""The training loss that every model shares (Eq. 10 and 11)."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from quatkg.completion.examples import Batch
from quatkg.completion.model import Model, Params
from quatkg.completion.softmax import batch_entropy, cross_entropy
from quatkg.devices import Devices
from quatkg.quaternion import squared_modulus
from quatkg.weights import is_on

__all__ = ["cross_entropy", "loss"]


def loss(
    model: Model,
    params: Params,
    batch: Batch,
    precision: str = "float32",
    axis_name: str | None = None,
) -> Float[Array, ""]:
    """Cross-entropy over all entities plus the model's penalties, as a mean over the batch's facts.

    Args:
        model: Supplies the query vectors and the penalties.
        params: The model's tables.
        batch: Queries and their weighted answers.
        precision: Of the matrix products: `float32` or `bfloat16`.
        axis_name: A mapped axis over which the batch is split. The mean of the results along that
            axis is then the loss of the whole batch.
    """
    chex.assert_equal_shape([batch.answers, batch.weights])
    chex.assert_equal_shape_prefix(batch, 1)
    bound, devices = model.bind({"params": params}), model.devices
    per_query = batch.weights.sum(axis=1)
    entities, heads = _rows(devices, params["entity"], batch.head)
    vectors, timed = bound(heads, batch.relation, batch.time)
    total = jnp.sum(per_query * bound.embedding_penalty(timed))

    # Heads and tails are penalised on the table or on the batch, whichever is smaller.
    tails, per_tail = batch.answers.ravel(), batch.weights.ravel()
    if len(entities) < len(heads) + len(tails):
        places, held = devices.locate(len(entities), jnp.concatenate([batch.head, tails]))
        uses = jnp.zeros(len(entities)).at[places].add(held * jnp.r_[per_query, per_tail])
        total += devices.sum(jnp.sum(uses * bound.embedding_penalty(entities)))
        squares = squared_modulus(entities)
        head_squares, tail_squares = (devices.lookup(squares, ids) for ids in (batch.head, tails))
    else:
        entities, tail_rows = _rows(devices, entities, tails)
        total += jnp.sum(per_query * bound.embedding_penalty(heads))
        total += jnp.sum(per_tail * bound.embedding_penalty(tail_rows))
        head_squares, tail_squares = squared_modulus(heads), squared_modulus(tail_rows)
    if is_on(model.duality_weight):
        ends = head_squares + tail_squares.reshape(*batch.answers.shape, -1)
        each = batch.weights[:, :, None] * ends * squared_modulus(timed)
        total += model.duality_weight * jnp.sum(each)

    total += batch_entropy(model, precision, entities, (vectors, batch.answers, batch.weights))
    facts = per_query.sum() if axis_name is None else jax.lax.pmean(per_query.sum(), axis_name)
    return total / facts + bound.time_penalty()


def _rows(devices: Devices, part: Array, ids: Array) -> tuple[Array, Array]:
    """This device's part of a table, and the whole table's rows `ids`."""
    places, held = devices.locate(len(part), ids)
    part, found = _gather(part, places)
    return part, devices.collect(found, held)


@jax.custom_vjp
def _gather(table: Array, ids: Array) -> tuple[Array, Array]:
    """`table` and `table[ids]`.

    Later code uses the returned table, so the rows' gradients are added in place to its one dense
    gradient. Plain indexing would make another dense array for each gather.
    """
    return table, table[ids]


_gather.defvjp(
    lambda table, ids: (_gather(table, ids), ids), lambda ids, g: (g[0].at[ids].add(g[1]), None)
)
