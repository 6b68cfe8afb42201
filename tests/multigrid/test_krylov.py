"""Solves without the hierarchy, from the library, the command and a measurement."""

import tracemalloc

import numpy as np
import pytest

import mgsetup
from mgsetup.actions.mobius.action import Mobius
from mgsetup.multigrid.krylov import STALLED_STEPS, Krylov
from mgsetup.multigrid.solve import random_source, solve
from tests.conftest import backend_named
from tests.library.hierarchies import LINKS, SETTINGS, SOURCES, residuals, twin_d, twin_d_dagger
from tests.reference.gauge import charged_links
from tests.reference.wilson import apply_m
from tests.support.case import Case, computed, result_of
from tests.support.engine import deviation, field_of, gauge_on, operator_on, spinors, values_of

CHARGED = charged_links(4, 3, 0.1)
ZERO_MODE_KAPPA = 0.13967792


@pytest.fixture(scope="module")
def multigrid():
    return mgsetup.build(SETTINGS, gauge=LINKS)


@pytest.mark.parametrize("dagger", [False, True])
def test_each_source_reaches_its_true_residual(multigrid, dagger):
    guess = multigrid.invert(SOURCES, tolerance=1e-5, dagger=dagger).field
    guess[0], sources = 0, SOURCES * np.array([1, 1, 0])[:, *[None] * 6]
    found = multigrid.invert(sources, tolerance=1e-13, guess=guess, dagger=dagger, solver="krylov")
    twin = twin_d_dagger if dagger else twin_d
    assert residuals(twin(found.field[:2]), sources[:2]).max() < 1.01e-13
    assert found.iterations[0] > found.iterations[1] > found.iterations[2] == 0
    assert not found.field[2].any()


def test_an_unknown_solver_is_refused(multigrid):
    with pytest.raises(mgsetup.InputError, match='solver must be "auto", "multigrid" or "krylov"'):
        multigrid.invert(SOURCES, solver="cg")


def test_both_solvers_give_one_result_and_one_key(tmp_path):
    case = Case(tmp_path, measure=[{"name": "m", "solver": "krylov"}])
    measured = case.run()["stages"][-1]
    fast, plain = (
        result_of("solve", case.folder, "--source", "point", "--solver", name)
        for name in ("multigrid", "krylov")
    )
    np.testing.assert_allclose(plain["pion"], fast["pion"], 1e-8)
    assert plain["coarsest_iterations"] == 0 < fast["iterations"] < fast["coarsest_iterations"]
    assert plain["iterations"] > 2 * fast["iterations"]
    assert f", {plain['iterations']} iterations" in measured["detail"]
    assert computed(case.run(measure=[{"name": "m"}])) == []


def solved(backend, bicgstab_first, links=LINKS, sources=2, **action):
    operator = operator_on(backend, links, **action)
    source = spinors(links, sources)
    found = solve(Krylov(operator, bicgstab_first), field_of(operator.lattice, source, "double"))
    x = values_of(operator.lattice, found.x).reshape(source.shape)
    assert deviation(apply_m(links, x, **action), source) < 1e-10
    return found.iterations


@pytest.mark.parametrize("bicgstab", [True, False])
def test_taking_true_residuals_costs_few_iterations(real_backend, bicgstab, monkeypatch):
    action = {"kappa": 0.14, "mu": 0.01}
    usual = solved(real_backend, bicgstab, **action)
    monkeypatch.setattr("mgsetup.multigrid.krylov.PASS_REDUCTION", 0.1)
    monkeypatch.setattr("mgsetup.multigrid.stretches.UPDATE_REDUCTION", 0.3)
    assert solved(real_backend, bicgstab, **action) < 1.15 * usual


def test_cg_takes_over_where_bicgstab_fails(real_backend):
    beyond_critical = {"kappa": 0.3, "mu": 0.2}
    alone = solved(real_backend, False, **beyond_critical)
    wasted = solved(real_backend, True, **beyond_critical) - alone
    assert 0 < wasted < 1.5 * STALLED_STEPS


@pytest.mark.parametrize(("kappa", "sources"), [(0.139677, 3), (0.1396775, 1)])
def test_cg_takes_over_where_bicgstab_only_seems_to_converge(real_backend, kappa, sources):
    assert solved(real_backend, True, CHARGED, sources, kappa=kappa) < 5 * STALLED_STEPS


def test_links_and_terms_hold_their_memory_before_batches_are_sized():
    operator = operator_on(
        backend_named("cpu"), CHARGED, kappa=0.1, csw_space=1, csw_time=1, mu=0.1
    )
    source = random_source(operator)
    solve(Krylov(operator), source)
    operator = operator_on(
        backend_named("cpu"), CHARGED, kappa=0.1, csw_space=1, csw_time=1, mu=0.1
    )
    solver = Krylov(operator)
    tracemalloc.start()
    solve(solver, source)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 576 * operator.lattice.volume


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("mu", [1e-3, 3e-5, 1e-6])
def test_a_twist_on_a_zero_mode(real_backend, mu, symmetric):
    """CG in double precision throughout takes 80 to 130 iterations."""
    action = {"kappa": ZERO_MODE_KAPPA, "mu": mu}
    operator = operator_on(real_backend, CHARGED, symmetric=symmetric, **action)
    source = spinors(CHARGED, 2)
    found = solve(Krylov(operator), field_of(operator.lattice, source, "double"), 1e-9)
    x = values_of(operator.lattice, found.x).reshape(source.shape)
    assert deviation(apply_m(CHARGED, x, **action), source) < 1e-8
    assert found.iterations < 300


@pytest.mark.parametrize("mass", [1e-3, 1e-4])
def test_light_domain_walls_on_a_charged_field(real_backend, mass):
    """CG in double precision throughout takes 150 iterations. A 16-bit term costs under half."""
    action = Mobius(kind="mobius", mass=mass, m5=1.8, ls=12, b=1.5, c=0.5)
    operator = action.operator(gauge_on(real_backend, CHARGED), action.targets[0], "auto")
    found = solve(action.baseline(operator, action.targets[0]), random_source(operator))
    most = 600 if real_backend.lowest_precision == "half" else 300
    assert found.residual < 1e-10 and found.iterations < most
