"""Orbax checkpoints: groups of named arrays, with a JSON record of progress."""

import pathlib
import shutil
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from quatkg.errors import QuatkgError
from quatkg.runs import hosts

Arrays = Mapping[str, Any]


@hosts.once
def save(folder: pathlib.Path, step: int, groups: Mapping[str, Arrays], progress: Any) -> None:
    """Writes a checkpoint, and then deletes the one before it."""
    alone = ocp.options.MultiprocessingOptions(active_processes={0})  # No other host takes part.
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1,
        create=False,
        enable_async_checkpointing=False,
        cleanup_tmp_directories=True,
        multiprocessing_options=alone,
    )
    # Trained weights barely compress, and as NumPy arrays they open on any device.
    handlers = {
        name: ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
        for name in groups
    }
    items = {name: ocp.args.PyTreeSave(jax.device_get(group)) for name, group in groups.items()}
    try:
        # A write that fails halfway leaves the disk full, and Orbax's threads print tracebacks.
        size = sum(array.nbytes for array in jax.tree.leaves(groups))
        if shutil.disk_usage(folder.parent).free < size:
            raise OSError(f"the disk has no room for its {size / 1e6:,.1f} MB.")
        folder.mkdir(exist_ok=True)
        with ocp.CheckpointManager(
            folder.resolve(),
            options=options,
            item_handlers={**handlers, "progress": ocp.JsonCheckpointHandler()},
        ) as manager:
            manager.save(
                step, args=ocp.args.Composite(**items, progress=ocp.args.JsonSave(progress))
            )
    except (OSError, ValueError) as error:
        raise QuatkgError(
            f"Could not save a checkpoint in {folder}: {str(error)[-80:]}\n"
            "Any earlier one is intact. Free some space and run the same command again."
        ) from error


def restore(
    folder: pathlib.Path, step: int, *names: str
) -> tuple[list[dict[str, np.ndarray]], Any]:
    """The named groups of a checkpoint, and its progress. Writes nothing."""
    saved = folder.resolve() / str(step)
    try:
        # The handlers are called directly, since a Checkpointer would wait for other hosts.
        groups = [dict(ocp.PyTreeCheckpointHandler().restore(saved / name)) for name in names]
        return groups, ocp.JsonCheckpointHandler().restore(saved / "progress")
    except Exception as error:  # Orbax wraps a damaged file's error in a plain Exception.
        raise QuatkgError(
            f"Could not read the checkpoint {folder / str(step)}: {str(error)[:120]}\n"
            "Restore it from a copy, or train in a new workdir."
        ) from error
