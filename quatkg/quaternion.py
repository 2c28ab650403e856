"""Quaternion algebra on arrays of shape `[..., 4, k]`.

Axis -2 holds the parts (1, i, j, k), and the last axis runs over `k` independent quaternions, so
that the arithmetic vectorises. Every function works under `jit`, `vmap`, `grad` and `scan`. The
hand-written gradients are for reverse mode: use `jacrev`, not `jacfwd`.

    >>> i, j = jnp.eye(4)[1:3, :, None]
    >>> hamilton(i, j).ravel().tolist()
    [0.0, 0.0, 0.0, 1.0]
"""

import functools

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Quaternions = Float[Array, "... 4 #k"]


def hamilton(p: Quaternions, q: Quaternions) -> Quaternions:
    """The Hamilton product p ⊗ q (Eq. 1). Leading axes broadcast."""
    for operand in (p, q):
        chex.assert_axis_dimension(operand, -2, 4)
    return _times(*jnp.broadcast_arrays(p, q))


def conjugate(q: Quaternions) -> Quaternions:
    """Negates the imaginary parts (Eq. 3)."""
    return _join(_conjugate_parts(q))


def inner(p: Float[Array, "... parts k"], q: Float[Array, "... parts k"]) -> Float[Array, "..."]:
    """The inner product p · q (Eq. 2), summed over the `k` quaternions."""
    return jnp.sum(p * q, axis=(-2, -1))


def normalize(q: Quaternions) -> Quaternions:
    """q / |q| for each quaternion. Zero stays zero, with a finite gradient."""
    return q * jax.lax.rsqrt(squared_modulus(q) + 1e-20)


def rotate(q: Quaternions, unit: Quaternions) -> Quaternions:
    """unit ⊗ q ⊗ conj(unit) (Eq. 5): turns the imaginary part of q and keeps the real part."""
    return _times_conjugate(*jnp.broadcast_arrays(hamilton(unit, q), unit))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def power_norm(q: Float[Array, "... parts k"], power: float) -> Float[Array, "..."]:
    """Σ |q_i|^power over the moduli of `k` quaternions, or of `k` complex numbers.

    `power` is a Python number, 2 or more. The gradient is finite at zero.
    """
    squared = squared_modulus(q)
    return jnp.sum(squared * _modulus_to(squared, power - 2), axis=(-2, -1))


@power_norm.defjvp
def _power_norm_jvp(power: float, primals: tuple[Array], dots: tuple[Array]) -> tuple[Array, Array]:
    (q,), (dq,) = primals, dots
    slope = power * _modulus_to(squared_modulus(q), power - 2) * q
    return power_norm(q, power), inner(slope, dq)


def _modulus_to(squared: Array, power: float) -> Array:
    # Whole powers avoid the general `pow`, which is many times slower than a square root.
    if power % 2 == 0:
        return squared ** int(power // 2)
    return jnp.sqrt(squared) ** (int(power) if power % 1 == 0 else power)


def _parts(q: Array) -> list[Array]:
    return [q[..., i : i + 1, :] for i in range(q.shape[-2])]


@jax.custom_vjp
def squared_modulus(q: Float[Array, "... parts k"]) -> Float[Array, "... 1 k"]:
    """|q_i|² for each of `k` quaternions, or of `k` complex numbers."""
    # A sum of slices fuses with its neighbours, where a reduction would be a pass of its own.
    return functools.reduce(jnp.add, [part * part for part in _parts(q)])


squared_modulus.defvjp(lambda q: (squared_modulus(q), q), lambda q, g: (2 * g * q,))


def _conjugate_parts(q: Array) -> list[Array]:
    a, b, c, d = _parts(q)
    return [a, -b, -c, -d]


def _join(parts: list[Array]) -> Array:
    # On the CPU, selecting each part is twice as fast as stacking them.
    a, b, c, d = parts
    part = jax.lax.broadcasted_iota(jnp.int32, (*a.shape[:-2], 4, a.shape[-1]), a.ndim - 2)
    return jnp.where(part < 2, jnp.where(part == 0, a, b), jnp.where(part == 2, c, d))


def _multiply(p: list[Array], q: list[Array]) -> Array:
    (a1, b1, c1, d1), (a2, b2, c2, d2) = p, q
    a = a1 * a2 - b1 * b2 - c1 * c2 - d1 * d2
    b = a1 * b2 + b1 * a2 + c1 * d2 - d1 * c2
    c = a1 * c2 - b1 * d2 + c1 * a2 + d1 * b2
    d = a1 * d2 + b1 * c2 - c1 * b2 + d1 * a2
    return _join([a, b, c, d])


# The gradient of a product is two more products, where autodiff would pad and add sixteen slices.
# Conjugates are folded into them, which saves a pass over memory each.


@jax.custom_vjp
def _times(p: Array, q: Array) -> Array:
    return _multiply(_parts(p), _parts(q))


@jax.custom_vjp
def _times_conjugate(p: Array, q: Array) -> Array:
    return _multiply(_parts(p), _conjugate_parts(q))


def _conjugate_times(p: Array, q: Array) -> Array:
    return _multiply(_conjugate_parts(p), _parts(q))


_times.defvjp(
    lambda p, q: (_times(p, q), (p, q)),
    lambda pq, g: (_times_conjugate(g, pq[1]), _conjugate_times(pq[0], g)),
)
_times_conjugate.defvjp(
    lambda p, q: (_times_conjugate(p, q), (p, q)),
    lambda pq, g: (_times(g, pq[1]), _conjugate_times(g, pq[0])),
)
