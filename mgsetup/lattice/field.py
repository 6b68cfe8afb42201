"""Fields on a lattice: global sums, and moving them to and from arrays in lattice order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from mgsetup.kernels.records import Array, Field, HostArray, Matrices, Precision, complex_type
from mgsetup.lattice.geometry import Lattice

SLAB_BYTES = 64 << 20
"""Slabs hold whole time slices: as many as fit in this size, and at least one."""


def like(
    lattice: Lattice,
    field: Field,
    *,
    sites: range | None = None,
    vectors: int | None = None,
    precision: Precision | None = None,
) -> Field:
    """An undefined field that differs from `field` only as told."""
    sites, vectors = field.sites if sites is None else sites, vectors or field.vectors
    return lattice.backend.field(sites, field.components, vectors, precision or field.precision)


def copy_of(lattice: Lattice, field: Field, precision: Precision | None = None) -> Field:
    out = like(lattice, field, precision=precision)
    lattice.backend.copy(out, field)
    return out


def regrouped(lattice: Lattice, field: Field, components: int) -> Field:
    """The same numbers in vectors of another length, each a run of (vector, component)."""
    if components == field.components:
        return field
    backend, sites = lattice.backend, lattice.device_sites[field.sites.start : field.sites.stop]
    values = backend.unload(field, sites).reshape(len(sites), -1, components)
    out = backend.field(field.sites, components, values.shape[1], field.precision)
    backend.load(out, values, sites)
    return out


def combine(lattice: Lattice, out: Field, *terms: tuple[complex | HostArray, Field]) -> Field:
    """out = Σ weight · field, where a weight is one number or one for each vector."""
    weights = np.empty((len(terms), out.vectors), np.complex128)
    for row, (weight, _) in zip(weights, terms, strict=True):
        row[:] = weight
    lattice.backend.combine(out, weights, [field for _, field in terms])
    return out


def dots(lattice: Lattice, lefts: Sequence[Field], rights: Sequence[Field]) -> HostArray:
    """left†right over all ranks, as (lefts, rights, vectors). Collective."""
    return lattice.comm.sum(lattice.backend.dots(lefts, rights))


def squared_norms(lattice: Lattice, field: Field) -> HostArray:
    """|v|² of each vector. Collective."""
    return np.asarray(dots(lattice, [field], [field])[0, 0].real)


def ratio(numerator: HostArray, denominator: HostArray) -> HostArray:
    """The quotient, and 0 for a vector that has vanished. NaN stays NaN."""
    zeros = np.zeros(numerator.shape, np.result_type(numerator, denominator))
    return np.asarray(np.divide(numerator, denominator, out=zeros, where=denominator != 0))


def from_array(lattice: Lattice, values: Array, precision: Precision) -> Field:
    """A field from a complex host or device array (T, Z, Y, X, vector, component)."""
    return from_slabs(lattice, [values], values.shape[5], values.shape[4], precision)


def to_array(lattice: Lattice, field: Field) -> Array:
    """The device array (T, Z, Y, X, vector, component), zero on sites that the field lacks."""
    values = lattice.backend.unload(field, lattice.device_numbers)
    return values.reshape(*lattice.shape, field.vectors, field.components)


def _unload_slabs(
    lattice: Lattice, site_shape: tuple[int, ...], dtype: Any, unload: Callable[[Array], Array]
) -> Iterator[HostArray]:
    """Another thread may iterate, so the table that it shares with this one is made here."""
    numbers, slice_sites = lattice.device_numbers, lattice.volume // lattice.shape[0]
    slice_bytes = slice_sites * int(np.prod(site_shape)) * np.dtype(dtype).itemsize
    step = slice_sites * max(1, SLAB_BYTES // slice_bytes)
    shape, to_host = (-1, *lattice.shape[1:], *site_shape), lattice.backend.to_host
    return (
        to_host(unload(numbers[start : start + step])).reshape(shape)
        for start in range(0, lattice.volume, step)
    )


def _load_slabs(
    lattice: Lattice, slabs: Iterable[Array], load: Callable[[Array, Array], None]
) -> None:
    start = 0
    for slab in slabs:
        values = lattice.backend.to_device(slab).reshape(-1, *slab.shape[4:])
        load(values, lattice.device_numbers[start : start + len(values)])
        start += len(values)
    if start != lattice.volume:
        raise ValueError(f"the slabs hold {start} sites, not {lattice.volume}")


def field_slabs(lattice: Lattice, field: Field) -> Iterator[HostArray]:
    """The rank's box as host arrays (t, Z, Y, X, vector, component), zero on missing sites."""
    shape, dtype = (field.vectors, field.components), complex_type(field.precision)
    return _unload_slabs(lattice, shape, dtype, partial(lattice.backend.unload, field))


def from_slabs(
    lattice: Lattice,
    slabs: Iterable[Array],
    components: int,
    vectors: int,
    precision: Precision = "single",
    sites: range | None = None,
) -> Field:
    """The inverse of `field_slabs`, bit for bit. The slabs may have any thickness."""
    field = lattice.backend.field(sites or lattice.all, components, vectors, precision)
    _load_slabs(lattice, slabs, lambda values, rows: lattice.backend.load(field, values, rows))
    return field


def matrix_slabs(lattice: Lattice, matrices: Matrices) -> Iterator[HostArray]:
    """The rank's box as host arrays (t, Z, Y, X, slot, row, column)."""
    shape, unload = (matrices.slots, matrices.size, matrices.size), lattice.backend.unload_matrices
    return _unload_slabs(lattice, shape, np.complex64, partial(unload, matrices))


def matrices_from_slabs(
    lattice: Lattice, slabs: Iterable[Array], slots: int, size: int
) -> Matrices:
    """The inverse of `matrix_slabs`."""
    backend = lattice.backend
    matrices = backend.matrices(lattice.volume, slots, size)
    _load_slabs(lattice, slabs, lambda values, rows: backend.load_matrices(matrices, values, rows))
    return matrices
