"""Shared fixtures. The back ends are the CPU, the CUDA sources emulated on it, and a real GPU."""

import os
from functools import cache

import pytest

from mgsetup.kernels import BackendUnavailableError, open_backend
from tests.support.campaign import AWKWARD, PYTHON_PATH, Campaign
from tests.support.case import Case
from tests.support.slurm_cluster import one_node_cluster, why_not


@cache
def backend_named(name):
    if name == "emulated":
        from tests.emulator.device import emulated_backend

        return emulated_backend()
    try:
        return open_backend(name)
    except BackendUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["cpu", "emulated", "cuda"])
def backend(request):
    if request.param == "emulated" and request.node.get_closest_marker("large"):
        pytest.skip("too slow to emulate")
    return backend_named(request.param)


@pytest.fixture(params=["cpu", "cuda"])
def real_backend(request):
    return backend_named(request.param)


@pytest.fixture(params=["cuda"])
def cupy(request):
    """Its parameter lets `-k cuda` find the tests that only a GPU can run."""
    backend_named(request.param)
    return pytest.importorskip("cupy")


@pytest.fixture
def case(tmp_path, monkeypatch):
    """Syncing would take most of a small run's time; the storage tests check it."""
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    return Case(tmp_path)


@pytest.fixture
def campaign(tmp_path, monkeypatch):
    """In a folder whose name would trip any careless quoting."""
    monkeypatch.setenv("PYTHONPATH", PYTHON_PATH)
    return Campaign(tmp_path / AWKWARD)


@pytest.fixture(scope="module")
def shared_cluster():
    if reason := why_not():
        (pytest.fail if os.environ.get("MGSETUP_REQUIRE_ALL_TESTS") == "1" else pytest.skip)(reason)
    with one_node_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    for name, value in shared_cluster.environment.items():
        monkeypatch.setenv(name, value)
    return shared_cluster


def pytest_terminal_summary(terminalreporter):
    if not os.environ.get("MGSETUP_TEST_DATA"):
        terminalreporter.write_line(
            "MGSETUP_TEST_DATA is not set, so the outside references are skipped: "
            "other programs' gauge files, plaquettes and correlators",
            yellow=True,
        )


def pytest_configure(config):
    config.addinivalue_line("markers", "large: too slow for the emulated CUDA back end")
