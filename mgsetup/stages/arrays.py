"""Between fields on the device and the arrays of a checkpoint, which are in global order."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mgsetup.field import field_slabs, from_slabs, matrices_from_slabs, matrix_slabs
from mgsetup.gauge import GaugeField
from mgsetup.grid import AXES
from mgsetup.kernels.records import Array, Field, HostArray, Matrices, Precision
from mgsetup.lattice import Lattice, array_axis
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.manifest import StoredArray
from mgsetup.storage.shards import Slab

LATTICE_AXES = tuple(AXES[::-1])
LINK_AXES = {"mu": 4, "row": 3, "column": 3}


def _slab(
    lattice: Lattice, site_axes: Mapping[str, int], dtype: str, chunks: Iterable[HostArray]
) -> Slab:
    site = tuple(site_axes.values())
    array = StoredArray(
        axes=(*LATTICE_AXES, *site_axes), shape=lattice.dims[::-1] + site, dtype=dtype
    )
    return Slab(array, lattice.origin[::-1] + (0,) * len(site), lattice.shape + site, chunks)


def _chunks(checkpoint: Checkpoint, array: str, lattice: Lattice) -> Iterator[HostArray]:
    return checkpoint.read(array, lattice.origin[::-1], lattice.shape)


def gauge_slab(gauge: GaugeField) -> Slab:
    return _slab(gauge.lattice, LINK_AXES, "complex128", gauge.slabs())


def boundary_slab(gauge: GaugeField, mu: int) -> Slab:
    """Uμ on the lattice's last slice in direction μ, which only the last ranks own."""
    lattice = gauge.lattice
    links = (gauge.boundary_links(direction) for direction in [mu])
    full = _slab(lattice, {"row": 3, "column": 3}, "complex128", links)
    owned = lattice.origin[mu] + lattice.local[mu] == lattice.dims[mu]

    def thinned(shape: tuple[int, ...], value: int) -> tuple[int, ...]:
        return tuple(value if axis == array_axis(mu) else size for axis, size in enumerate(shape))

    array = full.array.model_copy(update={"shape": thinned(full.array.shape, 1)})
    return Slab(array, thinned(full.origin, 0), thinned(full.extent, int(owned)), links)


def field_slab(lattice: Lattice, field: Field) -> Slab:
    site_axes = {"vector": field.vectors, "component": field.components}
    return _slab(lattice, site_axes, "complex64", field_slabs(lattice, field))


def matrix_slab(lattice: Lattice, matrices: Matrices, slot_axis: str | None) -> Slab:
    site_axes = {slot_axis: matrices.slots} if slot_axis else {}
    site_axes |= {"row": matrices.size, "column": matrices.size}
    return _slab(lattice, site_axes, "complex64", matrix_slabs(lattice, matrices))


def list_slab(lattice: Lattice, values: list[Any], axis: str) -> Slab:
    return Slab.whole(np.array(values, np.float64), [axis], owned=lattice.comm.rank == 0)


def links_from_slabs(lattice: Lattice, slabs: Iterable[HostArray]) -> Array:
    links = lattice.backend.empty((*lattice.shape, *LINK_AXES.values()), np.complex128)
    first = 0
    for slab in slabs:
        links[first : first + len(slab)] = lattice.backend.to_device(slab)
        first += len(slab)
    return links


def read_links(checkpoint: Checkpoint, lattice: Lattice) -> Array:
    return links_from_slabs(lattice, _chunks(checkpoint, "gauge", lattice))


def read_field(
    checkpoint: Checkpoint,
    array: str,
    lattice: Lattice,
    precision: Precision = "single",
    sites: range | None = None,
) -> Field:
    vectors, components = checkpoint.committed().arrays[array].shape[4:]
    chunks = _chunks(checkpoint, array, lattice)
    return from_slabs(lattice, chunks, components, vectors, precision, sites)


def read_matrices(checkpoint: Checkpoint, array: str, lattice: Lattice) -> Matrices:
    *slots, size, _ = checkpoint.committed().arrays[array].shape[4:]
    chunks = (
        chunk.reshape(*chunk.shape[:4], -1, size, size)
        for chunk in _chunks(checkpoint, array, lattice)
    )
    return matrices_from_slabs(lattice, chunks, slots[0] if slots else 1, size)
