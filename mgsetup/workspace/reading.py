"""Reads a rank's box of a user's file."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from mgsetup.kernels.records import HostArray
from mgsetup.lattice.field import SLAB_BYTES
from mgsetup.lattice.geometry import Lattice
from mgsetup.storage.errors import TruncatedError
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.quda_vectors import QudaVectorFile
from mgsetup.storage.formats.slab import Box
from mgsetup.storage.reading import read_ahead
from mgsetup.workspace.record import Source


def slab_boxes(lattice: Lattice, site_bytes: int) -> Iterator[tuple[slice, Box]]:
    return Box(lattice.origin, lattice.local).slabs(site_bytes, SLAB_BYTES // 4)


def file_slabs(
    file: GaugeFile | QudaVectorFile,
    source: Source,
    lattice: Lattice,
    site_bytes: int,
    pieces: Sequence[tuple[HostArray, Any]] = (),
) -> Iterator[HostArray]:
    """The rank's box of a user's file, read ahead by threads, then checked. Collective.

    `pieces` are the slabs and their checksums, if this rank has read them already.
    """
    read: Callable[..., tuple[HostArray, Any]] = file.read
    reads = (partial(read, box.origin, box.extent) for _, box in slab_boxes(lattice, site_bytes))
    parts = []
    for slab, part in pieces or read_ahead(reads):
        parts.append(part)
        yield slab
    if not lattice.comm.allgather(source.is_unchanged())[0]:
        raise TruncatedError(f"{source.path} changed while it was being read")
    file.check_checksums([part for each in lattice.comm.allgather(parts) for part in each])
