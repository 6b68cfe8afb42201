import pytest

from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.covariant import CovariantShifts, spatially_smeared
from tests.reference import smearing as twin
from tests.reference.gauge import gaussian, random_links
from tests.reference.wilson import hopping_links
from tests.support.engine import deviation, field_of, gauge_on, values_of

LINKS = random_links((4, 3, 2, 4), 1, 0.4)
ANGLES = (0.3, -0.2, 0.5, 1.0)


@pytest.mark.parametrize(
    ("cut", "spread", "spins"), [("", False, 4), ("xzt", True, 1), ("yt", False, 4)]
)
def test_shifts(backend, cut, spread, spins):
    gauge, psi = gauge_on(backend, LINKS, cut), gaussian((4, 2, 3, 4, 3, spins, 3), 2)
    shifts = CovariantShifts(gauge, Boundary(ANGLES, spread))
    source, phased = field_of(gauge.lattice, psi, "double"), hopping_links(LINKS, 1, ANGLES, spread)
    for direction in range(8):
        found = values_of(gauge.lattice, shifts.shift(source, direction))
        assert deviation(found, twin.shift(phased, psi, direction)) < 1e-14


@pytest.mark.parametrize(("cut", "stout_steps"), [("", 0), ("xt", 2)])
def test_gaussian_smearing(backend, cut, stout_steps):
    gauge, psi = gauge_on(backend, LINKS, cut), gaussian((4, 2, 3, 4, 2, 4, 3), 2)
    shifts = CovariantShifts(spatially_smeared(gauge, stout_steps, 0.12), Boundary(ANGLES))
    found = shifts.smear(field_of(gauge.lattice, psi, "double"), 3, 0.4)
    links = hopping_links(twin.spatial_stout(LINKS, stout_steps, 0.12), 1, ANGLES)
    assert deviation(values_of(gauge.lattice, found), twin.smear(links, psi, 3, 0.4)) < 1e-13
    assert (backend.to_host(gauge.links) == LINKS).all()
