"""Writes that leave the old file or the new one, never a part."""

import contextlib
import os
import pathlib
from collections.abc import Iterator
from typing import BinaryIO

from quatkg.errors import QuatkgError


@contextlib.contextmanager
def replacing(path: pathlib.Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    try:
        if path.exists() and not path.is_file():  # Such as a pipe, which must not be replaced.
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        temporary = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise QuatkgError(
            f"Could not write {path}: {error.strerror}. Check the folder and its free space."
        ) from error


def write_text(path: pathlib.Path, text: str) -> None:
    """Writes UTF-8 text, all or nothing."""
    with replacing(path) as file:
        file.write(text.encode())
