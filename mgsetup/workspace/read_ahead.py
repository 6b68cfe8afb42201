"""Hashes and reads the next gauge file into host memory, while the present one is computed on.

Nothing here communicates, and each rank decides for itself. Whatever goes wrong in the background
is dropped: the file's own session then reads it in the usual way, and meets the same error.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mgsetup.config.setup import Setup
from mgsetup.kernels.host import free_host_bytes
from mgsetup.kernels.records import HostArray
from mgsetup.lattice.gauge import LINK_SITE_BYTES
from mgsetup.lattice.geometry import Lattice
from mgsetup.storage.formats.checksums import Checksum
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.links import LINK_SHAPE
from mgsetup.storage.formats.output import with_referred
from mgsetup.storage.reading import read_ahead
from mgsetup.workspace.reading import slab_boxes
from mgsetup.workspace.record import Source

BOXES_TO_SPARE = 4
"""Of host memory, or the file is only hashed. Pinned memory is rounded up to a power of two."""

Share = tuple[Source, bytes]
"""A rank's part of a file's hash."""
Hasher = Callable[[Path, threading.Event], Share]

reading_ahead: ContextVar["ReadAhead | None"] = ContextVar("reading_ahead", default=None)
"""That of the open session."""


def _version(files: list[Path]) -> list[tuple[int, ...]]:
    """The time of change also shows a writer that has put the old modification time back."""
    return [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)]


@dataclass(frozen=True)
class Fetched:
    file: GaugeFile
    lattice: Lattice
    share: Share
    pieces: list[tuple[HostArray, Checksum]]
    """The rank's box in slabs. Empty if memory was short."""
    files: list[Path]
    version: list[tuple[int, ...]]
    """Of the file and those that it refers to, before any was read."""


class ReadAhead:
    """Lasts from one session to the next, and holds at most one box of links."""

    def __init__(self) -> None:
        self.upcoming: Path | None = None
        """The gauge file of the session after the one that is to open."""
        self.fetched: Fetched | None = None
        """The open session's file, until `begin` reuses the memory."""
        self._session: tuple[Setup, Lattice, Hasher, int] | None = None
        self._buffer: HostArray | None = None
        self._reading: tuple[Path, Future[Fetched], threading.Event] | None = None

    def collect(self, setup: Setup) -> Fetched | None:
        """Waits for the reading, if it is of this set-up's file as that is now."""
        self.fetched = None
        if self._reading and self._reading[0] == setup.gauge:
            future, self._reading = self._reading[1], None
            with suppress(Exception):
                fetched = future.result()
                file, is_unchanged = fetched.file, fetched.version == _version(fetched.files)
                fits = file.trust_links == setup.trust_links and setup.dims in (None, file.dims)
                self.fetched = fetched if is_unchanged and fits else None
        self.cancel()
        return self.fetched

    def cancel(self) -> None:
        """Does not wait for a slow disk, so the buffer is left to the thread."""
        if self._reading:
            self._reading[2].set()
            self._reading = self._buffer = None

    @contextmanager
    def serving(self, setup: Setup, lattice: Lattice, hasher: Hasher, peak: int) -> Iterator[None]:
        """For the length of a session, which will take `peak` bytes of the device."""
        self._session = setup, lattice, hasher, peak
        token = reading_ahead.set(self)
        try:
            yield
        finally:
            reading_ahead.reset(token)

    def _room_for(self, lattice: Lattice, peak: int) -> HostArray | None:
        shape, backend = (*lattice.shape, *LINK_SHAPE), lattice.backend
        if self._buffer is None or self._buffer.shape != shape:
            self._buffer = None
            spare = free_host_bytes() // lattice.comm.local_size - peak * (backend.name == "cpu")
            if spare >= BOXES_TO_SPARE * lattice.volume * LINK_SITE_BYTES:
                with suppress(MemoryError, RuntimeError):  # CUDA may refuse to pin so much.
                    self._buffer = backend.staging(shape, np.complex128)
        return self._buffer

    def begin(self) -> None:
        """For the open session to call once it needs `fetched` no more."""
        path, self.upcoming, self.fetched = self.upcoming, None, None
        if not (path and self._session):
            return
        setup, lattice, hasher, peak = self._session
        lattice.backend.synchronize()  # An upload from pinned memory may still be under way.
        buffer = self._room_for(lattice, peak)
        future, cancelled = Future[Fetched](), threading.Event()

        def fetch() -> None:
            try:
                future.set_result(_fetch(path, setup, lattice, hasher, buffer, cancelled))
            except Exception:
                future.set_exception(CancelledError())  # The error itself would hold the buffer.

        self._reading = path, future, cancelled
        threading.Thread(target=fetch, daemon=True).start()


def _fetch(
    path: Path,
    setup: Setup,
    lattice: Lattice,
    hasher: Hasher,
    buffer: HostArray | None,
    cancelled: threading.Event,
) -> Fetched:
    own = _version([path])
    files = list(with_referred([path]))
    version = own + _version(files[1:])
    file = open_gauge(path, setup.dims, setup.trust_links)
    if file.dims != lattice.dims:
        raise CancelledError
    share, pieces = hasher(path, cancelled), []
    if buffer is not None:
        boxes = slab_boxes(lattice, LINK_SITE_BYTES)
        reads = (partial(file.read, box.origin, box.extent, buffer[times]) for times, box in boxes)
        for piece in read_ahead(reads):
            if cancelled.is_set():
                raise CancelledError
            pieces.append(piece)
    return Fetched(file, lattice, share, pieces, files, version)
