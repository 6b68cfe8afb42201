"""What back ends can do for a program that has threads, devices and arrays of its own."""

import gc
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

import numpy as np

from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Array

DLPACK_CUDA, DLPACK_MANAGED = 2, 13
VIEW_ERRORS = BufferError, RuntimeError, TypeError, ValueError


@runtime_checkable
class CpuGuest(Protocol):
    def share_cores(self, threads: int) -> None:
        """Uses no more threads than this, unless `NUMBA_NUM_THREADS` has set their number."""


@runtime_checkable
class GpuGuest(Protocol):
    def serving(self) -> AbstractContextManager[object]:
        """Makes its GPU the current one for the block, and waits for its work on leaving."""

    def adopt(self, array: Any) -> Array:
        """A view of a GPU array, by DLPack or the CUDA array interface.

        Later work waits for the stream that fills it.
        """

    def give_back(self) -> None:
        """Returns unused memory to the driver."""


def make_room(backend: Backend) -> None:
    """For others on the GPU, who cannot use what this process's garbage and pool still hold."""
    if isinstance(backend, GpuGuest):
        gc.collect()
        backend.give_back()


def _dlpack_device(given: Any) -> tuple[int, int]:
    """The kind and the number."""
    kind, number = given.__dlpack_device__() if hasattr(given, "__dlpack_device__") else (0, 0)
    return int(kind), int(number)


def gpu_number(given: Any) -> int | None:
    """Of the GPU on which DLPack says that an array lies."""
    kind, number = _dlpack_device(given)
    return number if kind == DLPACK_CUDA else None


def viewed(given: Any, backend: Backend) -> Array:
    """Any library's array as NumPy's or CuPy's, where it lies; or one of `VIEW_ERRORS`."""
    on_gpu = _dlpack_device(given)[0] in (DLPACK_CUDA, DLPACK_MANAGED)
    if on_gpu or hasattr(given, "__cuda_array_interface__"):
        if not isinstance(backend, GpuGuest):
            raise ValueError("an array on a GPU needs the cuda back end")
        return backend.adopt(given)
    if hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray):
        return np.from_dlpack(given)
    return np.asarray(given)
