"""How much memory this process may use, and the refusal of work that needs more."""

import pathlib

import psutil

from quatkg.errors import QuatkgError

_CGROUPS = pathlib.Path("/sys/fs/cgroup")
_MEMBERSHIP = pathlib.Path("/proc/self/cgroup")


def limit() -> int:
    """In bytes, the least of the machine's memory, a container's or job's cap, and a `ulimit`."""
    caps = [psutil.virtual_memory().total]
    if psutil.LINUX:
        caps += [psutil.Process().rlimit(cap)[0] for cap in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
        caps += _cgroup_caps()
    return min(cap for cap in caps if cap > 0)


def require(needed: float, what: str, remedy: str, room: float | None = None) -> None:
    """Raises `QuatkgError` if `what` needs more bytes than `room`, which by default is `limit`."""
    room = limit() if room is None else room
    if needed > room:
        raise QuatkgError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and there is"
            f" {room / 1e9:,.1f} GB. {remedy}."
        )


def _cgroup_caps() -> list[int]:
    """The caps on this process's control groups and on those above them, in versions 2 and 1."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    paths = []
    for _, controller, name in (line.split(":", 2) for line in lines):
        if controller and "memory" not in controller.split(","):
            continue
        file = "memory.limit_in_bytes" if controller else "memory.max"
        group = pathlib.Path(name.lstrip("/"))
        paths += [_CGROUPS / controller / folder / file for folder in (group, *group.parents)]
    texts = (path.read_text().strip() for path in paths if path.exists())
    return [int(text) for text in texts if text.isdigit()]
