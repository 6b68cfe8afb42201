"""The race of real solvers, on a clock that only their steps move."""

from collections import Counter
from functools import partial

import pytest

from mgsetup.bench.setups import run_once
from mgsetup.multigrid import race
from mgsetup.multigrid.cycle import KCycle
from mgsetup.multigrid.solve import random_source
from mgsetup.multigrid.stretches import Stretches
from tests.reference.gauge import random_links
from tests.support.engine import gauge_on

SETTINGS = {
    "action": {"kind": "hisq", "mass": 0.05},
    "level": [{"block": [4, 4, 4, 4], "vectors": 16, "max_iterations": 24}],
}


@pytest.fixture
def raced(real_backend, monkeypatch):
    """Given the price of a cycle, in stretches of CG: the figures, and the steps of each kind."""
    gauge, steps = gauge_on(real_backend, random_links((4, 4, 4, 4), 1, 0.3)), Counter()
    work = run_once(gauge, SETTINGS, verified=False)[1]
    point = work.action.targets[0]
    for kind in KCycle, Stretches:

        def counted(*arguments, kind=kind, step=kind.__call__):
            steps[kind] += 1
            return step(*arguments)

        monkeypatch.setattr(kind, "__call__", counted)

    def run(price):
        steps.clear()
        noise = partial(random_source, work.operator(0, point))
        baseline = work.solver(point, "krylov")
        outcome = race.race(
            work.cycle, baseline, noise, lambda: price * steps[KCycle] + steps[Stretches]
        )
        return outcome.figures(), dict(steps)

    return run


def test_cg_stops_once_it_has_lost(raced):
    whole, all_steps = raced(price=1)
    assert whole["solver"] == "krylov" and "multigrid is slower" in whole["fallback"]
    figures, steps = raced(price=1.5 / whole["multigrid_iterations"])
    assert figures["solver"] == "multigrid" and "krylov_iterations" not in figures
    assert steps[Stretches] == 2 < all_steps[Stretches]
    begun = figures["krylov_history"]
    assert begun == pytest.approx(whole["krylov_history"][: len(begun)], rel=0.01) and begun


def test_a_slow_cycle_goes_on_only_if_it_can_still_win(raced, monkeypatch):
    monkeypatch.setattr(race, "GRANTED_ITERATIONS", 3)
    figures, _ = raced(price=0.01)
    assert figures["solver"] == "multigrid" and figures["multigrid_iterations"] > 3
    figures, steps = raced(price=100)
    assert "has not converged in 3 iterations" in figures["fallback"] and steps[KCycle] == 1 + 3
