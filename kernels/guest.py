"""What back ends can do for a program that has threads, devices and arrays of its own."""

from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

from mgsetup.kernels.records import Array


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
