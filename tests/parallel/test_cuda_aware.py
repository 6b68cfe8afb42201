"""Libraries that answer as those of Open MPI and MPICH do."""

import ctypes.util
import shutil
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from mgsetup.errors import InputError
from mgsetup.parallel.cuda_aware import OVERRIDE, is_cuda_aware

SOURCE = (
    'bool opal_cuda_support; int built; extern "C" int MPIX_Query_cuda_support() {return built;}'
)
UCX, UCX_CUDA = "/lib/libucp.so.0", "/lib/ucx/libuct_cuda.so.0"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("no g++")
    path = tmp_path_factory.mktemp("mpi") / "libmpi.so"
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return ctypes.CDLL(path)


@pytest.mark.parametrize(
    ("vendor", "major", "query", "switched_on", "loaded", "transports", "expected"),
    [
        ("Open MPI", 4, 0, False, [], "", False),
        ("Open MPI", 4, 1, False, [], "", False),
        ("Open MPI", 4, 1, True, [], "", True),
        ("Open MPI", 4, 1, True, [UCX], "", False),
        ("Open MPI", 4, 1, True, [UCX, UCX_CUDA], "", True),
        ("Open MPI", 4, 1, True, [UCX, UCX_CUDA], "rc,sm", False),
        ("Open MPI", 4, 1, True, [UCX, UCX_CUDA], "rc,cuda_copy", True),
        ("Open MPI", 4, 1, True, [UCX, UCX_CUDA], "^cuda", False),
        ("Open MPI", 5, 0, True, [], "", False),
        ("Open MPI", 5, 1, False, [UCX], "", True),
        ("MPICH", 4, 1, False, [], "", True),
    ],
)
def test_what_the_library_can_do_now_counts(
    library, monkeypatch, vendor, major, query, switched_on, loaded, transports, expected
):
    ctypes.c_int.in_dll(library, "built").value = query
    ctypes.c_bool.in_dll(library, "opal_cuda_support").value = switched_on
    maps = [SimpleNamespace(path=path) for path in loaded]
    monkeypatch.setattr(psutil.Process, "memory_maps", lambda process: maps)
    monkeypatch.setenv("UCX_TLS", transports)
    monkeypatch.delenv(OVERRIDE, raising=False)
    assert is_cuda_aware(library, vendor, (major, 1, 6)) is expected
    monkeypatch.setenv(OVERRIDE, str(int(not expected)))
    assert is_cuda_aware(library, vendor, (major, 1, 6)) is not expected


def test_a_library_without_the_query_and_an_unclear_override(monkeypatch):
    monkeypatch.delenv(OVERRIDE, raising=False)
    assert not is_cuda_aware(ctypes.CDLL(ctypes.util.find_library("m")), "MPICH", (3, 4, 0))
    monkeypatch.setenv(OVERRIDE, "maybe")
    with pytest.raises(InputError, match="must be 0 or 1"):
        is_cuda_aware(None, "MPICH", (3, 4, 0))
