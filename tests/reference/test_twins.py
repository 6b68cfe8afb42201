"""The twins against physics, since everything else is tested against them."""

import numpy as np
from numpy.testing import assert_allclose

from tests.reference import coarse, gauge, noise, wilson

DIMS, BLOCK, KAPPA = (4, 2, 2, 6), (2, 1, 2, 2), 0.12
TERM = {"kappa": KAPPA, "csw_space": 1.5, "csw_time": 0.9, "mu": 0.2}
HOPPING = {"anisotropy": 1.3, "angles": (0.2, 0, -0.5, 1)}
LINKS = gauge.random_links(DIMS, 0, 0.4)
PSI, CHI = gauge.gaussian((2, *DIMS[::-1], 2, 4, 3), 1)


def _m(psi, links=LINKS, **changes):
    return wilson.apply_m(links, psi, **TERM | HOPPING | changes)


def test_the_gammas_form_a_clifford_algebra():
    products = wilson.GAMMA[:, None] @ wilson.GAMMA
    assert_allclose(products + products.swapaxes(0, 1), np.multiply.outer(2 * np.eye(4), np.eye(4)))
    assert_allclose(wilson.GAMMA5, np.diag([1, 1, -1, -1]))


def test_gauge_covariance():
    transform = gauge.random_transform(DIMS, 2)
    moved = gauge.transform_links(LINKS, transform)
    assert_allclose(gauge.plaquette(moved), gauge.plaquette(LINKS))
    smeared = gauge.stout(LINKS, 0.1)
    assert gauge.plaquette(smeared) > gauge.plaquette(LINKS)
    assert_allclose(gauge.stout(moved, 0.1), gauge.transform_links(smeared, transform))
    image = _m(gauge.transform_spinors(PSI, transform), moved)
    assert_allclose(image, gauge.transform_spinors(_m(PSI), transform))


def test_the_adjoint_and_gamma5_hermiticity():
    assert_allclose(np.vdot(CHI, _m(PSI)), np.vdot(_m(CHI, dagger=True), PSI))
    assert_allclose(_m(PSI, dagger=True), wilson.GAMMA5 @ _m(wilson.GAMMA5 @ PSI, mu=-TERM["mu"]))


def test_plane_waves_with_both_kinds_of_boundary():
    waves = 2 * np.pi * np.array([1, 0, 1, 2]) / DIMS
    momentum = waves + np.pi * np.divide(HOPPING["angles"], DIMS)
    hop = sum(
        2 * (np.cos(p) * np.eye(4) - 1j * np.sin(p) * gamma) / xi
        for p, gamma, xi in zip(momentum, wilson.GAMMA, [1.3, 1.3, 1.3, 1], strict=True)
    )
    matrix = np.eye(4) + 2j * KAPPA * TERM["mu"] * wilson.GAMMA5 - KAPPA * hop
    for spread, carried in ((False, momentum), (True, waves)):
        phases = np.exp(1j * np.tensordot(carried[::-1], np.indices(DIMS[::-1]), 1))
        wave = np.multiply.outer(phases, PSI[0, 0, 0, 0])
        assert_allclose(_m(wave, gauge.random_links(DIMS, 0, 0), spread=spread), matrix @ wave)


def test_the_even_odd_forms_are_schur_complements():
    operator = (wilson.hopping_links(LINKS, **HOPPING), wilson.site_term(LINKS, **TERM))
    for parity in range(2):
        form = {"kappa": KAPPA, "parity": parity}
        asymmetric = wilson.apply_even_odd(*operator, PSI, symmetric=False, **form)
        assert_allclose(_m(wilson.reconstruct(*operator, PSI, **form)), asymmetric, atol=1e-12)
        symmetric = wilson.apply_even_odd(*operator, PSI, **form)
        assert_allclose(wilson.apply_term(operator[1], symmetric), asymmetric, atol=1e-12)
        adjoint = wilson.apply_even_odd(*operator, CHI, dagger=True, **form)
        assert_allclose(np.vdot(CHI, symmetric), np.vdot(adjoint, PSI))


def test_the_coarse_stencil_is_the_projected_operator():
    basis, _ = coarse.block_qr(gauge.gaussian((*DIMS[::-1], 3, 12), 3), BLOCK)
    weights = gauge.gaussian((3, 1, 2, 2, 2, 6), 4)
    fine = coarse.prolong(basis, weights, BLOCK)
    assert_allclose(coarse.restrict(basis, fine, BLOCK), weights)

    hops = wilson.hop_matrices(wilson.hopping_links(LINKS, **HOPPING))
    term, image = wilson.site_term(LINKS, **TERM), _m(fine.reshape(PSI.shape)).reshape(fine.shape)
    for preconditioned, left in ((False, np.eye(12)), (True, np.linalg.inv(term))):
        stencil = coarse.galerkin(basis, hops, term, KAPPA, BLOCK, preconditioned)
        expected = coarse.restrict(basis, coarse.apply_diagonal(left, image), BLOCK)
        assert_allclose(coarse.apply_stencil(*stencil, KAPPA, weights), expected)


def test_the_mixer_is_splitmix64():
    assert noise.mix(noise.GOLDEN) == 0xE220A8397B1DCDAF
