"""The doublet, the exponential clover term and open boundaries, on every back end."""

import numpy as np
import pytest

from mgsetup.errors import InputError
from mgsetup.lattice.covariant import CovariantShifts
from mgsetup.lattice.field import like
from mgsetup.operators.even_odd import EvenOdd
from tests.actions.examples import EXAMPLES
from tests.conftest import backend_named
from tests.reference.gauge import gaussian, random_links
from tests.support.engine import applied, deviation, field_of, gauge_on, values_of

LINKS = random_links((2, 2, 2, 6), 3, 0.3)
"""Its odd sites begin within a GPU's group of sites."""
TOLERANCE = {"double": 1e-13, "single": 2e-6, "mixed": 2e-3, "half": 4e-3}


def operator_of(backend, name, cut=""):
    return EXAMPLES[name].operator(gauge_on(backend, EXAMPLES[name].links(LINKS), cut))


def noise(name, vectors):
    return gaussian((*LINKS.shape[:4], vectors, *EXAMPLES[name].action.shape.axes), 1)


def even_odd_results(operator, psi):
    system, lattice = EvenOdd(operator), operator.lattice
    source = field_of(lattice, psi, operator.precision)
    kept = system.reduce(source).part(system.kept)
    system.normal(normal := like(lattice, kept), kept, 0.5, [(2, kept)])
    system.reduced_adjoint(adjoint := like(lattice, kept), kept)
    return [values_of(lattice, field) for field in (kept, normal, adjoint)]


@pytest.mark.parametrize(
    ("name", "accuracy", "vectors", "cut"),
    [
        ("open-exponential", "double", 1, "t"),
        ("open-clover", "mixed", 1, ""),
        ("doublet-clover", "mixed", 1, ""),
        ("doublet-shifted", "single", 9, "xt"),
        ("doublet-of-everything", "double", 2, "zt"),
        ("doublet-of-everything", "half", 3, ""),
    ],
)
def test_every_accuracy_equals_the_twin_and_the_cpu(backend, name, accuracy, vectors, cut):
    operator, psi = operator_of(backend, name, cut).at(accuracy), noise(name, vectors)
    for dagger in (False, True):
        expected = EXAMPLES[name].twin(EXAMPLES[name].links(LINKS), psi, dagger=dagger)
        assert deviation(applied(operator, psi, dagger), expected) < TOLERANCE[accuracy]
    exact = even_odd_results(operator_of(backend_named("cpu"), name).at("double"), psi)
    for found, expected in zip(even_odd_results(operator, psi), exact, strict=True):
        assert deviation(found, expected) < TOLERANCE[accuracy]


@pytest.mark.parametrize("name", ["odd-shift", "doublet-of-everything"])
def test_the_mirror_image_gives_the_adjoint(real_backend, name):
    operator, psi = operator_of(real_backend, name).at("double"), noise(name, 1)
    signs = operator.mirror_signs.reshape(operator.shape.axes)
    mirrored = signs * applied(operator.mirror_image(), signs * psi)
    assert deviation(mirrored, applied(operator, psi, dagger=True)) < 1e-13


@pytest.mark.parametrize("name", ["open-clover", "exponential", "doublet-clover"])
def test_a_retuned_operator_equals_a_new_one(real_backend, name):
    action, gauge = EXAMPLES[name].action, gauge_on(real_backend, EXAMPLES[name].links(LINKS))
    operator = EXAMPLES[name].operator(gauge).at("double")
    points = [{"kappa": 0.11, "mubar": 0.1, "epsbar": 0.2}, {"kappa": 0.1, "mu": 0.3}]
    for point in (action.targets[0], *points):
        operator, new = operator.retuned(point), action.operator(gauge, point, "auto").at("double")
        psi = gaussian((*LINKS.shape[:4], 1, *new.shape.axes), 1)
        assert deviation(applied(operator, psi), applied(new, psi)) < 1e-14
        results = even_odd_results(operator, psi), even_odd_results(new, psi)
        assert deviation(*map(np.array, results)) < 1e-13


def test_a_doublet_is_shifted_flavour_by_flavour(backend):
    gauge, psi = gauge_on(backend, LINKS), noise("doublet", 1)
    shifts, lattice = CovariantShifts(gauge, EXAMPLES["doublet"].action.boundary), gauge.lattice
    both, apart = (
        values_of(lattice, shifts.shift(field_of(lattice, values, "double"), 3))
        for values in (psi, psi[..., 0, :, :, :])
    )
    np.testing.assert_array_equal(both.ravel(), apart.ravel())


@pytest.mark.parametrize("name", ["odd-shift", "doublet-shifted"])
def test_a_shift_on_odd_sites_needs_even_extents(real_backend, name):
    with pytest.raises(InputError, match="extents are all even"):
        EXAMPLES[name].operator(gauge_on(real_backend, random_links((3, 2, 2, 2), 1)))


def test_a_singular_doublet_is_refused(real_backend):
    action, point = EXAMPLES["doublet"].action, {"kappa": 0.125, "mubar": 0.0, "epsbar": 4.0}
    with pytest.raises(InputError, match=r"singular.*epsbar"):
        action.operator(gauge_on(real_backend, LINKS), point, "auto")
