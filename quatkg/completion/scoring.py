"""The product of queries with the entity table, which is most of the cost of training."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

PRECISIONS = ("float32", "bfloat16")
_FEW_QUERIES = 8


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def scores(
    queries: Float[Array, "batch ..."],
    entities: Float[Array, "entities ..."],
    precision: str = "float32",
) -> Float[Array, "batch entities"]:
    """Each query's inner product with each entity.

    With `precision="bfloat16"` the operands of this product and of its two gradients are rounded
    to bfloat16. Sums and results stay float32.
    """
    left, right = as_matrix(queries, precision), as_matrix(entities, precision)
    chex.assert_equal_shape_suffix([left, right], 1)
    if len(left) <= _FEW_QUERIES and precision == "float32":
        # A CPU repacks the right operand, which for a few queries is a third of the time.
        return lax.optimization_barrier(_product(right, left, right_axis=1)).T
    return _product(left, right, right_axis=1)


def as_matrix(rows: Float[Array, "rows ..."], precision: str) -> Float[Array, "rows dim"]:
    """An operand of `scores`, flat and rounded. Call it first on a table that a loop reuses."""
    return rows.reshape(len(rows), -1).astype(precision)


def _product(left: Array, right: Array, right_axis: int = 0) -> Array:
    # HIGHEST keeps a GPU from rounding float32 operands to TF32.
    exact = lax.Precision.HIGHEST if left.dtype == jnp.float32 else None
    contraction = (((1,), (right_axis,)), ((), ()))
    return lax.dot_general(left, right, contraction, exact, preferred_element_type=jnp.float32)


def _transposed_copy(matrix: Array) -> Array:
    # XLA folds a plain transpose into the product, which on the CPU is then three times slower.
    return lax.optimization_barrier(matrix.T.ravel()).reshape(matrix.T.shape)


def _backward(precision: str, operands: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    queries, entities = operands
    g_transposed = lax.platform_dependent(g, cpu=_transposed_copy, default=jnp.transpose)
    d_queries = _product(g.astype(precision), as_matrix(entities, precision))
    d_entities = _product(g_transposed.astype(precision), as_matrix(queries, precision))
    return d_queries.reshape(queries.shape), d_entities.reshape(entities.shape)


scores.defvjp(lambda q, e, precision: (scores(q, e, precision), (q, e)), _backward)
