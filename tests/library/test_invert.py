import numpy as np
import pytest

import mgsetup
import tests.actions.laplacian  # noqa: F401
from tests.library.hierarchies import (
    ACTION,
    LEVELS,
    LINKS,
    SETTINGS,
    SOURCES,
    residuals,
    twin_d,
    twin_d_dagger,
)


@pytest.fixture(scope="module")
def multigrid():
    return mgsetup.build(SETTINGS, gauge=LINKS)


def test_each_source_has_its_own_true_residual_and_iterations(multigrid):
    rough = multigrid.invert(SOURCES[1], tolerance=1e-6).field
    guesses = np.stack([0 * rough, rough, multigrid.invert(SOURCES[2]).field])
    found = multigrid.invert(SOURCES, guess=guesses)
    np.testing.assert_allclose(found.residual, residuals(twin_d(found.field), SOURCES), 0, 1e-15)
    assert found.residual.max() <= 1e-10
    assert found.iterations[0] > found.iterations[1] > found.iterations[2] == 0
    np.testing.assert_array_equal(found.field[2], guesses[2])
    for source, guess, count in zip(SOURCES, guesses, found.iterations, strict=True):
        assert abs(multigrid.invert(source, guess=guess).iterations - count) <= 1


def test_coarsest_iterations_are_those_of_one_call(multigrid):
    first, second = (multigrid.invert(SOURCES[0]) for _ in range(2))
    assert first.coarsest_iterations == second.coarsest_iterations >= first.iterations
    assert multigrid.invert(SOURCES[0], solver="krylov").coarsest_iterations == 0


@pytest.mark.parametrize(("size", "guess_size"), [(1, 1e305), (1e-250, 1e150), (0, 1)])
def test_a_guess_that_is_worse_than_none_does_no_harm(multigrid, size, guess_size):
    plain = multigrid.invert(size * SOURCES[0])
    misled = multigrid.invert(size * SOURCES[0], guess=guess_size * SOURCES[1])
    assert misled.iterations == plain.iterations
    np.testing.assert_array_equal(misled.field, plain.field)


@pytest.mark.parametrize("size", [1e-250, 1e250])
def test_a_good_guess_of_any_size_costs_nothing(multigrid, size):
    found = multigrid.invert(size * SOURCES[0], dagger=True)
    assert multigrid.invert(size * SOURCES[0], guess=found.field, dagger=True).iterations == 0


@pytest.mark.parametrize("changes", [{}, {"mu": 0.0}, {"csw": 0.0}])
def test_the_dagger_takes_as_many_iterations(changes):
    levels = [LEVELS[0], {**LEVELS[1], "mu_factor": 3.0}]
    multigrid = mgsetup.build({"action": ACTION | changes, "level": levels}, gauge=LINKS)
    found = multigrid.invert(SOURCES, dagger=True)
    assert residuals(twin_d_dagger(found.field, **changes), SOURCES).max() < 1e-10
    assert np.all(found.iterations <= multigrid.invert(SOURCES).iterations + 1)


def test_an_operator_without_a_mirror_image_has_a_dagger_too():
    action = {"kind": "laplacian", "hopping": 0.9, "drift": 0.2}
    multigrid = mgsetup.build({"action": action}, gauge=LINKS)
    sources = SOURCES[..., 0, :]
    found = multigrid.invert(sources, dagger=True)
    assert residuals(multigrid.apply(found.field, dagger=True), sources).max() < 1e-10
    assert np.all(found.iterations <= multigrid.invert(sources).iterations + 1)
