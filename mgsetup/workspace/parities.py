"""Null vectors stored by parity, as arrays (T, Z, Y, X/2, vector, component).

A site's index on the fourth axis is x // 2.
"""

from collections.abc import Iterator

import numpy as np

from mgsetup.kernels.records import COMPLEX_BYTES, Dims, Field, HostArray
from mgsetup.lattice.field import SLAB_BYTES
from mgsetup.lattice.geometry import Lattice
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.manifest import HALF_X, Manifest, StoredArray
from mgsetup.storage.shards import Slab

ARRAYS = ("vectors_even", "vectors_odd")


def is_split(manifest: Manifest) -> bool:
    return any(name in manifest.arrays for name in ARRAYS)


def missing_parity(manifest: Manifest) -> int | None:
    held = [name in manifest.arrays for name in ARRAYS]
    return held.index(False) if any(held) and not all(held) else None


def odd_rows(dims: Dims, origin: Dims, parity: int) -> HostArray:
    """(T, Z, Y) of a box: 1 where this parity's sites have odd x."""
    return np.asarray((np.indices(dims[:0:-1]).sum(axis=0) + sum(origin[1:]) + parity) % 2)


def site_numbers(lattice: Lattice, parity: int) -> HostArray:
    """(T, Z, Y, X/2) over the pairs of sites that a rank's box touches, and −1 outside the box."""
    ends = lattice.origin[0] % 2, (lattice.origin[0] + lattice.local[0]) % 2
    padded = np.pad(lattice.numbers, [(0, 0)] * 3 + [ends], constant_values=-1)
    is_odd = odd_rows(lattice.local, lattice.origin, parity)[..., None]
    return np.where(is_odd, padded[..., 1::2], padded[..., ::2])


def _origin(lattice: Lattice) -> tuple[int, ...]:
    return (*lattice.origin[:0:-1], lattice.origin[0] // 2)


def can_split(lattice: Lattice) -> bool:
    """Ranks must not share a pair of sites."""
    return lattice.bipartite and lattice.local[0] % 2 == 0


def parity_slabs(lattice: Lattice, vectors: Field, parity: int) -> dict[str, Slab]:
    backend, table = lattice.backend, site_numbers(lattice, parity)
    site, row = (vectors.vectors, vectors.components), table.shape[1:]
    numbers, slice_sites = backend.to_device(table.ravel()), table[0].size
    step = slice_sites * max(1, SLAB_BYTES // (slice_sites * site[0] * site[1] * COMPLEX_BYTES))

    def chunks() -> Iterator[HostArray]:
        for start in range(0, len(numbers), step):
            values = backend.unload(vectors, numbers[start : start + step])
            yield backend.to_host(values).reshape(-1, *row, *site)

    array = StoredArray(
        axes=("t", "z", "y", HALF_X, "vector", "component"),
        shape=(*lattice.dims[:0:-1], lattice.dims[0] // 2, *site),
        dtype="complex64",
    )
    return {ARRAYS[parity]: Slab(array, (*_origin(lattice), 0, 0), table.shape + site, chunks())}


def read_around(
    checkpoint: Checkpoint, array: str, origin: tuple[int, ...], extent: tuple[int, ...]
) -> Iterator[HostArray]:
    """`Checkpoint.read` of a box that may reach around the lattice in t."""
    period, time = checkpoint.committed().arrays[array].shape[0], origin[0]
    while left := origin[0] + extent[0] - time:
        count = min(left, period - time % period)
        yield from checkpoint.read(array, (time % period, *origin[1:]), (count, *extent[1:]))
        time += count


def read_parities(checkpoint: Checkpoint, lattice: Lattice, sites: range | None = None) -> Field:
    """By default on all sites. Zero on a parity that is not stored."""
    backend, arrays = lattice.backend, checkpoint.committed().arrays
    count, components = next(iter(arrays.values())).shape[4:]
    vectors = backend.field(sites or lattice.all, components, count, "single")
    backend.zero(vectors)
    for parity, name in enumerate(ARRAYS):
        if name not in arrays:
            continue
        table, start = site_numbers(lattice, parity), 0
        numbers = backend.to_device(table.ravel())
        for chunk in read_around(checkpoint, name, _origin(lattice), table.shape):
            values = backend.to_device(chunk).reshape(-1, count, components)
            backend.load(vectors, values, numbers[start : start + len(values)])
            start += len(values)
    return vectors
