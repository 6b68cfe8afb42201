"""A cache of compiled kernels that is damaged, full or closed costs only a compilation."""

import functools
import os
import resource
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import numba
import pytest

from mgsetup.kernels.cuda.cache import Binaries
from mgsetup.kernels.cuda.device import open_device
from mgsetup.kernels.cuda.sources import source_text
from mgsetup.kernels.cuda.tuner import Tuner
from tests.support.case import flip_bit

SOURCE = """
from mgsetup.kernels.cpu.jit import kernel

@kernel
def twice(number):
    return 2 * number
"""


@contextmanager
def room_for(size):
    """No file of this process can grow further."""
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
    try:
        with patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Gives the kernel as a new process would have it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (file := tmp_path / "twice.py").write_text(SOURCE)

    def imported():
        names = {"__name__": __name__}
        exec(compile(SOURCE, file, "exec"), names)
        return names["twice"]

    return imported


def is_cached(kernel):
    assert (kernel(1.25), kernel(4)) == (2.5, 8)
    return not kernel.stats.cache_misses


@pytest.mark.parametrize("ending", ["nbi", "1.nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_numba_mends_a_truncated_file(new_kernel, tmp_path, ending, kept):
    assert not is_cached(new_kernel())
    [file] = tmp_path.rglob(f"*.{ending}")
    os.truncate(file, kept)
    assert not is_cached(new_kernel())
    assert is_cached(new_kernel())


def test_numba_with_room_for_an_index_but_not_for_its_code(new_kernel, tmp_path):
    assert new_kernel()(4) == 8
    [index] = tmp_path.rglob("*.nbi")
    index.unlink()
    with room_for(2000):
        assert new_kernel()(1.25) == 2.5
    assert not is_cached(new_kernel())
    assert is_cached(new_kernel())


def test_numba_without_any_folder(new_kernel, tmp_path, monkeypatch):
    (tmp_path / "__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "__pycache__"))
    assert not is_cached(new_kernel())
    assert not is_cached(new_kernel())


@pytest.fixture
def cupy(tmp_path, monkeypatch):
    """Has a GPU, and like the real one fails to compile where it cannot store the result."""

    def compile_kernel():
        if os.environ.get("CUPY_CACHE_IN_MEMORY") != "1":
            (tmp_path / "kernels" / "cubin").write_bytes(bytes(100))
        fake.compiled += 1

    fake = MagicMock(compiled=0, __spec__=sys.__spec__)
    fake.memoize.return_value = functools.cache
    fake.cuda.runtime.getDeviceCount.return_value = 1
    fake.cuda.Device.return_value.compute_capability = "90"
    fake.RawKernel.return_value.compile = compile_kernel
    monkeypatch.setitem(sys.modules, "cupy", fake)
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "0")
    return fake


def test_cupy_keeps_its_cache_until_the_disk_fills(cupy, tmp_path):
    device = open_device(0)
    device.compile("source", "name")
    assert [file.name for file in (tmp_path / "kernels").iterdir()] == ["cubin"]
    with room_for(0):
        device.compile("source", "name")
    assert cupy.compiled == 2


@pytest.mark.parametrize("fault", [None, "damaged", "refused", "another GPU"])
def test_a_kernel_compiled_ahead_is_loaded_or_else_left_to_cupy(cupy, tmp_path, monkeypatch, fault):
    monkeypatch.setenv("MGSETUP_CACHE", str(tmp_path / "ours"))
    source, module = source_text("gather", {"WORD_BYTES": 4}), cupy.cuda.Module.return_value
    binaries = Binaries(80 if fault == "another GPU" else 90)
    assert binaries.add(source) and not binaries.add(source)
    if fault == "damaged":
        flip_bit(binaries.path(source))
    if fault == "refused":
        module.load.side_effect = RuntimeError("CUDA_ERROR_INVALID_IMAGE")
    open_device(0).compile(source, "gather")(2, 32, bytes(8))
    launched = cupy.RawKernel.return_value if fault else module.get_function.return_value
    assert launched.call_args.args[:2] == ((2,), (32,)) and cupy.compiled == bool(fault)
    loaded = [each.args[0][:4] for each in module.load.call_args_list]
    assert loaded == [b"\x7fELF"] * (fault in (None, "refused"))


@pytest.mark.parametrize("fault", ["full", "closed"])
def test_cupys_own_kernels_avoid_a_cache_that_cannot_be_written(cupy, tmp_path, fault):
    if fault == "closed":
        (tmp_path / "kernels").touch()
    with room_for(0 if fault == "full" else 1 << 30):
        open_device(0)
        cupy.RawKernel().compile()
    assert cupy.compiled == 1 and os.path.isdir(os.environ["CUPY_CACHE_DIR"])  # noqa: PTH112


def test_the_tuner_leaves_nothing_on_a_full_disk(tmp_path):
    clock = SimpleNamespace(description="a GPU", stopwatch=lambda trial: trial)
    with room_for(0):
        assert Tuner(clock, tmp_path).choose("hop", [lambda: 2, lambda: 1], None) == 1
    assert list(tmp_path.iterdir()) == []
