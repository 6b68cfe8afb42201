"""Transfers, coarse operators, the checks and the solver, put together."""

from dataclasses import replace

import numpy as np
import pytest

from mgsetup.actions.wilson.operator import SHAPE
from mgsetup.errors import ComputationError, InputError
from mgsetup.lattice.field import combine
from mgsetup.multigrid.cycle import yardstick_cycle
from mgsetup.multigrid.fast_cycle import FastCycle
from mgsetup.multigrid.nullspace import Recipe
from mgsetup.multigrid.solve import solve
from mgsetup.multigrid.transfer import build_transfer
from mgsetup.multigrid.verify import check_identities
from tests.reference import coarse as twin_coarse
from tests.reference.gauge import gaussian, random_links
from tests.reference.wilson import apply_m
from tests.support.engine import (
    CLOVER,
    EVERYTHING,
    applied,
    deviation,
    field_of,
    gauge_on,
    hierarchy_of,
    operator_on,
    spinors,
    values_of,
)

QUICK = Recipe(max_iterations=8)
SMALL = random_links((4, 4, 4, 4), 2, 0.3)


@pytest.mark.parametrize(
    ("dims", "levels", "preconditioned", "cut"),
    [
        ((6, 6, 4, 4), [((3, 6, 2, 2), 7), ((2, 1, 1, 2), 4, 0.1j)], True, ""),
        ((6, 4, 4, 4), [((2, 2, 2, 2), 4, 0.05j), ((1, 2, 1, 1), 5, 0.02 + 0.15j)], False, "xt"),
        ((4, 4, 4, 8), [((2, 2, 2, 2), 4), ((1, 1, 1, 2), 4), ((2, 2, 2, 2), 4)], True, "xyzt"),
        ((3, 3, 5, 4), [((3, 1, 5, 2), 20)], True, "y"),
    ],
    ids=["sides-3-and-6", "direct-odd", "four-levels", "odd-fine-lattice"],
)
def test_any_shape_passes_its_checks_and_solves(real_backend, dims, levels, preconditioned, cut):
    links = random_links(dims, 1, 0.3)
    operator = operator_on(real_backend, links, cut, **EVERYTHING)
    hierarchy = hierarchy_of(operator, levels, QUICK, preconditioned)
    assert [check for check in check_identities(hierarchy) if not check.deviation < 1e-5] == []

    source = spinors(links, 2) * np.array([1e-30, 1e30])[:, None, None]
    for cycle in (yardstick_cycle(hierarchy), FastCycle(hierarchy)):
        solution = solve(cycle, field_of(operator.lattice, source, "double"))
        x = values_of(operator.lattice, solution.x).reshape(source.shape)
        image = apply_m(links, x, **EVERYTHING)
        residuals = [deviation(image[..., v, :, :], source[..., v, :, :]) for v in range(2)]
        assert max(residuals) == pytest.approx(solution.residual, rel=1e-2)
        assert solution.residual < 1e-10
        assert solution.iterations < 12


def test_the_coarse_adjoint_is_the_adjoint(real_backend):
    fine = operator_on(real_backend, SMALL, "zt", **EVERYTHING)
    coarse = hierarchy_of(fine, [((2, 2, 2, 2), 5)], QUICK).operators[1]
    left, right = (gaussian((2, 2, 2, 2, 1, 10), seed) for seed in (1, 2))
    expected = np.vdot(left, applied(coarse, right))
    assert np.vdot(applied(coarse, left, dagger=True), right) == pytest.approx(expected, rel=1e-5)


def test_each_check_notices_its_own_fault(real_backend):
    def failures(hierarchy):
        return {check.name for check in check_identities(hierarchy) if not check.passed}

    fine = operator_on(real_backend, SMALL, **CLOVER)
    good = hierarchy_of(fine, [((2, 2, 2, 2), 4)], QUICK)
    transfer, coarse = good.transfers[0], good.operators[1]
    stranger = replace(transfer, mixture=field_of(fine.lattice, spinors(SMALL, 1)))
    assert failures(replace(good, transfers=[stranger])) == {"null vectors in the range of P"}
    heavier = replace(coarse, link_weight=0.99 * coarse.link_weight)
    assert failures(replace(good, operators=[fine, heavier])) == {"coarse operator = P†MP"}
    uninverted = replace(coarse, site_inverse=coarse.site_matrix)
    assert failures(replace(good, operators=[fine, uninverted])) == {
        "even-odd operator",
        "even-odd reconstruction",
    }
    for factor in (1.001, np.nan):
        combine(fine.lattice, transfer.basis, (factor, transfer.basis))
        assert "P†P = 1" in failures(good)


def test_a_solve_that_cannot_reach_its_tolerance_says_so(real_backend):
    fine = operator_on(real_backend, SMALL, **CLOVER)
    hierarchy = hierarchy_of(fine, [((2, 2, 2, 2), 4)], QUICK)
    with pytest.raises(ComputationError, match="stopped at a residual"):
        solve(
            yardstick_cycle(hierarchy), field_of(fine.lattice, spinors(SMALL, 1), "double"), 1e-20
        )


def test_the_basis_is_the_qr_factor_with_positive_diagonal(real_backend):
    lattice, vectors = gauge_on(real_backend, SMALL).lattice, gaussian((4, 4, 4, 4, 7, 12), 0)
    transfer = build_transfer(lattice, SHAPE, field_of(lattice, vectors), (2, 4, 1, 2))
    expected, _ = twin_coarse.block_qr(vectors, (2, 4, 1, 2))
    assert deviation(values_of(lattice, transfer.basis), expected) < 1e-6


@pytest.mark.parametrize("spread", [1e-2, 1e-4, 1e-6])
def test_nearly_collinear_vectors_give_an_orthonormal_basis(real_backend, spread):
    lattice = gauge_on(real_backend, SMALL).lattice
    vectors = gaussian((4, 4, 4, 4, 1, 12), 0) + spread * gaussian((4, 4, 4, 4, 6, 12), 1)
    transfer = build_transfer(
        lattice, SHAPE, field_of(lattice, vectors), (2, 2, 2, 2), in_place=True
    )
    probe = gaussian((2, 2, 2, 2, 1, 12), 2)
    back = transfer.restrict(transfer.prolong(field_of(transfer.coarse, probe)))
    assert deviation(values_of(transfer.coarse, back), probe) < 1e-5


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_vector_that_is_void_in_one_block_is_a_named_error(real_backend, value):
    lattice, vectors = gauge_on(real_backend, SMALL).lattice, gaussian((4, 4, 4, 4, 4, 12), 0)
    vectors[:2, :2, :2, :2, 2] = value
    with pytest.raises(ComputationError, match="linearly dependent, or not finite"):
        build_transfer(lattice, SHAPE, field_of(lattice, vectors), (2, 2, 2, 2))


def test_a_block_cannot_hold_more_vectors_than_it_has_components(real_backend):
    lattice = gauge_on(real_backend, SMALL).lattice
    with pytest.raises(InputError, match="at most 12 vectors"):
        build_transfer(lattice, SHAPE, field_of(lattice, spinors(SMALL, 13)), (2, 1, 1, 1))
