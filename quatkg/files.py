"""Writes that leave the old file or the new one, never a part, and reads that fail clearly."""

import contextlib
import json
import os
import pathlib
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from quatkg.errors import QuatkgError


@contextlib.contextmanager
def replacing(path: pathlib.Path, make_folder: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    try:
        if make_folder:
            path.parent.mkdir(parents=True, exist_ok=True)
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


@contextlib.contextmanager
def reading(
    path: pathlib.Path, remedy: str = "Restore it from a copy, or train in a new workdir"
) -> Iterator[pathlib.Path]:
    """Reports a missing or damaged file as a `QuatkgError`."""
    try:
        yield path
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise QuatkgError(f"Could not read {path}: {error}. {remedy}.") from error


def write_json(path: pathlib.Path, value: Any) -> None:
    """Writes a value as JSON, all or nothing."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: pathlib.Path) -> Any:
    """The value in a JSON file."""
    with reading(path):
        return json.loads(path.read_bytes())
