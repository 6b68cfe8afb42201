"""Writes a large file from start to end at the disk's own rate."""

import errno
import fcntl
import mmap
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_BURST_BYTES = 16 << 20
_BURSTS_IN_FLIGHT = 7
"""They keep the disk busy while a copy from the GPU waits for a long kernel."""

Burst = NDArray[np.uint8]


def _new_burst() -> Burst:
    memory = mmap.mmap(-1, _BURST_BYTES, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # Large pages fill sooner, and go in fewer pieces.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


class Stream:
    """Gathers bytes into page-aligned bursts, which threads write while the next one fills."""

    def __init__(self, descriptor: int, direct: bool, threads: ThreadPoolExecutor) -> None:
        self._descriptor = descriptor
        self._direct = direct
        self._threads = threads
        self._in_flight: deque[Future[Burst]] = deque()
        self._burst = _new_burst()
        self._filled = 0
        self._sent = 0

    def write(self, data: bytes | memoryview) -> None:
        rest = np.frombuffer(data, np.uint8)
        while rest.size:
            head = rest[: _BURST_BYTES - self._filled]
            self._burst[self._filled : self._filled + head.size] = head
            self._filled += head.size
            rest = rest[head.size :]
            if self._filled == _BURST_BYTES:
                self._send(_BURST_BYTES)
                reuse = len(self._in_flight) > _BURSTS_IN_FLIGHT
                self._burst = self._in_flight.popleft().result() if reuse else _new_burst()
                self._filled = 0

    def finish(self) -> None:
        size = self._sent + self._filled
        self._send(self._filled + (-self._filled % mmap.PAGESIZE if self._direct else 0))
        for burst in self._in_flight:
            burst.result()
        os.ftruncate(self._descriptor, size)
        os.fsync(self._descriptor)

    def _send(self, count: int) -> None:
        self._in_flight.append(self._threads.submit(self._store, self._burst, self._sent, count))
        self._sent += count

    def _store(self, burst: Burst, offset: int, count: int) -> Burst:
        done = 0
        while done < count:
            done += os.pwrite(self._descriptor, burst[done:count].data, offset + done)
        if not self._direct and hasattr(os, "posix_fadvise"):
            # On Linux this starts write-back now rather than at the final sync.
            os.posix_fadvise(self._descriptor, offset, count, os.POSIX_FADV_DONTNEED)
        return burst


def _bypass_cache(descriptor: int) -> bool:
    """Filling the page cache can cost more than the disk does. Not every file system allows it."""
    if not hasattr(os, "O_DIRECT"):
        return False
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    return True


@contextmanager
def synced_stream(path: Path, size: int) -> Iterator[Stream]:
    """Creates a file of about `size` bytes, which is on the disk when the block ends."""
    try:
        with path.open("wb", buffering=0) as file, ThreadPoolExecutor(2) as threads:
            direct = size > _BURST_BYTES and _bypass_cache(file.fileno())
            stream = Stream(file.fileno(), direct, threads)
            yield stream
            stream.finish()
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
