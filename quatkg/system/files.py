"""Writes that leave the old file or the new one, never a part, and reads that fail clearly."""

import contextlib
import errno
import glob
import json
import os
import pathlib
import shutil
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import psutil

from quatkg.errors import QuatkgError

_unfinished: set[pathlib.Path] = set()


@contextlib.contextmanager
def replacing(path: pathlib.Path, make_folder: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, and its permissions, if the block has no error."""
    try:
        if make_folder:
            path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # Such as a pipe, which must not be replaced.
            with path.open("wb") as file:
                yield file
            return
        if path.exists() and not os.access(path, os.W_OK):  # A rename would not ask.
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        target = path.resolve()
        _remove_orphans(target)
        temporary = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        _unfinished.add(temporary)
        try:
            with temporary.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            _unfinished.discard(temporary)
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise QuatkgError(
            f"Could not write {path}: {error.strerror or error}. Check its folder, its permissions"
            " and the free space."
        ) from error


@contextlib.contextmanager
def whole_folder(path: pathlib.Path) -> Iterator[pathlib.Path]:
    """A folder that gets its name once the block has filled it."""
    partial = path.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        yield partial
        partial.rename(path)
    except OSError as error:
        raise QuatkgError(f"Could not write {path}: {error.strerror}. Check its disk.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def cache_folder(name: str) -> pathlib.Path:
    """A folder under `$QUATKG_CACHE`, or else under the user's cache folder."""
    import pooch

    return pathlib.Path(os.environ.get("QUATKG_CACHE") or pooch.os_cache("quatkg")) / name


def abandon_writes() -> None:
    """Removes the files that `replacing` has begun, for a process that is about to end."""
    for temporary in list(_unfinished):
        temporary.unlink(missing_ok=True)


def _remove_orphans(target: pathlib.Path) -> None:
    """Removes what killed processes had written towards this file."""
    for path in target.parent.glob(f".{glob.escape(target.name)}.*.tmp"):
        writer = path.name[len(target.name) + 2 : -len(".tmp")]
        if writer.isdecimal() and len(writer) < 10 and not psutil.pid_exists(int(writer)):
            path.unlink(missing_ok=True)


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
