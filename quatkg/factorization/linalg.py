"""The small dense problems that the updates reduce to. Nothing is inverted."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def full_precision() -> Any:
    """A context, or a decorator, in which a GPU multiplies float32 in full and not as TF32."""
    return jax.default_matmul_precision("highest")


def after(earlier: Float[Array, "..."], value: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`value`, made to wait for `earlier`.

    On a CPU a batch of decompositions blocks one thread of XLA's pool until the others have done
    it. Two batches at once therefore deadlock two cores, and must be put in order with this.
    """
    return value + 0 * earlier.ravel()[0]


@jax.custom_jvp
def cholesky(gram: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The lower factor of a Gram matrix, raised by its rounding error lest it be singular."""
    eps = jnp.finfo(gram.dtype).eps

    def lifted(tries: Any) -> tuple[Array, Array]:
        # In a sum of many equal rows, such as a price that stands still, the errors do not cancel.
        lift = len(gram) * jnp.where(tries, eps**0.5, 8 * eps) * jnp.abs(jnp.diag(gram)) + 1e-12
        return tries + 1, jnp.linalg.cholesky(gram + jnp.diag(lift))

    def failed(state: tuple[Array, Array]) -> Array:
        return (state[0] < 2) & jnp.isnan(state[1][0, 0])

    return jax.lax.while_loop(
        failed, lambda state: lifted(state[0]), (jnp.array(0), gram * jnp.nan)
    )[1]


@cholesky.defjvp
def _cholesky_jvp(grams: tuple[Array], dots: tuple[Array]) -> tuple[Array, Array]:
    lower = cholesky(*grams)
    return jax.jvp(jnp.linalg.cholesky, (lower @ lower.T,), dots)


def solve(gram: Float[Array, "n n"], right: Float[Array, "n *m"]) -> Float[Array, "n *m"]:
    """X with gram X = right, for a positive semi-definite `gram`."""
    return jax.scipy.linalg.cho_solve((cholesky(gram), True), right)


def sylvester(
    left: Float[Array, " n"], right: Float[Array, "m m"], target: Float[Array, "n m"]
) -> Float[Array, "n m"]:
    """X with diag(left) X + X right = target, for positive semi-definite sides."""
    values, vectors = jnp.linalg.eigh(right)
    sums = left[:, None] + jnp.maximum(values, 0)[None, :]
    return (target @ vectors / (sums + jnp.finfo(sums.dtype).eps * sums.max() + 1e-12)) @ vectors.T


def conjugate_gradients(
    product: Callable[[Array], Array],
    target: Float[Array, "*shape"],
    start: Float[Array, "*shape"],
    diagonal: Float[Array, "#*shape"],
    steps: int | Array,
) -> Float[Array, "*shape"]:
    """X with product(X) ≈ target, for a positive-definite linear map with that diagonal."""
    return jax.scipy.sparse.linalg.cg(
        product, target, start, tol=1e-7, atol=1e-12, maxiter=steps, M=lambda x: x / diagonal
    )[0]
