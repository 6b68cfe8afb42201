"""The cycle of fixed polynomials, and its cheaper forms of the operator."""

import numpy as np
import pytest

from mgsetup.lattice.field import copy_of
from mgsetup.multigrid import fast_cycle
from mgsetup.multigrid.cycle import yardstick_cycle
from mgsetup.multigrid.fast_cycle import FastCycle
from mgsetup.multigrid.nullspace import Recipe
from mgsetup.multigrid.solve import random_source, solve
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.replayed import ReplayedPowers
from mgsetup.solvers.powers import power_series
from tests.reference.gauge import random_links
from tests.support.engine import (
    CLOVER,
    EVERYTHING,
    deviation,
    field_of,
    hierarchy_of,
    operator_on,
    values_of,
)

LINKS = random_links((4, 4, 4, 4), 2, 0.3)
QUICK = Recipe(max_iterations=8, hops_contract=True)


@pytest.fixture
def hierarchy(real_backend):
    return hierarchy_of(operator_on(real_backend, LINKS, **CLOVER), [((2, 2, 2, 2), 4)], QUICK)


def kept_noise(operator, vectors=1, seed=0):
    source = random_source(operator, seed, vectors).part(EvenOdd(operator).kept)
    return copy_of(operator.lattice, source, "single")


def test_a_power_series_is_the_sum_of_its_terms(real_backend):
    operator, weights = operator_on(real_backend, LINKS, **CLOVER), [0.5, -2.0, 0.0, 3.0]
    system, powers, added = EvenOdd(operator), [kept_noise(operator, 2)], kept_noise(operator, 2, 1)
    for _ in weights[1:]:
        powers.append(system.iterate(powers[-1]))
    found = power_series(system.iterate, powers[0], weights, [(0.25, added)])
    *values, total = (values_of(operator.lattice, each) for each in (*powers, added, found))
    assert deviation(total, np.tensordot([*weights, 0.25], values, 1)) < 1e-6


@pytest.mark.parametrize(
    ("action", "cut", "rounded"),
    [
        (EVERYTHING, "xt", True),
        ({"kappa": 0.13, "mu": 0.1, "angles": (0, 0, 0, 1)}, "", True),
        ({"kappa": 0.13, "csw_space": 12.0, "csw_time": 12.0}, "", False),
    ],
    ids=["everything", "no-blocks", "term-too-large"],
)
def test_the_rough_hop_has_8_bits_where_the_term_allows(backend, action, cut, rounded):
    operator = operator_on(backend, random_links((2, 2, 2, 6), 2, 0.3), cut, **action)
    source = kept_noise(operator)
    rough, mixed = (
        values_of(operator.lattice, EvenOdd(operator.at(accuracy)).iterate(source))
        for accuracy in ("rough", "mixed")
    )
    if rounded and backend.lowest_precision == "half":
        assert 1e-3 < deviation(rough, mixed) < 0.03
    else:
        np.testing.assert_array_equal(rough, mixed)


@pytest.mark.parametrize("vectors", [1, 3])
def test_it_needs_no_more_iterations_than_the_yardstick(hierarchy, vectors):
    """A point source puts all its weight on one 16-bit number."""
    operator, values = hierarchy.operators[0], np.zeros((4, 4, 4, 4, vectors, 4, 3), complex)
    values[0, 0, 0, 0, :, 0, 0] = [1e6, 0, 1e-6][:vectors]
    source = field_of(operator.lattice, values, "double")
    fast, judge = (solve(make(hierarchy), source) for make in (FastCycle, yardstick_cycle))
    assert fast.residual < 1e-10 and fast.iterations <= judge.iterations


@pytest.mark.parametrize("kappa", [0.03, 1e-4])
def test_one_cycle_all_but_solves_at_a_heavy_mass(backend, kappa):
    operator = operator_on(backend, random_links((2, 2, 2, 4), 2, 0.3), kappa=kappa)
    cycle = FastCycle(hierarchy_of(operator, [((2, 2, 2, 2), 4)], QUICK))
    source = kept_noise(operator, 2)
    image = EvenOdd(operator).apply_symmetric(cycle(source))
    assert deviation(*(values_of(operator.lattice, each) for each in (image, source))) < 0.01


def test_no_solve_depends_on_those_before_it(hierarchy):
    operator, used = hierarchy.operators[0], FastCycle(hierarchy)
    solve(used, random_source(operator, 1, 2))
    first, second = (solve(each, random_source(operator)) for each in (used, FastCycle(hierarchy)))
    np.testing.assert_array_equal(*(values_of(operator.lattice, s.x) for s in (first, second)))


@pytest.mark.parametrize("weights", [[1e30, 1e30], [0.0, 0.0, 0.0, 1e4]], ids=["overflow", "slow"])
def test_a_harmful_polynomial_gives_way_to_the_adaptive_smoother(hierarchy, monkeypatch, weights):
    monkeypatch.setattr(fast_cycle, "real_weights", lambda *arguments: weights)
    source = random_source(hierarchy.operators[0])
    fast, judge = (solve(make(hierarchy), source) for make in (FastCycle, yardstick_cycle))
    assert fast.residual < 1e-10 and fast.iterations <= judge.iterations + 16


def test_replayed_powers_follow_each_source_and_outlast_a_release(hierarchy):
    coarse = hierarchy.operators[1].at("mixed")
    system, replayed = EvenOdd(coarse), ReplayedPowers(coarse, kept_noise(coarse, 2), 2)
    for seed, count in enumerate((1, 5, 4)):
        power = kept_noise(coarse, 2, seed)
        for _, found in zip(range(count), replayed.of(power), strict=False):
            power = system.iterate(power)
            np.testing.assert_array_equal(*(values_of(coarse.lattice, f) for f in (found, power)))
        coarse.release()
