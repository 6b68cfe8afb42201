import numpy as np
import pytest

from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.ghost import extend, extract, inject
from tests.reference.gauge import gaussian

DIMS = (3, 2, 1, 4)


@pytest.mark.parametrize("depth", [1, 2, 5])
@pytest.mark.parametrize("site", [(4, 3, 3), (8, 14, 14)], ids=["gauge", "coarse"])
@pytest.mark.parametrize("cut", ["y", "xt", "xyzt"])
def test_ghosts_wrap_around_with_their_corners(real_backend, cut, site, depth):
    if depth > 2 and site[0] == 8:
        site = (8, 2, 2)
    links = gaussian((*DIMS[::-1], *site), 0)
    lattice = Lattice(DIMS, real_backend, forced_partition=tuple(a in cut for a in "xyzt"))
    extended, depths = extend(lattice, real_backend.to_device(links), depth)
    assert depths == tuple(depth * (axis in cut) for axis in "xyzt")
    widths = [(pad, pad) for pad in depths[::-1]] + [(0, 0)] * 3
    np.testing.assert_array_equal(real_backend.to_host(extended), np.pad(links, widths, "wrap"))


def test_injecting_undoes_extracting(real_backend):
    links = gaussian((*DIMS[::-1], 4, 3, 3), 0)
    emptied = links.copy()
    emptied[:, :, :, 1:] = 0
    target = real_backend.to_device(emptied)
    inject(target, 0, 1, extract(real_backend.to_device(links), 0, 1, 2))
    np.testing.assert_array_equal(real_backend.to_host(target), links)
