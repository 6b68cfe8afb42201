"""What every action of the registry must satisfy. tests/parallel compares them across ranks."""

import numpy as np
import pytest

from mgsetup.actions.registry import ACTIONS
from mgsetup.lattice.field import like
from mgsetup.multigrid.galerkin import coarsen
from mgsetup.multigrid.transfer import build_transfer
from mgsetup.operators.even_odd import EvenOdd
from tests.actions.examples import EXAMPLES
from tests.reference.gauge import gaussian, random_links, random_transform, transform_links
from tests.support.engine import applied, deviation, field_of, gauge_on, values_of

DIMS = (4, 2, 6, 4)
LINKS = random_links(DIMS, 3, 0.3)

EMULATED = {"wilson", "twisted-clover", "doublet-shifted", *filter(lambda n: "lap" in n, EXAMPLES)}
"""The other examples coarsen with the same kernels."""
COARSENED = [pytest.param(n, marks=[pytest.mark.large] * (n not in EMULATED)) for n in EXAMPLES]


@pytest.fixture(params=EXAMPLES)
def example(request):
    return EXAMPLES[request.param]


def noise(operator, vectors=2, seed=1):
    return gaussian((*operator.lattice.shape, vectors, *operator.shape.axes), seed)


def exact(example, backend, links=LINKS, cut=""):
    return example.operator(gauge_on(backend, example.links(links), cut)).at("double")


def test_every_action_has_an_example():
    assert {each.kind for each in EXAMPLES.values()} == set(ACTIONS)


def test_the_operator_is_what_the_action_says_without_a_device(real_backend, example):
    operator, action = exact(example, real_backend), example.action
    assert (operator.shape, operator.stencil) == (action.shape, action.coarsened_stencil)
    assert operator.site_products == action.footprint(False).products


@pytest.mark.parametrize("cut", ["", "xyzt"])
def test_the_slow_twin(real_backend, example, cut):
    psi = noise(operator := exact(example, real_backend, cut=cut))
    assert deviation(applied(operator, psi), example.twin(example.links(LINKS), psi)) < 1e-13


def test_gauge_covariance(real_backend, example):
    rotation, psi = random_transform(DIMS, 5), noise(plain := exact(example, real_backend))
    turned = exact(example, real_backend, transform_links(LINKS, rotation))

    def rotated(field):
        return np.einsum("tzyxab,tzyx...b->tzyx...a", rotation, field)

    assert deviation(applied(turned, rotated(psi)), rotated(applied(plain, psi))) < 1e-13


def assert_adjoint(operator, tolerance):
    left, right = noise(operator, seed=1), noise(operator, seed=2)
    backward = np.vdot(applied(operator, left, dagger=True), right)
    assert backward == pytest.approx(np.vdot(left, applied(operator, right)), rel=tolerance)


def test_the_dagger(real_backend, example):
    assert_adjoint(exact(example, real_backend), 1e-12)


@pytest.mark.parametrize("name", [name for name, each in EXAMPLES.items() if each.symbol])
def test_plane_waves(real_backend, name):
    example = EXAMPLES[name]
    operator = exact(example, real_backend, random_links(DIMS, 0, 0))
    momentum = np.pi * (2 * np.array([1, 0, 2, -1]) + example.angles) / DIMS
    phase = np.exp(1j * np.tensordot(momentum[::-1], np.indices(DIMS[::-1]), 1))
    wave = phase[..., None, None, None] * gaussian((1, operator.shape.components // 3, 3), 0)
    assert deviation(applied(operator, wave), example.symbol(momentum) @ wave) < 1e-13


def test_the_normal_operator_is_that_of_the_reduced_form(real_backend, example):
    system = EvenOdd(operator := exact(example, real_backend))
    lattice = operator.lattice
    left, right = (field_of(lattice, noise(operator, 1, seed), "double") for seed in (1, 2))
    left, right = left.part(system.kept), right.part(system.kept)
    system.normal(squared := like(lattice, right), right)
    pairs = (left, squared), (system.apply(left), system.apply(right))
    found, expected = (np.vdot(*(values_of(lattice, each) for each in pair)) for pair in pairs)
    assert found == pytest.approx(expected, rel=1e-12)


def test_the_reduced_system_has_the_solution_of_the_whole(real_backend, example):
    system = EvenOdd(operator := exact(example, real_backend))
    lattice, solution = operator.lattice, noise(operator)
    reduced = system.reduce(field_of(lattice, applied(operator, solution), "double"))
    kept = field_of(lattice, solution, "double").part(system.kept)
    sides = system.apply_symmetric(kept), reduced.part(system.kept)
    assert deviation(*(values_of(lattice, side) for side in sides)) < 1e-13
    assert deviation(values_of(lattice, system.reconstruct(reduced, kept)), solution) < 1e-13


def assert_reduced_adjoint(operator, tolerance):
    system, lattice = EvenOdd(operator), operator.lattice
    left, right = (
        field_of(lattice, noise(operator, 1, seed), operator.precision).part(system.kept)
        for seed in (1, 2)
    )
    system.reduced_adjoint(image := like(lattice, left), left)
    pairs = (image, right), (left, system.apply(right))
    found, expected = (np.vdot(*(values_of(lattice, each) for each in pair)) for pair in pairs)
    assert found == pytest.approx(expected, rel=tolerance)


def test_the_adjoint_of_the_reduced_form(real_backend, example):
    assert_reduced_adjoint(exact(example, real_backend), 1e-12)


@pytest.mark.parametrize("cut", ["", "zt"])
@pytest.mark.parametrize("name", COARSENED)
def test_coarse_operators_are_the_projections_of_the_finer(backend, name, cut):
    example = EXAMPLES[name]
    operator = example.operator(gauge_on(backend, example.links(LINKS), cut))
    for block in [(2, 2, 2, 2), (2, 1, 1, 1)]:
        lattice = operator.lattice
        vectors = field_of(lattice, gaussian((*lattice.shape, 4, *operator.shape.one_copy.axes), 1))
        vectors = vectors.part(operator.shape.vector_sites(lattice))
        transfer = build_transfer(lattice, operator.shape, vectors, block)
        coarse, _ = coarsen(operator, transfer, preconditioned=False)
        probe = noise(coarse, 3)
        prolonged = transfer.prolong(field_of(coarse.lattice, probe))
        coarsened = EvenOdd(operator).normal if operator.shape.is_squared else operator.apply
        coarsened(image := like(lattice, prolonged), prolonged)
        expected = values_of(coarse.lattice, transfer.restrict(image))
        assert deviation(applied(coarse, probe), expected) < 1e-5
        assert deviation(values_of(coarse.lattice, transfer.restrict(prolonged)), probe) < 1e-5
        assert_reduced_adjoint(coarse, 1e-4)
        assert_adjoint(operator := coarse, 1e-4)
