"""Identifies links that come in memory, as a file's digest identifies its links. Collective."""

from collections.abc import Iterator
from math import prod
from pathlib import Path

import numpy as np
import xxhash

from mgsetup.kernels.records import Dims, HostArray
from mgsetup.lattice.gauge import GaugeField
from mgsetup.parallel.route import Message
from mgsetup.workspace.record import Source


def _whole_slices(gauge: GaugeField) -> Iterator[HostArray]:
    """The time slices of the whole lattice on rank 0, and nothing on the others."""
    lattice, comm = gauge.lattice, gauge.lattice.comm
    sharing, piece = prod(lattice.grid[:3]), gauge.links.shape[1:]
    pieces = np.empty((sharing * (comm.rank == 0), *piece), np.complex128)
    for t in range(lattice.dims[3]):
        layer, own = divmod(t, lattice.local[3])
        senders = range(layer * sharing, (layer + 1) * sharing)
        sends = [Message(slice(None), 0, 0)] * (comm.rank in senders)
        outgoing = lattice.backend.to_host(gauge.links[own]) if sends else pieces[:0]
        receives = [Message(slice(n, n + 1), senders[n], 0) for n in range(len(pieces))]
        comm.exchange(lattice.backend, (outgoing, sends), (pieces, receives))()
        if comm.rank == 0:
            boxes = pieces.reshape(*lattice.grid[2::-1], *piece[:3], -1)
            yield np.ascontiguousarray(boxes.transpose(0, 3, 1, 4, 2, 5, 6))


def given_source(gauge: GaugeField, needed: bool) -> tuple[Dims, Source]:
    """The digest is of the links in lattice order, so it is the same on any grid."""
    comm, digest = gauge.lattice.comm, xxhash.xxh3_128()
    if needed:
        for slab in gauge.slabs() if comm.size == 1 else _whole_slices(gauge):
            digest.update(slab.data)
    whole = xxhash.xxh3_128_hexdigest(comm.allgather(digest.digest())[0])
    return gauge.lattice.dims, Source(path=Path(), digest=whole)
