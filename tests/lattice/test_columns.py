from math import prod

import numpy as np
import pytest

from mgsetup.lattice.columns import SLICE_BYTES, column_for, in_columns
from mgsetup.lattice.field import like
from mgsetup.lattice.geometry import COLUMN, Lattice
from tests.actions.examples import EXAMPLES
from tests.conftest import backend_named
from tests.reference.gauge import gaussian, random_links
from tests.support.engine import field_of, gauge_on, values_of


@pytest.mark.parametrize(
    ("local", "sites", "expected"),
    [
        ((32, 32, 32, 64), prod(COLUMN), None),
        ((4, 4, 4, 64), 64, None),
        ((24, 24, 24, 48), 512, (8, 8, 8)),
        ((24, 24, 24, 48), 1152, (24, 8, 6)),
        ((4, 32, 32, 8), 256, (4, 8, 8)),
        ((22, 22, 22, 8), 0.5, (1, 1, 1)),
    ],
)
def test_a_column_fits_and_has_small_faces(local, sites, expected):
    assert column_for(local, int(SLICE_BYTES / sites)) == expected


def test_each_column_is_finished_in_the_order_of_time():
    lattice = Lattice((8, 4, 6, 4), backend_named("cpu"))
    odd = lattice.halves[1]
    sites = in_columns(lattice, odd, (4, 2, 3))
    assert sorted(sites) == list(odd)
    t, z, y, x = np.reshape(np.unravel_index(lattice.order[sites], lattice.shape), (4, 8, 4, -1))
    assert (t == np.arange(4)[:, None]).all()
    assert not np.ptp([x // 4, y // 2, z // 3], axis=(2, 3)).any()


@pytest.mark.parametrize(("name", "cut"), [("mobius", ""), ("zmobius", "t"), ("hisq", "")])
def test_the_order_changes_no_bit(backend, monkeypatch, name, cut):
    gauge = gauge_on(backend, random_links((4, 2, 2, 4), 3, 0.3), cut)
    operator, lattice = EXAMPLES[name].operator(gauge).at("single"), gauge.lattice
    source = field_of(lattice, gaussian((*lattice.shape, 2, operator.shape.components), 0))

    def applied():
        operator.apply(out := like(lattice, source), source)
        return values_of(lattice, out)

    stored = applied()
    monkeypatch.setattr("mgsetup.lattice.halo.column_for", lambda local, site_bytes: (2, 2, 1))
    np.testing.assert_array_equal(applied(), stored)
