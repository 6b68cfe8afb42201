import numpy as np
import pytest

from mgsetup.actions.wilson.operator import WilsonParameters, wilson_operator
from mgsetup.lattice.field import like
from mgsetup.lattice.heatbath import quenched_gauge
from mgsetup.lattice.noise import noise
from tests.conftest import backend_named
from tests.support.engine import CLOVER


def test_fields_past_two_to_the_31_entries():
    """On the last sites of a 17 GB field, offsets overflow 32 bits."""
    backend = backend_named("cuda")
    if backend.free_bytes() < 45e9:
        pytest.skip("needs 45 GB of GPU memory")

    operator = wilson_operator(
        quenched_gauge(backend, (32, 32, 32, 48), 6.0, 1, 1), WilsonParameters(**CLOVER)
    )
    lattice, tails = operator.lattice, []
    last = backend.to_device(np.arange(lattice.volume - 64, lattice.volume, dtype=np.int32))
    for vectors in (range(116), range(115, 116)):
        source = noise(lattice, lattice.all, 12, vectors, "single", 1)
        out = like(lattice, source)
        operator.apply(out, source)
        tails.append(backend.to_host(backend.unload(out, last))[:, -1])
        assert (out.data.size // 2 > 2**31) == (len(vectors) > 1)
    np.testing.assert_array_equal(*tails)
