"""The fine operator, against the reference and against physics."""

import numpy as np
import pytest

from mgsetup.errors import InputError
from mgsetup.lattice.field import like
from mgsetup.lattice.gauge import stout_smeared
from mgsetup.operators.even_odd import EvenOdd
from tests.reference import gauge as twin_gauge
from tests.reference import wilson as twin
from tests.support.engine import (
    CLOVER,
    EVERYTHING,
    applied,
    deviation,
    field_of,
    gauge_on,
    operator_on,
    spinors,
    values_of,
)

DIMS = (4, 2, 6, 4)
LINKS = twin_gauge.random_links(DIMS, 3, 0.3)
FREE = twin_gauge.random_links(DIMS, 0, 0)
TOLERANCE = {"double": 1e-13, "single": 1e-6, "mixed": 1e-3, "half": 2e-3}


@pytest.mark.parametrize("accuracy", TOLERANCE)
@pytest.mark.parametrize(
    "action",
    [{"kappa": 0.12, "mu": -0.1}, EVERYTHING, {**EVERYTHING, "spread": True, "mu_odd_shift": -0.2}],
    ids=str,
)
def test_the_operator_equals_the_reference(real_backend, action, accuracy):
    operator, psi = operator_on(real_backend, LINKS, **action).at(accuracy), spinors(LINKS, 3)
    for dagger in (False, True):
        expected = twin.apply_m(LINKS, psi, dagger=dagger, **action)
        assert deviation(applied(operator, psi, dagger), expected) < TOLERANCE[accuracy]


@pytest.mark.parametrize("cut", ["x", "y", "z", "t", "xyzt"])
@pytest.mark.parametrize("accuracy", ["double", "half"])
def test_a_forced_partition_changes_no_bit(backend, cut, accuracy):
    psi = spinors(LINKS, 3)
    whole, parted = (operator_on(backend, LINKS, c, **EVERYTHING).at(accuracy) for c in ("", cut))
    np.testing.assert_array_equal(applied(parted, psi), applied(whole, psi))


def test_gamma5_hermiticity_flips_the_twist(real_backend):
    left, right = spinors(LINKS, 1, 1), spinors(LINKS, 1, 2)
    plus, minus = (operator_on(real_backend, LINKS, **CLOVER, mu=mu).at("double") for mu in (1, -1))
    forward = np.vdot(left, twin.GAMMA5 @ applied(plus, right))
    assert forward == pytest.approx(np.vdot(twin.GAMMA5 @ applied(minus, left), right), rel=1e-12)


def plane_wave(action):
    """A wave that suits the action's boundary, and what H does to its spin on unit links."""
    modes = 2 * np.pi * np.array([1, 0, 2, -1]) / DIMS
    momentum = modes + np.pi * np.array(action["angles"]) / DIMS
    carried = modes if action.get("spread") else momentum
    phase = np.tensordot(carried[::-1], np.indices(DIMS[::-1]), 1)
    wave = np.exp(1j * phase)[..., None, None, None] * twin_gauge.gaussian((1, 4, 3), 0)
    weights = [1 / action["anisotropy"]] * 3 + [1]
    terms = zip(weights, momentum, twin.GAMMA, strict=True)
    return wave, sum(2 * w * (np.cos(p) * np.eye(4) - 1j * np.sin(p) * g) for w, p, g in terms)


@pytest.mark.parametrize("spread", [False, True])
def test_plane_waves_on_unit_links(real_backend, spread):
    action = {**EVERYTHING, "spread": spread}
    wave, hop = plane_wave(action)
    symbol = np.eye(4) + action["kappa"] * (2j * action["mu"] * twin.GAMMA5 - hop)
    found = applied(operator_on(real_backend, FREE, **action).at("double"), wave)
    assert deviation(found, symbol @ wave) < 1e-13


def even_odd(operator, psi):
    system = EvenOdd(operator)
    source = field_of(operator.lattice, psi, operator.precision).part(system.kept)
    return values_of(operator.lattice, system.apply(source))


def test_rho_on_unit_links(real_backend):
    action = {**EVERYTHING, "mu": 0, "rho": 0.3, "symmetric": False}
    wave, hop = plane_wave(action)
    wave *= twin.parity_mask(wave.shape, 0)[..., None, None, None]
    symbol = 1.3 * np.eye(4) - action["kappa"] ** 2 * hop @ hop
    found = even_odd(operator_on(real_backend, FREE, **action).at("double"), wave)
    assert deviation(found, symbol @ wave) < 1e-13


@pytest.mark.parametrize(
    "form",
    [
        {"parity": 0, "symmetric": True},
        {"parity": 1, "symmetric": True},
        {"parity": 0, "symmetric": False},
        {"parity": 1, "symmetric": False, "rho": 0.25},
    ],
    ids=str,
)
def test_even_odd_forms_and_their_normal_operators(real_backend, form):
    action, psi = {**CLOVER, "mu": 0.1}, spinors(LINKS, 2)
    links, term = twin.hopping_links(LINKS), twin.site_term(LINKS, **action)
    expected = twin.apply_even_odd(links, term, psi, kappa=action["kappa"], **form)
    squared = twin.apply_even_odd(links, term, expected, kappa=action["kappa"], dagger=True, **form)
    fine = operator_on(real_backend, LINKS, "zt", **action, **form)
    assert deviation(even_odd(fine.at("double"), psi), expected) < 1e-13
    system = EvenOdd(fine.at("double"))
    source = field_of(fine.lattice, expected, "double").part(system.kept)
    system.reduced_adjoint(out := like(fine.lattice, source), source)
    assert deviation(values_of(fine.lattice, out), squared) < 1e-13
    for accuracy in ("single", "half"):
        operator = fine.at(accuracy)
        source = field_of(fine.lattice, psi, operator.precision).part(EvenOdd(fine).kept)
        out = like(fine.lattice, source)
        operator.normal(out, source)
        assert deviation(values_of(fine.lattice, out), squared) < 2 * TOLERANCE[accuracy]


def test_links_that_are_not_quite_unitary_are_never_compressed(real_backend):
    rounded, psi = LINKS.astype(np.complex64).astype(complex), spinors(LINKS, 1)
    found = applied(operator_on(real_backend, rounded, **CLOVER).at("double"), psi)
    assert deviation(found, twin.apply_m(rounded, psi, **CLOVER)) < 1e-13
    with pytest.raises(InputError, match="links = 12"):
        operator_on(real_backend, rounded, **CLOVER, links=12)


def smeared(backend, links, steps, cut=""):
    return backend.to_host(stout_smeared(gauge_on(backend, links, cut), steps, 0.1).links)


def test_stout_smearing_equals_the_reference(real_backend):
    expected = twin_gauge.stout(twin_gauge.stout(LINKS, 0.1), 0.1)
    assert deviation(smeared(real_backend, LINKS, 2, "xt"), expected) < 1e-13


def test_stout_smearing_damps_a_weak_transverse_wave_as_in_free_theory(real_backend):
    momentum = 2 * np.pi / DIMS[2]
    field = 1e-5 * np.cos(momentum * np.arange(DIMS[2]))[:, None, None]
    links = FREE.copy()
    links[..., 0, 0, 0], links[..., 0, 1, 1] = np.exp(1j * field), np.exp(-1j * field)
    found = np.angle(smeared(real_backend, links, 1)[0, :, :1, :1, 0, 0, 0])
    assert deviation(found, (1 - 0.1 * 4 * np.sin(momentum / 2) ** 2) * field) < 1e-8


def test_a_built_in_time_sign_is_taken_out(real_backend):
    signed = LINKS.copy()
    signed[-1, ..., 3, :, :] *= -1
    gauge = gauge_on(real_backend, signed)
    assert gauge.had_time_sign
    np.testing.assert_array_equal(real_backend.to_host(gauge.links), LINKS)
