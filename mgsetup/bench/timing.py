"""Clocks, the device's limits, and the record of one measurement."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import numpy as np

from mgsetup.kernels.protocol import Backend

REPEATS = 5
ENOUGH_SECONDS = 1.5
"""Work that takes this long is not repeated further."""


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    note: str = ""


def seconds_of(backend: Backend, work: Callable[[], object], calls: int = 1) -> float:
    """The median time of one call, leaving out those that compile or tune."""
    times: list[float] = []
    while len(times) < REPEATS and calls * sum(times) < ENOUGH_SECONDS:
        backend.synchronize()
        compiled, started = backend.compile_seconds, time.perf_counter()
        for _ in range(calls):
            work()
        backend.synchronize()
        if backend.compile_seconds == compiled:
            times.append((time.perf_counter() - started) / calls)
    return median(times)


@dataclass(frozen=True)
class Limits:
    bytes_per_second: float
    """Read plus written, in a large copy."""
    flops: float
    """Of the BLAS library's single-precision matrix product."""
    tensor_flops: float
    """The same in 16 bits, where the device has them."""

    def share(self, seconds: float, flops: float, moved: float, tensor_cores: bool) -> float:
        """The least time that this work could take, over the time that it took."""
        rate = self.tensor_flops if tensor_cores else self.flops
        return max(moved / self.bytes_per_second, flops / rate) / seconds


def measure_limits(backend: Backend) -> Limits:
    has_half, random = backend.lowest_precision == "half", np.random.default_rng(0)
    size = 8192 if has_half else 1024
    matrix = random.standard_normal((size, size), np.float32)

    def product_rate(dtype: type) -> float:
        operand = backend.to_device(matrix.astype(dtype))
        return 2 * size**3 / seconds_of(backend, lambda: operand @ operand)

    source = backend.to_device(np.tile(matrix, (4 if has_half else 64, 1)))
    target = backend.empty(source.shape, source.dtype)
    copying = seconds_of(backend, lambda: target.__setitem__(..., source), 4)
    flops = product_rate(np.float32)
    return Limits(
        2 * source.nbytes / copying, flops, product_rate(np.float16) if has_half else flops
    )
