"""Other programs' arrays, and the fields that they become."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.guest import VIEW_ERRORS, viewed
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Array, Field, HostArray, Precision, complex_type
from mgsetup.lattice.field import from_array, to_array
from mgsetup.lattice.geometry import Lattice

SINGLE_RANGE = 1e32


def adopted(given: Any, backend: Backend, name: str) -> Array:
    """A NumPy or CuPy array of numbers, which may share the argument's memory."""
    try:
        array = viewed(given, backend)
    except VIEW_ERRORS as error:
        raise InputError(f"{name} cannot be used: {error}") from error
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} must hold numbers, not {array.dtype}")
    return array


def own_links(links: Array, backend: Backend) -> Array:
    """A complex128 copy on the device, of an adopted array."""
    on_device = backend.to_device(links.astype(np.complex128, order="C", copy=False))
    # An upload or a conversion is a copy already.
    is_same = type(on_device) is type(links) and links.dtype == on_device.dtype
    return on_device.copy() if is_same and links.flags.c_contiguous else on_device


def _is_finite(array: Array) -> bool:
    """The sum decides unless it overflows. CuPy takes seconds to compile its `all`."""
    with np.errstate(all="ignore"):
        return bool(np.isfinite(array.sum()) or np.isfinite(array).all())


class Batch:
    """A caller's field, or several along a first axis. Making one does not communicate."""

    def __init__(
        self, given: Any, name: str, lattice: Lattice, *site_shapes: tuple[int, ...]
    ) -> None:
        array = adopted(given, lattice.backend, name)
        shapes = [(*lattice.shape, *axes) for axes in site_shapes]
        # With as many axes as one field has, an array is never taken for a batch of smaller ones.
        is_batch = array.ndim not in map(len, shapes)
        fitting = [shape for shape in shapes if array.shape[is_batch:] == shape]
        if not fitting:
            where = " on each rank" * (lattice.comm.size > 1)
            wanted = " or ".join(map(str, shapes))
            raise InputError(f"{name} has the shape {wanted}{where}, not {array.shape}")
        if not _is_finite(array):
            raise InputError(f"{name} holds numbers that are not finite")
        self.lattice, self.shape, self.axes = lattice, tuple(array.shape), fitting[0][4:]
        self.leading = self.shape[: -len(fitting[0])]
        self._values = array.reshape(-1, *lattice.shape, prod(self.axes))
        self._on_host = isinstance(array, np.ndarray)

    def __len__(self) -> int:
        return len(self._values)

    def parts(self, size: int) -> Iterator[slice]:
        return (slice(first, first + size) for first in range(0, len(self), size))

    def single_scales(self) -> HostArray:
        """Powers of two that keep each field's squares within single precision. Collective."""
        own = [float(abs(field).max()) for field in self._values]
        largest = np.array([each or 1 for each in np.max(self.lattice.comm.allgather(own), 0)])
        if not np.all((largest > 1 / SINGLE_RANGE) & (largest < SINGLE_RANGE)):
            raise InputError(
                f"this works in single precision, so a field's largest entry must lie between "
                f"{1 / SINGLE_RANGE:.0e} and {SINGLE_RANGE:.0e}"
            )
        return np.asarray(np.exp2(np.round(np.log2(largest))))

    def field(self, part: slice, precision: Precision, factors: HostArray | None = None) -> Field:
        """`factors` are real, and broadcast against (T, Z, Y, X, vector, component)."""
        values = np.moveaxis(self._values[part], 0, 4)
        values = values.astype(complex_type(precision), order="C", copy=factors is not None)
        values = _scaled(self.lattice, self.lattice.backend.to_device(values), factors)
        return from_array(self.lattice, values, precision)

    def results(self, lattice: Lattice, axes: tuple[int, ...], precision: Precision) -> "Results":
        """Room for as many fields, where these lie."""
        empty = np.empty if self._on_host else lattice.backend.empty
        shape = (*self.leading, *lattice.shape, *axes)
        return Results(lattice, empty(shape, complex_type(precision)), prod(axes))


class Results:
    def __init__(self, lattice: Lattice, array: Array, components: int) -> None:
        self._lattice, self.array = lattice, array
        self._values = array.reshape(-1, *lattice.shape, components)

    def put(self, part: slice, field: Field, factors: HostArray | None = None) -> None:
        values = _scaled(self._lattice, to_array(self._lattice, field), factors)
        if isinstance(self.array, np.ndarray):
            values = self._lattice.backend.to_host(values)
        self._values[part] = np.moveaxis(values, 4, 0)


def _scaled(lattice: Lattice, values: Array, factors: HostArray | None) -> Array:
    if factors is not None:
        values *= lattice.backend.to_device(factors.astype(values.real.dtype))
    return values
