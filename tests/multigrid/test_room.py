"""Batches and restarts are sized by the free memory, and must then stay within it."""

import tracemalloc

import pytest

from mgsetup.bench.setups import run_once
from mgsetup.kernels.cpu.backend import CpuBackend
from mgsetup.multigrid.solve import fields_that_fit, random_source, solve, sources_that_fit
from tests.actions.examples import EXAMPLES
from tests.reference.gauge import random_links
from tests.support.engine import gauge_on

ACTIONS = {
    "hisq": {"kind": "hisq", "mass": 0.1},
    "wilson": {"kappa": 0.2},
    "mobius": {"kind": "mobius", "mass": 0.01, "m5": 1.8, "ls": 2},
}


@pytest.mark.parametrize("name", ["hisq", "wilson"])
def test_the_fields_that_fit_are_of_the_size_that_is_stored(backend, monkeypatch, name):
    operator = EXAMPLES[name].operator(gauge_on(backend, random_links((2, 2, 2, 4), 1, 0.3)))
    one = backend.field(operator.lattice.all, operator.shape.components, 1, "single")
    monkeypatch.setattr(
        "mgsetup.multigrid.solve.available_memory", lambda *_: 100 * one.data.nbytes
    )
    assert fields_that_fit(operator) == 90


@pytest.fixture
def tracing():
    yield tracemalloc.start
    tracemalloc.stop()


@pytest.mark.parametrize("name", ACTIONS)
def test_the_sources_that_fit_do(monkeypatch, tracing, name):
    gauge = gauge_on(CpuBackend(1), random_links((8, 8, 8, 8), 1, 0.7))
    settings = {"action": ACTIONS[name], "level": [{"block": [4, 4, 4, 4], "vectors": 8}]}
    work = run_once(gauge, settings, verified=False)[1]
    point, free = work.action.targets[0], 200 * 8**4 * work.action.shape.components * 8
    for solver in (work.cycle(), work.cycle(0, True), work.solver(point, "krylov")):
        solve(solver, random_source(solver.operator), 0.5)  # Loads the kernels.
        # What a solve may release must have been traced.
        solver.operator.release()
        tracing()
        solve(solver, random_source(solver.operator), 0.5)
        limit = tracemalloc.get_traced_memory()[0] + free
        monkeypatch.setattr(
            "mgsetup.multigrid.solve.available_memory",
            lambda *_, limit=limit: limit - tracemalloc.get_traced_memory()[0],
        )
        source = random_source(solver.operator, 0, sources_that_fit(solver))
        tracemalloc.reset_peak()
        solve(solver, source, 1e-4)
        assert 0 < limit - tracemalloc.get_traced_memory()[1] < 0.7 * free
