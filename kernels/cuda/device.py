"""The GPU, through CuPy. This is the only module that imports it."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from mgsetup.kernels.cuda.cache import Binaries
from mgsetup.kernels.cuda.ipc import IpcInbox
from mgsetup.kernels.cuda.sources import COMPILE_OPTIONS
from mgsetup.kernels.inbox import Inbox
from mgsetup.kernels.records import Array, HostArray

Function = Callable[[int, int, bytes], None]
"""Launches a compiled kernel: (blocks, threads, its packed argument struct)."""

OLDEST_ARCHITECTURE = 80
CACHE_ROOM = 1 << 20
"""Bytes: enough for the few kernels that CuPy compiles for itself."""


class NoDeviceError(RuntimeError):
    """There is no GPU that the kernels can run on."""


def _do_without_disk_cache() -> None:
    # Even so, CuPy creates its folder as it is imported. The root is always there.
    os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUPY_CACHE_DIR=os.sep)


def _check_disk_cache() -> None:
    """CuPy notices a damaged entry, but stops at one that it cannot write."""
    folder = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache"))
    try:
        (folder := folder.expanduser()).mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(CACHE_ROOM))
    except (OSError, RuntimeError):
        _do_without_disk_cache()


@cache
def _blob(size: int) -> np.dtype[np.void]:
    return np.dtype(f"V{size}")


class Device:
    def __init__(self, cupy: Any, number: int) -> None:
        self._cupy = cupy
        self._device = cupy.cuda.Device(number)
        self._use_in_this_thread()
        self._pool = cupy.get_default_memory_pool()
        self.peak_bytes = 0
        self.description: str = cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()
        self.location: str = cupy.cuda.runtime.deviceGetPCIBusId(number)
        self.architecture = int(self._device.compute_capability)
        self._binaries = Binaries(self.architecture)
        # As with CuPy's own modules, none is unloaded before the process ends.
        self._loaded = cupy.memoize(for_each_device=True)(self._load)

    def _use_in_this_thread(self) -> None:
        """For good: switching a thread back to GPU 0 would open a context on another's card."""
        self._device.use()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        array = self._cupy.empty(shape, dtype)
        self.peak_bytes = max(self.peak_bytes, self._pool.used_bytes())
        return array

    def zero(self, array: Array) -> None:
        if array.nbytes:
            array.data.memset_async(0, array.nbytes)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def to_device(self, array: HostArray | Array) -> Array:
        if isinstance(array, self._cupy.ndarray):
            return self._cupy.ascontiguousarray(array)
        # CuPy's own upload would first pin a host copy of the whole array.
        out = self.empty(array.shape, array.dtype)
        out.set(np.ascontiguousarray(array))
        return out

    @contextmanager
    def serving(self) -> Iterator[None]:
        with self._cupy.cuda.Device(self._device.id):
            try:
                yield
            finally:
                # The caller's streams may then read the results, and reuse the arguments.
                self.synchronize()

    def adopt(self, array: Any) -> Array:
        """DLPack comes first, since PyTorch's CUDA array interface names no stream."""
        if not isinstance(array, self._cupy.ndarray):
            view = self._cupy.from_dlpack if hasattr(array, "__dlpack__") else self._cupy.asarray
            array = view(array)
        if (number := array.device.id) != self._device.id:
            raise ValueError(f"it lies on GPU {number}, and the hierarchy on GPU {self._device.id}")
        return array

    def give_back(self) -> None:
        with self.serving():
            self._pool.free_all_blocks()

    def inbox(self, size: int) -> Inbox:
        return IpcInbox(self._cupy, size)

    def memory_at(self, address: int, size: int) -> Array:
        cuda = self._cupy.cuda
        memory = cuda.UnownedMemory(address, size, None, self._device.id)
        return self._cupy.ndarray(size, np.uint8, cuda.MemoryPointer(memory, 0))

    def stream_handle(self) -> int:
        return int(self._cupy.cuda.get_current_stream().ptr)

    def to_host(self, array: Array) -> HostArray:
        large = 1 << 20 <= array.nbytes <= 1 << 28
        host: HostArray = array.get(out=self.staging(array.shape, array.dtype) if large else None)
        return host

    def staging(self, shape: tuple[int, ...], dtype: Any) -> HostArray:
        count = int(np.prod(shape))
        memory = self._cupy.cuda.alloc_pinned_memory(max(1, count * np.dtype(dtype).itemsize))
        return np.frombuffer(memory, dtype, count).reshape(shape)

    def synchronize(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    @contextmanager
    def side_stream(self) -> Iterator[None]:
        self._use_in_this_thread()
        with self._cupy.cuda.Stream(non_blocking=True) as stream:
            try:
                yield
            finally:
                stream.synchronize()
                self._pool.free_all_blocks(stream)

    def free_bytes(self) -> int:
        return int(self._device.mem_info[0] + self._pool.free_bytes())

    def _load(self, cubin: bytes) -> Any:
        (module := self._cupy.cuda.Module()).load(cubin)
        return module

    def _kernel(self, source: str, name: str) -> Any:
        """From our cache if it was compiled ahead. Else CuPy compiles it, and caches it itself."""
        with suppress(Exception):
            if cubin := self._binaries.find(source):
                return self._loaded(cubin).get_function(name)
        kernel = self._cupy.RawKernel(source, name, COMPILE_OPTIONS)
        try:
            kernel.compile()
        except OSError:
            _do_without_disk_cache()
            kernel.compile()
        return kernel

    def compile(self, source: str, name: str) -> Function:
        """Safe in any thread."""
        self._use_in_this_thread()
        kernel = self._kernel(source, name)

        def launch(blocks: int, threads: int, arguments: bytes) -> None:
            kernel((blocks,), (threads,), (np.frombuffer(arguments, _blob(len(arguments))),))

        return launch

    def graph(self, launches: Sequence[Callable[[], None]]) -> Callable[[], None]:
        """One CUDA graph that stands for these launches."""
        cuda = self._cupy.cuda
        with cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture(cuda.runtime.streamCaptureModeThreadLocal)
            for launch in launches:
                launch()
            graph = stream.end_capture()
        return lambda: graph.launch(cuda.get_current_stream())

    def stopwatch(self, work: Callable[[], None]) -> Callable[[], float]:
        """Queues `work`. The function returned waits for it, and gives its seconds."""
        cuda = self._cupy.cuda
        start, stop = cuda.Event(), cuda.Event()
        start.record()
        work()
        stop.record()

        def seconds() -> float:
            stop.synchronize()
            return float(cuda.get_elapsed_time(start, stop)) / 1e3

        return seconds


def open_device(local_rank: int) -> Device:
    if find_spec("cupy") and os.environ.get("CUPY_CACHE_IN_MEMORY") != "1":
        _check_disk_cache()
    try:
        import cupy
    except ImportError as error:
        raise NoDeviceError("CuPy is not installed (extras cuda12 and cuda13)") from error
    try:
        device = Device(cupy, local_rank % cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:
        raise NoDeviceError(f"CUDA finds no usable GPU ({error})") from error
    if device.architecture < OLDEST_ARCHITECTURE:
        raise NoDeviceError(f"{device.description} is older than sm_{OLDEST_ARCHITECTURE}")
    return device
