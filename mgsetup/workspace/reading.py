"""Reads a rank's box of a user's file."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from math import prod
from typing import Any

from mgsetup.kernels.records import HostArray
from mgsetup.lattice.field import SLAB_BYTES
from mgsetup.lattice.geometry import Lattice
from mgsetup.storage.errors import TruncatedError
from mgsetup.storage.formats import GaugeFile, QudaVectorFile
from mgsetup.workspace.record import Source

SLABS_AHEAD = 3


def file_slabs(
    file: GaugeFile | QudaVectorFile, source: Source, lattice: Lattice, site_bytes: int
) -> Iterator[HostArray]:
    """The rank's box of a user's file, read ahead by threads, then checked. Collective."""
    *space, times = lattice.local
    step = max(1, SLAB_BYTES // 4 // (prod(space) * site_bytes))
    pending: deque[Future[tuple[HostArray, Any]]] = deque()
    parts = []
    with ThreadPoolExecutor(SLABS_AHEAD) as threads:
        for first in range(0, times, step):
            origin = (*lattice.origin[:3], lattice.origin[3] + first)
            extent = (*lattice.local[:3], min(step, times - first))
            pending.append(threads.submit(file.read, origin, extent))
            while len(pending) > (SLABS_AHEAD if first + step < times else 0):
                slab, part = pending.popleft().result()
                parts.append(part)
                yield slab
    if not lattice.comm.allgather(source.is_unchanged())[0]:
        raise TruncatedError(f"{source.path} changed while it was being read")
    file.check_checksums([part for each in lattice.comm.allgather(parts) for part in each])
