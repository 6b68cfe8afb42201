"""Identifies links that come in memory, as a file's digest identifies its links. Collective."""

from pathlib import Path

import xxhash

from mgsetup.kernels.records import Dims
from mgsetup.lattice.gauge import GaugeField
from mgsetup.workspace.record import Source


def given_source(gauge: GaugeField, needed: bool) -> tuple[Dims, Source]:
    digest = xxhash.xxh3_128()
    for slab in gauge.slabs() if needed else ():
        digest.update(slab.data)
    whole = xxhash.xxh3_128_hexdigest(b"".join(gauge.lattice.comm.allgather(digest.digest())))
    return gauge.lattice.dims, Source(path=Path(), digest=whole)
