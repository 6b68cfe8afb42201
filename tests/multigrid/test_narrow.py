"""Fixed polynomials for an inverse, and the CG that they precondition in 16 bits."""

from itertools import islice
from unittest.mock import Mock

import numpy as np
import pytest

from mgsetup.actions.mobius.action import Mobius
from mgsetup.actions.staggered.action import Staggered
from mgsetup.lattice.field import combine, like
from mgsetup.lattice.noise import noise
from mgsetup.multigrid import narrow, stretches
from mgsetup.multigrid.narrow import NarrowInverse
from mgsetup.multigrid.solve import solve
from mgsetup.solvers.cg import flexible_cg_steps
from mgsetup.solvers.chebyshev import chebyshev_steps, polynomial_inverse, smoothing_steps
from tests.conftest import backend_named
from tests.reference import staggered
from tests.reference.gauge import gaussian, random_links
from tests.support.engine import deviation, field_of, gauge_on, values_of

DIMS = (4, 4, 4, 4)
HOT = random_links(DIMS, 1, 9.0)
SPECTRUM = np.linspace(0, 3, 7)


def residual_polynomial(steps, backend="cpu"):
    lattice = gauge_on(backend_named(backend), HOT).lattice
    ones = field_of(lattice, np.ones((*lattice.shape, len(SPECTRUM), 2), complex), "double")

    def diagonal(out, source, scale, plus):
        combine(lattice, out, (scale * SPECTRUM, source), *plus)

    x = polynomial_inverse(lattice, diagonal, ones, 3, steps)
    return 1 - SPECTRUM / 3 * values_of(lattice, x)[0, 0, 0, 0, :, 0]


def test_the_first_kind_leaves_chebyshevs_residual(real_backend, monkeypatch):
    polynomial = np.polynomial.Chebyshev.basis(5, [0.3, 3])
    found = residual_polynomial(chebyshev_steps(5, 0.1))
    np.testing.assert_allclose(found, polynomial(SPECTRUM) / polynomial(0), atol=2e-3)
    # Only the rounding of the momenta keeps it from being exact.
    monkeypatch.setattr("mgsetup.solvers.chebyshev.narrow_momentum", float)
    found = residual_polynomial(chebyshev_steps(5, 0.1), real_backend.name)
    np.testing.assert_allclose(found, polynomial(SPECTRUM) / polynomial(0), atol=1e-13)


def test_the_smoother_leaves_the_residual_of_the_fourth_kind():
    angles = np.arcsin(np.sqrt(SPECTRUM / 3))
    expected = np.sinc(13 * angles / np.pi) / np.sinc(angles / np.pi)
    np.testing.assert_allclose(residual_polynomial(smoothing_steps(6)), expected, atol=1e-3)


def test_16_bits_hold_each_momentum_and_its_complement():
    momenta = np.array([step.momentum for step in stretches.POLYNOMIAL])
    np.testing.assert_array_equal(np.float16(1 + momenta) - np.float16(momenta), 1)


def test_flexible_cg_ends_in_as_many_steps_as_there_are_eigenvalues(real_backend):
    lattice, values = gauge_on(real_backend, HOT).lattice, np.array([1e-3, 0.1, 1, 1, 7, 50])
    lengths = iter([1, 1e6, 1e-3, 5, 1])

    def times(factors, field):
        return field_of(lattice, factors * values_of(lattice, field), "double")

    source = gaussian((*lattice.shape, 2, 6), 1)
    fields = {name: field_of(lattice, 0 * source, "double") for name in ("x", "direction")}
    fields["residual"] = field_of(lattice, source, "double")
    maps = (lambda field: times(values, field)), (lambda field: times(next(lengths), field))
    *_, before, last = islice(flexible_cg_steps(lattice, *maps, fields), 5)
    assert last.max() < 1e-4 * before.min()
    assert deviation(values_of(lattice, fields["x"]), source / values) < 1e-5


def test_a_zero_mode_on_one_site_stays_within_16_bits(backend, monkeypatch):
    operator = staggered_on(backend, HOT, 1e-4).parity_form()
    lattice, point = operator.lattice, np.zeros((*DIMS, 3, 3), complex)
    point[0, 0, 0, 0, :, 1] = sizes = np.array([1e15, 1e-15, 0])
    inverse = NarrowInverse(operator, stretches.POLYNOMIAL)
    monkeypatch.setattr(
        type(operator), "normal", lambda _, out, source, scale, plus: combine(lattice, out, *plus)
    )
    found = values_of(lattice, inverse(field_of(lattice, point).part(lattice.halves[0])))
    gains = found[0, 0, 0, 0, :2, 1].real / sizes[:2]
    assert gains.min() > 5 and np.ptp(gains) < 1e-3 * gains.min() and not found[..., 2, :].any()


def staggered_on(backend, links, mass):
    action = Staggered(kind="staggered", mass=mass)
    return action.operator(gauge_on(backend, links), action.targets[0], "auto")


@pytest.fixture
def polynomials(monkeypatch):
    """Counts the 16-bit polynomials that CG applies."""
    monkeypatch.setattr(narrow, "polynomial_inverse", watched := Mock(wraps=polynomial_inverse))
    return watched


def solved_by_cg(backend, mass):
    action, sources = Staggered(kind="staggered", mass=mass), gaussian((*DIMS, 2, 3), 1)
    operator = staggered_on(backend, HOT, mass)
    baseline = action.baseline(operator, action.targets[0])
    found = solve(baseline, field_of(operator.lattice, sources, "double"))
    image = staggered.apply_d(HOT, values_of(operator.lattice, found.x), "staggered", mass)
    assert deviation(image, sources) < 1e-10
    return found.iterations


@pytest.mark.parametrize(("mass", "is_slow"), [(0.02, True), (0.5, False)])
def test_only_a_slow_cg_goes_on_in_16_bits(backend, polynomials, mass, is_slow):
    iterations = solved_by_cg(backend, mass)
    narrow_share = polynomials.call_count * len(stretches.POLYNOMIAL) / iterations
    pays = is_slow and backend.lowest_precision == "half"
    assert narrow_share > 0.8 if pays else narrow_share == 0
    assert iterations < 3 * solved_by_cg(backend_named("cpu"), mass)


def test_cg_does_without_a_polynomial_that_overflows(polynomials, monkeypatch):
    monkeypatch.setattr(narrow, "BOUND_MARGIN", 0.3)
    with np.errstate(all="ignore"):
        iterations = solved_by_cg(backend_named("emulated"), 0.02)
    assert polynomials.call_count == 1 and iterations < 2 * solved_by_cg(backend_named("cpu"), 0.02)


def test_cg_gives_up_a_polynomial_that_stalls(monkeypatch):
    useless = Mock(side_effect=lambda lattice, operator, source, *_: noise_like(lattice, source))
    monkeypatch.setattr(narrow, "polynomial_inverse", useless)
    monkeypatch.setattr(stretches, "STALLED_TERMS", 500)
    plain = solved_by_cg(backend_named("cpu"), 0.1)
    assert 500 < solved_by_cg(backend_named("emulated"), 0.1) - plain < 1100


def noise_like(lattice, field):
    return noise(lattice, field.sites, field.components, range(field.vectors), field.precision, 1)


def test_cg_has_its_links_before_batches_are_sized(backend):
    operator = staggered_on(backend, HOT, 0.1)
    Staggered(kind="staggered", mass=0.1).baseline(operator, {"mass": 0.1})
    assert set(operator.links._held) == {"double", "single", backend.lowest_precision}


def test_domain_walls_go_on_in_16_bits(backend, polynomials, monkeypatch):
    monkeypatch.setattr(stretches, "SLOW_STRETCH", 8)  # So small a lattice is never slow.
    action = Mobius(kind="mobius", mass=0.001, m5=1.8, ls=2, b=1.5, c=0.5)
    links = random_links((2, 2, 4, 4), 1, 9.0)
    operator = action.operator(gauge_on(backend, links), action.targets[0], "auto")
    source = field_of(operator.lattice, gaussian((4, 4, 2, 2, 1, 24), 1), "double")
    found = solve(action.baseline(operator, action.targets[0]), source, 1e-6)
    operator.at("double").apply(image := like(operator.lattice, source), found.x)
    assert deviation(*(values_of(operator.lattice, each) for each in (image, source))) < 1e-6
    assert polynomials.called == (backend.lowest_precision == "half")
