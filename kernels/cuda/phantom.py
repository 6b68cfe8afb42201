"""Arrays that have a shape and a type but no values, and so take no memory at any size."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from mgsetup.kernels.records import HostArray

NOTHING = np.empty((), [])
"""A value of no bytes. NumPy works out shapes on arrays of it for free."""


def _index(item: Any) -> Any:
    if isinstance(item, tuple):
        return tuple(map(_index, item))
    return np.broadcast_to(np.intp(0), item.shape) if isinstance(item, Phantom) else item


def _sample(value: Any) -> Any:
    """One number that gives results the type that `value` would."""
    return np.ones(1, value.dtype) if isinstance(value, Phantom | np.ndarray) else value


def _product_shape(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...]:
    columns = right[-1:] if len(right) > 1 else ()
    return (*np.broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *columns)


def _rearranging(name: str) -> Callable[..., "Phantom"]:
    return lambda self, *axes: Phantom(getattr(self.hollow, name)(*axes).shape, self.dtype)


class Phantom(NDArrayOperatorsMixin):
    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        self.ndim, self.size, self.itemsize = len(shape), prod(self.shape), self.dtype.itemsize
        self.nbytes = self.size * self.itemsize

    @property
    def hollow(self) -> HostArray:
        return np.broadcast_to(NOTHING, self.shape)

    reshape, transpose, swapaxes = map(_rearranging, ("reshape", "transpose", "swapaxes"))

    @property
    def T(self) -> "Phantom":
        return Phantom(self.shape[::-1], self.dtype)

    @property
    def real(self) -> "Phantom":
        return self.astype(_sample(self).real.dtype)

    imag = real

    def astype(self, dtype: Any, copy: bool = True) -> "Phantom":
        return Phantom(self.shape, dtype)

    def copy(self) -> "Phantom":
        return Phantom(self.shape, self.dtype)

    conj = copy

    def ravel(self) -> "Phantom":
        return Phantom((self.size,), self.dtype)

    def view(self, dtype: Any) -> "Phantom":
        last = self.shape[-1] * self.itemsize // np.dtype(dtype).itemsize
        return Phantom((*self.shape[:-1], last), dtype)

    def sum(self, axis: int | tuple[int, ...] | None = None) -> "Phantom":
        gone = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
        return Phantom(tuple(n for at, n in enumerate(self.shape) if at not in gone), self.dtype)

    def any(self) -> bool:
        return False

    def fill(self, value: Any) -> None:
        pass

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Phantom":
        return Phantom(self.hollow[_index(index)].shape, self.dtype)

    def __setitem__(self, index: Any, values: Any) -> None:
        pass

    def __array__(self, *arguments: Any, **options: Any) -> HostArray:
        raise TypeError("a phantom has no values")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            return NotImplemented
        if "out" in options:
            return options["out"][0]
        shapes = [getattr(each, "shape", ()) for each in inputs]
        shape = _product_shape(*shapes) if ufunc is np.matmul else np.broadcast_shapes(*shapes)
        return Phantom(shape, ufunc(*map(_sample, inputs)).dtype)
