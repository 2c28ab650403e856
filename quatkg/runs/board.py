"""A run's history as TensorBoard logs."""

import importlib.util
import pathlib
from typing import Any

from quatkg.errors import QuatkgError


def require_writer() -> None:
    """Raises `QuatkgError` if the optional writer is not installed."""
    if importlib.util.find_spec("tensorboardX") is None:
        raise QuatkgError("TensorBoard logs need their writer: pip install tensorboardX.")


def write(folder: pathlib.Path, history: list[dict[str, Any]]) -> None:
    """Replaces the logs with the whole history, so that a resumed run shows each step once."""
    from tensorboardX import SummaryWriter

    for old in folder.glob("events.out.tfevents.*.quatkg"):
        old.unlink()
    with SummaryWriter(str(folder), purge_step=0, filename_suffix=".quatkg") as writer:
        for line in history:
            for name in line.keys() - {"step"}:
                writer.add_scalar(name, line[name], line["step"])
