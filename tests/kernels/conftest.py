import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="package")
def _serial_blas():
    """The twins' matrices are small, and on a busy machine BLAS threads slow them a hundredfold."""
    with threadpool_limits(1):
        yield
