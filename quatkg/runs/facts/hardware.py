"""What the default device can do: its fastest precision, and whether a model fits in it."""

import pathlib

import jax

from quatkg.completion.model import Model, init_params
from quatkg.completion.softmax import most_queries
from quatkg.devices import ONE
from quatkg.system import memory


def fastest_precision() -> str:
    """`bfloat16` where the default device is known to multiply it natively, else `float32`."""
    device = ONE.local()[0]
    if device.platform == "cpu":
        cpuinfo = pathlib.Path("/proc/cpuinfo")
        native = cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    else:
        # NVIDIA's is a number. Other makers' is a name, such as gfx942, and a TPU has none.
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        native = device.platform == "tpu" or (major.isdigit() and int(major) >= 8)
    return "bfloat16" if native else "float32"


def training_bytes(model: Model, batch_size: int) -> int:
    """An estimate of the memory that training needs on each device."""
    tables = jax.eval_shape(lambda: init_params(model, jax.random.key(0)))
    # Parameters, Adagrad's sums, gradients, a rounded copy, the mean, and the old and new best.
    held = 6.5 * sum(table.size for table in tables.values())
    scores = 3 * model.held * min(batch_size, most_queries(model))
    return int(4 * (held + scores + 12 * batch_size * model.dim))


def require_room(model: Model, batch_size: int) -> None:
    """Raises `QuatkgError` if training needs more memory than each device has."""
    local = model.devices.local()
    stats = local[0].memory_stats() or {}
    entities, _, times = model.sizes
    memory.require(
        training_bytes(model, batch_size),
        f"On each device, training {entities:,} entities and {times:,} time steps at"
        f" model.dim={model.dim}",
        "Lower model.dim or train.batch_size, or widen data.time_unit",
        stats.get("bytes_limit", memory.limit() / len(local)),
    )
