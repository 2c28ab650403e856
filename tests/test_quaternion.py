import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from quatkg.quaternion import conjugate, hamilton, inner, normalize, power_norm, rotate

quaternions = arrays(np.float32, (4, 3), elements=st.floats(-2, 2, width=32))
nonzero = quaternions.filter(lambda q: np.linalg.norm(q, axis=0).min() > 1e-3)
ONE, I, J, K = jnp.eye(4)[:, :, None]  # noqa: E741


def close(a, b):
    np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


def modulus(q):
    return np.linalg.norm(q, axis=-2)


def test_the_units_multiply_as_hamilton_defined():
    for square in (hamilton(I, I), hamilton(J, J), hamilton(K, K), hamilton(hamilton(I, J), K)):
        close(square, -ONE)
    for a, b, c in ((I, J, K), (J, K, I), (K, I, J)):
        close(hamilton(a, b), c)
        close(hamilton(b, a), -c)


@given(quaternions, quaternions)
def test_the_product_is_that_of_complex_matrices(p, q):
    close(hamilton(p, q), reference.from_matrix(reference.to_matrix(p) @ reference.to_matrix(q)))


@given(quaternions, quaternions, quaternions)
def test_the_product_is_associative_and_distributive(p, q, r):
    close(hamilton(hamilton(p, q), r), hamilton(p, hamilton(q, r)))
    close(hamilton(p, q + r), hamilton(p, q) + hamilton(p, r))
    close(hamilton(p, ONE), p)


@given(quaternions, quaternions, quaternions)
def test_conjugation_reverses_products_and_is_their_adjoint(p, q, r):
    close(conjugate(hamilton(p, q)), hamilton(conjugate(q), conjugate(p)))
    close(conjugate(conjugate(p)), p)
    close(inner(hamilton(p, q), r), inner(p, hamilton(r, conjugate(q))))


@given(quaternions, quaternions)
def test_moduli_multiply(p, q):
    close(modulus(hamilton(p, q)), modulus(p) * modulus(q))


@given(quaternions, nonzero, nonzero)
def test_rotations_keep_length_and_real_part_and_compose(q, u, v):
    u, v = normalize(u), normalize(v)
    close(modulus(u), 1)
    close(modulus(rotate(q, u)), modulus(q))
    close(rotate(q, u)[0], q[0])
    close(rotate(rotate(q, u), v), rotate(q, hamilton(v, u)))


@given(quaternions, st.sampled_from([2, 2.5, 3, 4]))
def test_power_norm_sums_powers_of_moduli(q, power):
    close(power_norm(q, power), reference.norm(q.astype(float), power))


@pytest.mark.parametrize("power", [2, 2.5, 3, 4])
def test_gradients_are_finite_at_zero(power):
    zero = jnp.zeros((4, 2))
    close(jax.grad(power_norm)(zero, power), 0)
    assert np.isfinite(jax.grad(lambda q: normalize(q).sum())(zero)).all()


def test_broadcasting_agrees_with_vmap_and_scan_in_values_and_gradients():
    ps, q = jax.random.normal(jax.random.key(0), (5, 4, 3)), jnp.arange(12.0).reshape(4, 3) / 9
    ways = (
        lambda q: rotate(ps, q),
        lambda q: jax.vmap(rotate, (0, None))(ps, q),
        lambda q: jax.lax.scan(lambda q, p: (q, rotate(p, q)), q, ps)[1],
    )
    results = [jax.jit(jax.value_and_grad(lambda q, f=f: jnp.sin(f(q)).sum()))(q) for f in ways]
    for value, grad in results[1:]:
        close(value, results[0][0])
        close(grad, results[0][1])


def test_a_wrong_layout_is_refused():
    with pytest.raises(AssertionError):
        inspect.unwrap(hamilton)(jnp.ones((3, 4)), jnp.ones((3, 4)))
