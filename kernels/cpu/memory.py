"""Host memory as the device."""

import math
import os
import resource
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import psutil

from mgsetup.kernels.cpu import jit
from mgsetup.kernels.cpu.allowance import allowances
from mgsetup.kernels.cpu.threads import Threaded
from mgsetup.kernels.records import Array, Delivery, HostArray, Packer, Precision

CACHE_LINE = 64
PIECE_BYTES = 1 << 17


class CpuMemory(Threaded):
    name, location = "cpu", "host"
    lowest_precision: Precision = "single"

    @property
    def compile_seconds(self) -> float:
        return jit.compile_seconds()

    def share_cores(self, threads: int) -> None:
        if "NUMBA_NUM_THREADS" not in os.environ and threads < self.threads:
            Threaded.__init__(self, threads)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        # A SIMD load that straddles two cache lines costs double.
        size = math.prod(shape) * np.dtype(dtype).itemsize
        raw = np.empty(size + CACHE_LINE, np.uint8)
        return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CACHE_LINE)

    def to_device(self, array: HostArray | Array) -> Array:
        return np.ascontiguousarray(array)

    def to_host(self, array: Array) -> HostArray:
        return np.asarray(array)

    def staging(self, shape: tuple[int, ...], dtype: Any) -> HostArray:
        return np.empty(shape, dtype)

    def gather(self, array: Array, rows: Array, first: int = 0) -> Array:
        return array.take(rows - first, axis=0)

    def row_packer(self, array: Array, first: int = 0) -> Packer:
        def pack(out: Array, delivery: Delivery) -> None:
            # In pieces, since NumPy makes a copy of the rows on their way.
            step = max(1, PIECE_BYTES // max(1, array[:1].nbytes))
            for start in range(0, len(delivery.table), step):
                sites, _, _, rows = delivery.table[start : start + step].T
                out[rows - delivery.first_row] = self.gather(array, sites, first)

        return Packer(array.shape[1:], array.dtype, pack)

    def synchronize(self) -> None:
        """Every kernel has finished when its call returns."""

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        work()
        return work

    def side_stream(self) -> AbstractContextManager[object]:
        return nullcontext()

    def free_bytes(self) -> int:
        return min([psutil.virtual_memory().available, *allowances()])

    def peak_bytes(self) -> int:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
