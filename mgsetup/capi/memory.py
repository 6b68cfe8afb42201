"""A C program's memory as arrays, and copies between that and a GPU."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.guest import GpuGuest
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Array, HostArray

CHUNK = 1 << 21
"""Complex numbers in each of the two pinned buffers: 32 MB."""
MOST_THREADS = 8


def not_null(address: int | None, name: str) -> int:
    if not address:
        raise InputError(f"{name} is a null pointer")
    return address


def _interface(address: int, count: int, dtype: Any) -> dict[str, Any]:
    return {
        "version": 3,
        "data": (address, False),
        "shape": (count,),
        "typestr": np.dtype(dtype).str,
    }


def host_view(address: int | None, count: int, dtype: Any, name: str) -> HostArray:
    interface = _interface(not_null(address, name), count, dtype)
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def device_view(backend: Backend, address: int, count: int, name: str) -> Array:
    if not isinstance(backend, GpuGuest):
        raise InputError(f"{name} is said to be in device memory, but the solver runs on the CPU")
    if address % 16:  # A misaligned access would end the program's whole CUDA context.
        raise InputError(f"{name} is in device memory, so it must be aligned to 16 bytes")
    interface = _interface(address, count, np.complex128)
    try:
        return backend.adopt(SimpleNamespace(__cuda_array_interface__=interface))
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{name} cannot be used as device memory: {error}") from error


class Copier:
    """A program's memory is not pinned, and the driver would copy it with one thread.

    So threads fill or empty one pinned buffer while the GPU moves the other.
    """

    def __init__(self, backend: Backend, threads: int) -> None:
        self._backend, self._threads = backend, min(threads, MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads, thread_name_prefix="mgsetup-copy")

    def _chunks(self, count: int) -> Iterator[tuple[slice, HostArray]]:
        buffers = [self._backend.staging((min(CHUNK, count),), np.complex128) for _ in range(2)]
        for turn, start in enumerate(range(0, count, CHUNK)):
            yield slice(start, start + CHUNK), buffers[turn % 2][: count - start]

    def _start(self, target: HostArray, source: HostArray) -> list[Future[None]]:
        parts = (np.array_split(each, self._threads) for each in (target, source))
        return [self._pool.submit(np.copyto, *pair) for pair in zip(*parts, strict=True)]

    def upload(self, source: HostArray) -> Array:
        out = self._backend.empty(source.shape, source.dtype)
        for part, buffer in self._chunks(len(source)):
            _finish(self._start(buffer, source[part]))
            # The other buffer has then left, and may be filled in the next turn.
            self._backend.synchronize()
            out[part].set(buffer)
        self._backend.synchronize()
        return out

    def download(self, target: HostArray, source: Array) -> None:
        copies: list[Future[None]] = []
        for part, buffer in self._chunks(len(source)):
            try:
                source[part].get(out=buffer)
            finally:
                _finish(copies)
            copies = self._start(target[part], buffer)
        _finish(copies)


def _finish(copies: list[Future[None]]) -> None:
    for copy in copies:
        copy.result()
