"""The user's own files behind a run, which no output may replace."""

import os
import pathlib
import re
from collections.abc import Iterable, Mapping

from quatkg.errors import QuatkgError

# What is read from a folder of splits, or from StockKG's.
_READ = re.compile(r"(?i)(train|val(id(ation)?)?|dev|test|stat|relations|\w+2id\w*)(\.\w+){0,2}")


def files_of(*sources: object) -> list[pathlib.Path]:
    """The files that these paths, folders or mappings of splits stand for. Others have none."""
    found = []
    for source in sources:
        if isinstance(source, Mapping):
            found += files_of(*source.values())
        elif isinstance(source, str | os.PathLike) and source:
            path = pathlib.Path(source).expanduser()
            inside = (part for part in sorted(path.glob("*")) if _READ.fullmatch(part.name))
            found += inside if path.is_dir() else [path]
    return [path for path in found if path.is_file()]


def require_other(output: pathlib.Path, sources: Iterable[pathlib.Path]) -> None:
    """Raises `QuatkgError` if an output is one of the sources, under any name."""
    if output.exists() and any(path.exists() and output.samefile(path) for path in sources):
        raise QuatkgError(
            f"The output {output} would overwrite a file that the run reads or was made from."
            " Choose another."
        )
