"""The small network that turns a candidate's features into its score, and how it is fitted."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from quatkg.completion.blocks import rows_at
from quatkg.completion.model import Params
from quatkg.completion.shortlists import Truth, log_loss

_HIDDEN = 32
_EPOCHS = 6


class Network(nn.Module):
    """A linear term and one hidden layer, on top of the first feature: the embedding's score.

    Scores count from the shortlist's cutoff and are positive, so no candidate sinks below an
    entity that the shortlist left out.
    """

    @nn.compact
    def __call__(self, features: Float[Array, "... features"]) -> Float[Array, "..."]:
        count, zeros = features.shape[-1], nn.initializers.zeros
        center = self.param("center", zeros, (count,))
        spread = self.param("spread", nn.initializers.ones, (count,))
        first = self.param("first", nn.initializers.lecun_normal(), (count, _HIDDEN))
        bias, second = (self.param(name, zeros, (_HIDDEN,)) for name in ("bias", "second"))
        linear, offset = self.param("linear", zeros, (count,)), self.param("offset", zeros, ())

        rows = features.reshape(-1, count).astype(jnp.float32)
        x = (rows - center[None]) / spread[None]
        with jax.default_matmul_precision("highest"):
            change = nn.relu(x @ first + bias[None]) @ second + x @ linear + 10 * offset
        return nn.softplus(2 + rows[:, 0] / 2 + change).reshape(features.shape[:-1])


@jax.jit
def score(params: Params, features: Float[Array, "... features"]) -> Float[Array, "..."]:
    """Each candidate's score."""
    return Network().bind({"params": params})(features)


def fit(
    features: Float[np.ndarray, "queries candidates features"],
    rest: Float[np.ndarray, "queries"],
    truth: Truth,
    seed: int,
) -> Params:
    """The parameters that minimise `log_loss`, by AdamW."""
    queries, rng = len(rest), np.random.default_rng(seed)
    batch = min(max(queries // 100, 8), 128, queries)
    order = np.concatenate([rng.permutation(queries) for _ in range(_EPOCHS)]).astype(np.int32)
    order = order[: len(order) // batch * batch].reshape(-1, batch)
    return _fit(jax.random.key(seed), order, features, rest, truth)


@jax.jit
def _fit(key: Array, order: Array, features: Array, rest: Array, truth: Truth) -> Params:
    sample = jax.lax.collapse(features[order[:8].ravel()], 0, 2).astype(jnp.float32)
    fixed = {"center": sample.mean(axis=0), "spread": sample.std(axis=0) + 0.1}
    start = Network().init(key, sample[:1])["params"]
    params = {name: value for name, value in start.items() if name not in fixed}
    optimizer = optax.adamw(optax.cosine_decay_schedule(0.01, len(order)), weight_decay=0.3)

    def loss(params: Params, rows: Array) -> Array:
        return log_loss(score(params | fixed, features[rows]), *rows_at((rest, truth), rows)).mean()

    def step(state: tuple[Params, Any], rows: Array) -> tuple[tuple[Params, Any], None]:
        params, opt_state = state
        updates, opt_state = optimizer.update(jax.grad(loss)(params, rows), opt_state, params)
        return (optax.apply_updates(params, updates), opt_state), None

    return jax.lax.scan(step, (params, optimizer.init(params)), order)[0][0] | fixed
