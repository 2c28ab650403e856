"""Refuses a model that cannot fit, before any of it is allocated."""

import jax
import psutil

from quatkg.completion.model import Model, init_params
from quatkg.errors import QuatkgError


def training_bytes(model: Model, batch_size: int) -> int:
    """An estimate of the memory that training needs."""
    tables = jax.eval_shape(lambda: init_params(model, jax.random.key(0)))
    # Parameters, Adagrad's sums, gradients, a rounded copy, and the best old and new parameters.
    held = 5.5 * sum(table.size for table in tables.values())
    return int(4 * (held + batch_size * (3 * model.sizes.entities + 12 * model.dim)))


def require_room(model: Model, batch_size: int) -> None:
    """Raises `QuatkgError` if training needs more memory than the default device has."""
    stats = jax.devices()[0].memory_stats() or {}
    room = stats.get("bytes_limit", psutil.virtual_memory().total)
    if (needed := training_bytes(model, batch_size)) > room:
        raise QuatkgError(
            f"Training {model.sizes.entities:,} entities at model.dim={model.dim} needs about"
            f" {needed / 1e9:,.1f} GB, and the device has {room / 1e9:,.1f} GB."
            " Lower model.dim or train.batch_size."
        )
