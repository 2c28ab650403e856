"""JAX's persistent cache of compiled code, which the command line turns on."""

import contextlib
import os
import warnings

from quatkg.system.files import cache_folder

_MOST_BYTES = 2**28


def keep() -> None:
    """Sets what JAX reads when it is imported. The user's own settings win."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    # JAX compiles afresh where the cache is full, read-only or damaged, which needs no warning.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = cache_folder("compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
    # A write that was cut short leaves an entry with no time, and then JAX can add no other.
    with contextlib.suppress(OSError):
        names = set(os.listdir(folder))
        for name in names:
            if name.endswith("-cache") and f"{name.removesuffix('cache')}atime" not in names:
                (folder / name).unlink()
