"""Cross-entropy over all entities, across devices and in bounded memory."""

import functools

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from quatkg.completion import shards
from quatkg.completion.model import Model
from quatkg.devices import ONE, Devices

_MOST_SCORES = 2**27


def most_queries(model: Model) -> int:
    """How many of a batch's queries have their scores in memory at once."""
    return max(_MOST_SCORES // model.held, 1)


def batch_entropy(
    model: Model, precision: str, entities: Float[Array, "held parts k"], rows: tuple[Array, ...]
) -> Float[Array, ""]:
    """The summed cross-entropy of query vectors, which `rows` gives with answers and weights."""
    entropy = _entropy if len(rows[0]) <= most_queries(model) else _entropy_in_chunks
    # Only the model's sizes matter here, and its weights may be traced.
    return entropy(Model(model.sizes, model.dim, devices=model.devices), precision, entities, rows)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def cross_entropy(
    logits: Float[Array, "entities"],
    answers: Int[Array, "group"],
    weights: Float[Array, "group"],
    devices: Devices = ONE,
) -> Float[Array, ""]:
    """−Σ weight · log softmax(logits)[answer] for one query. Weights count as constants.

    With several `devices`, each gives its own part of the logits.
    """
    chex.assert_rank([logits, answers, weights], 1)
    return _softmax(logits, answers, weights, devices)[1]


@cross_entropy.defjvp
def _cross_entropy_jvp(
    devices: Devices, primals: tuple[Array, ...], dots: tuple[Array, ...]
) -> tuple[Array, Array]:
    # The target is built by comparison, which fuses, where autodiff would scatter into zeros.
    logits, answers, weights = primals
    entity = devices.offset(len(logits)) + jnp.arange(len(logits))
    hits = [jnp.where(entity == a, w, 0) for a, w in zip(answers, weights, strict=True)]
    softmax, entropy = _softmax(logits, answers, weights, devices)
    slope = weights.sum() * softmax - functools.reduce(jnp.add, hits)
    return entropy, jnp.sum(slope * dots[0])


def _softmax(
    logits: Array, answers: Array, weights: Array, devices: Devices
) -> tuple[Array, Array]:
    """The softmax, and the cross-entropy."""
    most = devices.max(jax.lax.stop_gradient(logits.max()))
    odds = jnp.exp(logits - most)
    total = devices.sum(odds.sum())
    return odds / total, jnp.sum(
        weights * (most + jnp.log(total) - devices.lookup(logits, answers))
    )


def _entropy(model: Model, precision: str, entities: Array, rows: tuple[Array, ...]) -> Array:
    vectors, answers, weights = rows
    each = jax.vmap(functools.partial(cross_entropy, devices=model.devices))
    return jnp.sum(each(shards.logits(model, vectors, entities, precision), answers, weights))


def _chunked_gradients(
    model: Model, precision: str, entities: Array, rows: tuple[Array, ...]
) -> tuple[Array, tuple[Array, Array]]:
    """`_entropy` and its gradients, with each chunk's scores made and used up in one go."""
    count = len(rows[0])
    chunks = -(-count // most_queries(model))

    def chunked(array: Array) -> Array:
        padded = jnp.pad(array, [(0, -count % chunks)] + [(0, 0)] * (array.ndim - 1))
        return padded.reshape(chunks, -1, *array.shape[1:])

    def add(d_entities: Array, chunk: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        value, (more, d_vectors) = jax.value_and_grad(
            lambda table, vectors: _entropy(model, precision, table, (vectors, *chunk[1:])), (0, 1)
        )(entities, chunk[0])
        return d_entities + more, (value, d_vectors)

    start, parts = jnp.zeros_like(entities), tuple(map(chunked, rows))
    d_entities, each = jax.lax.scan(add, start, parts)
    values, d_vectors = each
    return values.sum(), (d_entities, jax.lax.collapse(d_vectors, 0, 2)[:count])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _entropy_in_chunks(
    model: Model, precision: str, entities: Array, rows: tuple[Array, ...]
) -> Array:
    return _chunked_gradients(model, precision, entities, rows)[0]


_entropy_in_chunks.defvjp(
    _chunked_gradients, lambda _, __, d, g: (g * d[0], (g * d[1], None, None))
)
