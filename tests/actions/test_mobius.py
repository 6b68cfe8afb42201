"""The domain-wall kernels on every back end, and the solvers that only this action uses."""

import numpy as np
import pytest

from mgsetup.lattice.field import like
from mgsetup.multigrid.deflation import lowest_modes
from mgsetup.multigrid.diagnostics import residual_ratios
from mgsetup.multigrid.galerkin import coarsen
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.multigrid.nullspace import Recipe, null_space
from mgsetup.multigrid.solve import random_source, solve
from mgsetup.multigrid.squared import SquaredCycle
from mgsetup.multigrid.transfer import build_transfer
from mgsetup.multigrid.verify import check_identities
from mgsetup.operators.even_odd import EvenOdd
from tests.actions.examples import EXAMPLES
from tests.conftest import backend_named
from tests.reference.gauge import gaussian, random_links
from tests.support.engine import deviation, field_of, gauge_on, values_of

DIMS = (2, 2, 2, 4)
LINKS = random_links(DIMS, 3, 0.3)
TOLERANCES = {"double": 1e-13, "single": 1e-6, "half": 4e-3}


def even_field(operator, vectors, seed):
    lattice = operator.lattice
    values = gaussian((*lattice.shape, vectors, operator.shape.components), seed)
    return field_of(lattice, values, operator.precision).part(lattice.halves[0])


@pytest.mark.parametrize(
    ("name", "accuracy", "cut"),
    [("zmobius", "half", "t"), ("mobius", "single", ""), ("zmobius", "double", "")],
)
def test_the_fused_normal_operator(backend, name, accuracy, cut):
    """Against hops in double precision, which the contract tests tie to the twin."""
    exact = EXAMPLES[name].operator(gauge_on(backend_named("cpu"), LINKS)).at("double")
    operator = EXAMPLES[name].operator(gauge_on(backend, LINKS, cut)).at(accuracy)
    weights, fields = (0.5, -2, 1.5), [even_field(operator, 3, seed) for seed in range(3)]
    given = [even_field(exact, 3, seed) for seed in range(3)]
    exact.reduced_adjoint(image := like(exact.lattice, given[0]), EvenOdd(exact).apply(given[0]))
    terms = zip((-0.25, *weights), (image, *given), strict=True)
    expected = sum(weight * values_of(exact.lattice, field) for weight, field in terms)
    operator.normal(fields[2], fields[0], -0.25, list(zip(weights, fields, strict=True)))
    found = values_of(operator.lattice, fields[2])
    assert deviation(found, expected) < TOLERANCES[operator.precision]


def test_vectors_from_16_bits_are_polished(monkeypatch):
    """A long filter leaves them so alike that orthonormalising magnifies their rounding."""
    fine = EXAMPLES["mobius"].operator(gauge_on(backend_named("emulated"), LINKS))

    def roughness():
        found = null_space(fine, Recipe(max_iterations=4), 4, 1)
        return max(residual_ratios(fine, found.vectors))

    polished = roughness()
    monkeypatch.setattr("mgsetup.multigrid.vectors.POLISH_STEPS", 0)
    assert polished < 0.9 * roughness()


def hierarchy_on(backend):
    fine = EXAMPLES["mobius"].operator(gauge_on(backend, LINKS))
    transfer = build_transfer(fine.lattice, fine.shape, even_field(fine, 4, 1), DIMS).narrowed()
    return Hierarchy([fine, coarsen(fine, transfer)[0]], [transfer], False, [0j])


def test_the_identities_hold_with_narrow_vectors(backend):
    hierarchy = hierarchy_on(backend)
    assert hierarchy.transfers[0].basis.precision == backend.lowest_precision
    assert [check for check in check_identities(hierarchy) if not check.passed] == []


def test_the_cycle_keeps_the_scale_of_a_residual(real_backend):
    cycle = SquaredCycle(hierarchy_on(real_backend))
    lattice, point = cycle.operator.lattice, np.zeros((*DIMS[::-1], 3, 24), complex)
    point[0, 0, 0, 0, :, 5] = sizes = np.array([1, 2.0**-40, 0])
    found = values_of(lattice, cycle(field_of(lattice, point).part(lattice.halves[0])))
    assert deviation(found, found[..., :1, :] * sizes[:, None]) < 1e-6
    assert deviation(found[..., 1, :] / sizes[1], found[..., 0, :]) < 1e-5


def test_deflation_leaves_the_coarse_solver_less_to_do(real_backend):
    plain = hierarchy_on(real_backend)
    modes = lowest_modes(plain.operators[1], 4, 1).modes
    cycles = SquaredCycle(plain), SquaredCycle(Hierarchy(**vars(plain) | {"modes": modes}))
    for cycle in cycles:
        assert solve(cycle, random_source(cycle.operator)).residual <= 1e-10
    assert cycles[1].coarsest_iterations == 0 < cycles[0].coarsest_iterations
