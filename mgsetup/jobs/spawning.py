"""Starts a worker's process. It imports little, so that a command can call it first of all."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from mgsetup.jobs.place import launched_place

WORKER = sys.executable, "-P", "-m", "mgsetup.jobs.worker"
"""-P keeps files in the working directory from hiding our imports."""


class Spawned(NamedTuple):
    process: "subprocess.Popen[bytes]"
    output: int
    """The descriptor of what it prints."""


_spares: list[Spawned] = []


def spawn(command: Sequence[str], environment: Mapping[str, str]) -> Spawned:
    is_rank = launched_place().size > 1
    heard, printed = os.pipe()
    try:
        # Its own session keeps Ctrl-C from mpiexec, which would kill the ranks unsaved.
        process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=printed,
            stderr=None if is_rank or os.environ.get("MGSETUP_DEBUG") else printed,
            env=environment,
            close_fds=not is_rank,
            start_new_session=True,
        )
    except BaseException:
        os.close(heard)
        raise
    finally:
        os.close(printed)
    return Spawned(process, heard)


def take_spare() -> Spawned | None:
    return _spares.pop() if _spares else None


def dismiss_spare() -> None:
    if spare := take_spare():
        with spare.process:
            spare.process.kill()
        os.close(spare.output)


@contextmanager
def spare_worker() -> Iterator[None]:
    """One of a single rank, with no job yet, which loads its modules while we load ours."""
    if launched_place().size == 1:
        with suppress(OSError):
            _spares.append(spawn([*WORKER, "--orders"], os.environ))
    try:
        yield
    finally:
        dismiss_spare()
