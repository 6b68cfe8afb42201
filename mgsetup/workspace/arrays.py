"""Between fields on the device and the arrays of a checkpoint, which are in global order."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mgsetup.kernels.records import Array, Field, HostArray, Matrices, Precision, complex_type
from mgsetup.lattice.field import field_slabs, from_slabs, matrices_from_slabs, matrix_slabs
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.geometry import Lattice, array_axis
from mgsetup.lattice.ghost import extract
from mgsetup.lattice.rows import RowSpace
from mgsetup.parallel.grid import AXES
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


def boundary_slab(gauge: GaugeField, mu: int, depth: int) -> Slab:
    """Uμ on the lattice's last `depth` slices in direction μ, which only the last ranks own."""
    lattice, depth = gauge.lattice, min(depth, gauge.lattice.dims[mu])
    start = lattice.origin[mu] - (lattice.dims[mu] - depth)
    count = min(lattice.local[mu], max(0, start + lattice.local[mu]))

    def links() -> Iterator[HostArray]:
        layers = extract(gauge.links, mu, lattice.local[mu] - count, count)
        yield np.ascontiguousarray(lattice.backend.to_host(layers)[..., mu, :, :])

    def thinned(shape: tuple[int, ...], value: int) -> tuple[int, ...]:
        return tuple(value if axis == array_axis(mu) else size for axis, size in enumerate(shape))

    full = _slab(lattice, {"row": 3, "column": 3}, "complex128", ())
    array = full.array.model_copy(update={"shape": thinned(full.array.shape, depth)})
    return Slab(array, thinned(full.origin, max(0, start)), thinned(full.extent, count), links())


def field_slab(lattice: Lattice, field: Field) -> Slab:
    site_axes = {"vector": field.vectors, "component": field.components}
    dtype = np.dtype(complex_type(field.precision)).name
    return _slab(lattice, site_axes, dtype, field_slabs(lattice, field))


def slice_slab(lattice: Lattice, field: Field, time: int) -> Slab:
    """One time slice, which only some ranks own. It is copied at once, so the field may go."""
    full, local = field_slab(lattice, field), time - lattice.origin[3]
    backend, chunks = lattice.backend, []
    if 0 <= local < lattice.local[3]:
        sites = lattice.device_numbers.reshape(lattice.local[3], -1)[local]
        chunks.append(backend.to_host(backend.unload(field, sites)))
    array = full.array.model_copy(update={"shape": (1, *full.array.shape[1:])})
    return Slab(array, (0, *full.origin[1:]), (len(chunks), *full.extent[1:]), chunks)


def matrix_slab(lattice: Lattice, matrices: Matrices, slot_axis: str | None) -> Slab:
    site_axes = {slot_axis: matrices.slots} if slot_axis else {}
    site_axes |= {"row": matrices.size, "column": matrices.size}
    return _slab(lattice, site_axes, "complex64", matrix_slabs(lattice, matrices))


def rows_slab(space: RowSpace, rows: Array) -> Slab:
    """As `field_slab` would store them."""
    lattice, sites, count = space.lattice, space.sites, len(rows)
    values = lattice.backend.to_host(rows).reshape(count, len(sites), -1).transpose(1, 0, 2)

    def slices() -> Iterator[HostArray]:
        for numbers in lattice.numbers:
            chunk = np.zeros((*numbers.shape, *values.shape[1:]), values.dtype)
            held = (numbers >= sites.start) & (numbers < sites.stop)
            chunk[held] = values[numbers[held] - sites.start]
            yield chunk[None]

    return _slab(lattice, {"vector": count, "component": space.components}, "complex64", slices())


def list_slab(lattice: Lattice, values: list[Any], axis: str) -> Slab:
    return Slab.whole(np.array(values, np.float64), [axis], owned=lattice.comm.rank == 0)


def links_from_slabs(lattice: Lattice, slabs: Iterable[HostArray]) -> Array:
    links = lattice.backend.empty((*lattice.shape, *LINK_AXES.values()), np.complex128)
    first = 0
    for slab in slabs:
        links[first : first + len(slab)] = lattice.backend.to_device(slab)
        first += len(slab)
    return links


def read_links(checkpoint: Checkpoint, lattice: Lattice, array: str = "gauge") -> Array:
    return links_from_slabs(lattice, _chunks(checkpoint, array, lattice))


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


def read_rows(checkpoint: Checkpoint, array: str, space: RowSpace) -> Array:
    lattice, sites, first = space.lattice, space.sites, 0
    count = checkpoint.committed().arrays[array].shape[4]
    values = np.empty((count, len(sites), space.components), np.complex64)
    for chunk in _chunks(checkpoint, array, lattice):
        numbers, first = lattice.numbers[first : first + len(chunk)], first + len(chunk)
        held = (numbers >= sites.start) & (numbers < sites.stop)
        values[:, numbers[held] - sites.start] = chunk[held].transpose(1, 0, 2)
    return lattice.backend.to_device(values.reshape(count, -1))


def read_matrices(checkpoint: Checkpoint, array: str, lattice: Lattice) -> Matrices:
    *slots, size, _ = checkpoint.committed().arrays[array].shape[4:]
    chunks = (
        chunk.reshape(*chunk.shape[:4], -1, size, size)
        for chunk in _chunks(checkpoint, array, lattice)
    )
    return matrices_from_slabs(lattice, chunks, slots[0] if slots else 1, size)
