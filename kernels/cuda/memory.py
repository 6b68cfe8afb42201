"""Raw arrays on the GPU: the `Memory` part of the back end, and the base of the other parts."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from math import gcd, prod
from typing import Any

import numpy as np

from mgsetup.kernels.cuda.device import Device
from mgsetup.kernels.cuda.launcher import Cost, Launcher, cover
from mgsetup.kernels.records import Array, HostArray, KernelUse, Precision

REAL_TYPES = {"double": np.float64, "single": np.float32, "half": np.float16}


def signed(bits: int) -> int:
    """An unsigned 64-bit number as the launcher packs it."""
    return bits - (bits >> 63 << 64)


class CudaMemory:
    name = "cuda"
    lowest_precision: Precision = "half"

    def __init__(self, device: Device) -> None:
        self.device = device
        self.description = device.description
        self.location = device.location
        self.launch = Launcher(device)

    @property
    def compile_seconds(self) -> float:
        return self.launch.compile_seconds

    def profile(self) -> AbstractContextManager[list[KernelUse]]:
        return self.launch.profile()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.device.empty(shape, dtype)

    def to_device(self, array: HostArray | Array) -> Array:
        return self.device.to_device(array)

    def to_host(self, array: Array) -> HostArray:
        return self.device.to_host(array)

    def staging(self, shape: tuple[int, ...], dtype: Any) -> HostArray:
        return self.device.staging(shape, dtype)

    def synchronize(self) -> None:
        self.device.synchronize()

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        return self.launch.replayable(work)

    def side_stream(self) -> AbstractContextManager[object]:
        return self.device.side_stream()

    def free_bytes(self) -> int:
        return self.device.free_bytes()

    def peak_bytes(self) -> int:
        return self.device.peak_bytes

    def gather(self, array: Array, rows: Array, first: int = 0) -> Array:
        out = self.empty((len(rows), *array.shape[1:]), array.dtype)
        row_bytes = prod(array.shape[1:]) * array.itemsize
        word = gcd(row_bytes, 16)
        arguments = (out, array, rows, len(rows), row_bytes // word, first)
        shape, cost = cover(out.nbytes // word, 256), Cost(0, 2 * out.nbytes)
        self.launch("gather", {"WORD_BYTES": word}, arguments, shape, cost)
        return out

    def _new_flag(self) -> Array:
        """An int that a kernel sets to report a failure."""
        return self.to_device(np.zeros(1, np.int32))
