import numpy as np
import pytest

from mgsetup.kernels.records import Products
from tests.kernels.harness import assert_close
from tests.reference.gauge import gaussian


@pytest.mark.parametrize(
    ("lefts", "rights", "sums", "conjugate"),
    [(144, 144, 19, True), (144, 144, 9, False), (5, 36, 2, False), (576, 576, 70, True)],
)
def test_site_products(backend, lefts, rights, sums, conjugate):
    random = np.random.default_rng(0)
    left, right, weights = (
        gaussian((21, lefts), 1),
        gaussian((21, rights), 2),
        gaussian((sums, 7), 3),
    )
    first, second = (random.integers(n, size=(sums, 7), dtype=np.int32) for n in (lefts, rights))
    products = Products(*map(backend.to_device, (first, second, weights)), conjugate)
    found = backend.site_products(backend.to_device(left), backend.to_device(right), products)
    expected = weights * left[:, first] * (right.conj() if conjugate else right)[:, second]
    assert_close(backend.to_host(found), expected.sum(axis=-1), "double")
