"""Back ends for the tests: the CPU, the CUDA sources emulated on the CPU, and a real GPU."""

from functools import cache

import pytest

from mgsetup.kernels import BackendUnavailableError, open_backend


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


def pytest_configure(config):
    config.addinivalue_line("markers", "large: too slow for the emulated CUDA back end")
