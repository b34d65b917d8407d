"""The memory caps that Linux puts on a container or a batch job, under cgroup v1 and v2."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MOUNT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")

_VERSIONS = (
    ("", "memory.max", ("anon", "shmem")),
    ("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)
"""For v2 and v1: the controller, the cap's file, and what counts of `memory.stat`. The page cache
does not count, because the system gives it up when asked."""


def headrooms() -> Iterator[int]:
    """Yield the bytes left under the cap of this process's group, and of each group above it."""
    groups = {
        controller: PurePosixPath(group.lstrip("/"))
        for _, controllers, group in (line.split(":", 2) for line in _lines(MEMBERSHIP))
        for controller in controllers.split(",")
    }
    for controller, cap_file, counted in _VERSIONS:
        own = groups.get(controller, PurePosixPath())
        for folder in (MOUNT / controller / group for group in (own, *own.parents)):
            # For no cap v2 writes "max", and v1 a number that is larger than any memory.
            if (cap := "".join(_lines(folder / cap_file))).isdecimal():
                usage = dict(line.split() for line in _lines(folder / "memory.stat"))
                yield max(int(cap) - sum(int(usage.get(key, 0)) for key in counted), 0)


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text().splitlines()
    except OSError:
        return []
