"""Runs the CUDA back end without a GPU: wrapped NumPy arrays, and the .cu sources compiled by g++.

This checks indexing, layouts and launch arguments. It says nothing about PTX, races or speed.
"""

import ctypes
import mmap
import os
import platform
import shutil
import subprocess
import tempfile
import threading
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import xxhash

from mgsetup.kernels.cuda.backend import CudaBackend
from mgsetup.kernels.cuda.sources import SOURCE_FOLDER, without_comments
from tests.emulator.arrays import DeviceArray

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / "mgsetup-emulated-kernels"
HEADER = (HERE / "cuda_on_host.h").read_text()
INTRINSICS = without_comments((SOURCE_FOLDER / "intrinsics.cuh").read_text(encoding="utf-8"))
TWINS = {
    without_comments((SOURCE_FOLDER / twin.name).read_text("utf-8")): twin.read_text("utf-8")
    for twin in HERE.glob("*.cuh")
}
"""Further headers with PTX, which include none, and what stands for each here."""
FLAGS = ["-std=c++17", "-fPIC", "-w", "-fno-strict-aliasing", "-fvisibility-inlines-hidden"]


def built(name, source, *flags):
    if not (path := CACHE / name).exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            (Path(folder) / "source").write_text(source, encoding="utf-8")
            command = ["g++", *FLAGS, *flags, f"-I{HERE}", "source", "-o", name]
            subprocess.run(command, cwd=folder, check=True)
            (Path(folder) / name).replace(path)
    return path


def library(source, *flags):
    name = xxhash.xxh3_128_hexdigest((HEADER + source).encode())
    return built(f"{name}.so", source, "-shared", *flags, "-xc++")


def precompiled_header():
    """The flags that include it. Parsing <math.h> would take most of a small kernel's time."""
    name = xxhash.xxh3_128_hexdigest(HEADER.encode())
    return "-include", built(f"{name}.h.gch", HEADER, "-xc++-header").with_suffix("")


class FileInbox:
    """An `Inbox` in a mapped file. Kernels end as they are launched, so marks need nothing."""

    def __init__(self, size):
        self._file, self._others = tempfile.NamedTemporaryFile(), []  # noqa: SIM115
        os.truncate(self._file.name, size)
        self.handle = self._file.name
        self.memory = DeviceArray(self._mapped(self.handle))

    def _mapped(self, path):
        with Path(path).open("r+b") as file:
            return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)

    def open(self, rank, handle):
        self._others.append(other := self._mapped(handle))
        return other.ctypes.data - self.memory.memory.ctypes.data

    def mark(self, slot):
        pass

    def wait_for(self, rank, slot):
        pass


class EmulatedDevice:
    description = "CUDA emulated on the CPU"
    location = "host"
    architecture = peak_bytes = 0
    inbox = FileInbox

    def __init__(self):
        self._turn = threading.Lock()
        native = ["-mf16c"] if platform.machine() == "x86_64" else []
        runtime = library((HERE / "runtime.cpp").read_text(), "-O2", *native)
        ctypes.CDLL(str(runtime), ctypes.RTLD_GLOBAL)

    def empty(self, shape, dtype):
        # All bits set is NaN, which shows any read of memory that nothing wrote.
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(255)
        self.peak_bytes = max(self.peak_bytes, array.nbytes)
        return DeviceArray(array)

    def staging(self, shape, dtype):
        return self.empty(shape, dtype).memory

    def memory_at(self, address, size):
        return DeviceArray(np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8))

    def stream_handle(self):
        return 0

    def zero(self, array):
        array.fill(0)

    def address(self, array):
        assert array.flags.c_contiguous
        return array.memory.ctypes.data

    def to_device(self, array):
        if isinstance(array, DeviceArray):
            return array if array.flags.c_contiguous else array.copy()
        return DeviceArray(np.array(array, order="C"))

    def adopt(self, array):
        assert isinstance(array, DeviceArray)
        return array

    def to_host(self, array):
        return array.get()

    def synchronize(self):
        pass

    def side_stream(self):
        return nullcontext()

    serving = side_stream
    give_back = synchronize

    def free_bytes(self):
        return 1 << 32

    def compile(self, source, name):
        assert INTRINSICS in source
        # A private namespace keeps each library's templates and shared memory to itself.
        body = source.replace(INTRINSICS, "").replace('extern "C" __global__', "")
        for header, twin in TWINS.items():
            body = body.replace(header, twin)
        host_source = f"""
            namespace {{ using ::fma; using ::operator+; using ::operator-; using ::operator*;
            {body} }}
            extern "C" int launch(const void* packed, int size, int blocks, int threads) {{
              return launch_kernel({name}, packed, size, blocks, threads);
            }}"""
        entry = ctypes.CDLL(str(library(host_source, "-O0", *precompiled_header()))).launch

        def launch(blocks, threads, arguments):
            assert 0 < threads <= 1024
            with self._turn:
                assert entry(arguments, len(arguments), blocks, threads) == 0, "wrong struct size"

        return launch

    def graph(self, launches):
        return lambda: [launch() for launch in launches]

    def stopwatch(self, work):
        started = time.perf_counter()
        work()
        seconds = time.perf_counter() - started
        return lambda: seconds


def emulated_backend():
    if not shutil.which("g++"):
        pytest.skip("emulating CUDA needs g++")
    return CudaBackend(EmulatedDevice())
