"""The memory that Linux control groups leave a process, as in a Slurm job or a container."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_VERSIONS = {
    "": ("memory.max", "anon"),
    "memory": ("memory.limit_in_bytes", "total_rss"),
}
"""By controller, for versions 2 and 1: the limit, and the use that is not reclaimable cache."""


def allowances(root: Path = Path("/")) -> Iterator[int]:
    """The bytes left under each limit, from the process's own group upwards."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(encoding="utf-8").splitlines()
    except OSError:
        return
    for _, controller, path in (line.split(":", 2) for line in memberships):
        if controller not in _VERSIONS:
            continue
        limit, used = _VERSIONS[controller]
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controller / group
            # A group may be hidden from a container, or have the limit "max".
            with suppress(OSError, ValueError, KeyError):
                lines = (folder / "memory.stat").read_text(encoding="utf-8").splitlines()
                taken = int(dict(line.split() for line in lines)[used])
                yield max(0, int((folder / limit).read_bytes()) - taken)
