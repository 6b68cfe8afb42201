"""Finds out whether multigrid beats the baseline, by timing a solve with each. Collective.

No count of operations would do: a coarse step's cost beside a fine one's depends on the device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from mgsetup.errors import ComputationError
from mgsetup.kernels.records import Field
from mgsetup.lattice.field import copy_of
from mgsetup.multigrid.cycle import Cycle
from mgsetup.multigrid.solve import Solver, solve
from mgsetup.operators.even_odd import EvenOdd

TOLERANCE = 1e-10
GRANTED_ITERATIONS = 60
"""Multigrid is given up once it has had these, and also more time than the baseline took."""


class Finish(NamedTuple):
    history: list[float]
    residual: float
    seconds: float


@dataclass(frozen=True)
class Race:
    multigrid: Finish | None
    baseline: Finish | None
    failure: str = ""
    """Why multigrid did not finish."""

    @property
    def fallback(self) -> str:
        """Why the baseline is to solve. Empty if multigrid is."""
        ours, theirs = self.multigrid, self.baseline
        if ours is None:
            return f"multigrid fails: {self.failure}"
        if theirs is None or ours.seconds < theirs.seconds:
            return ""
        return (
            f"multigrid is slower: {len(ours.history)} iterations take {ours.seconds:.2g} s, "
            f"and CG's {len(theirs.history)} take {theirs.seconds:.2g} s"
        )

    def figures(self) -> dict[str, Any]:
        """The winner's, and each solver's under its own name."""
        winner = self.baseline if self.fallback else self.multigrid
        assert winner
        figures: dict[str, Any] = {
            "solver": "krylov" if self.fallback else "multigrid",
            "iterations": len(winner.history),
            "residual": winner.residual,
            "solve_seconds": winner.seconds,
        }
        for name, finish in (("multigrid", self.multigrid), ("krylov", self.baseline)):
            if finish:
                figures[f"{name}_iterations"] = len(finish.history)
                figures[f"{name}_seconds"] = finish.seconds
                figures[f"{name}_history"] = [float(f"{each:.3g}") for each in finish.history]
        return figures | ({"fallback": self.fallback} if self.fallback else {})


def _timed(solver: Solver, source: Field, clock: Callable[[], float]) -> Finish:
    start = clock()
    solution = solve(solver, source, TOLERANCE)
    seconds = max(solver.operator.lattice.comm.allgather(clock() - start))
    return Finish(solution.history, solution.residual, seconds)


def _timed_cycle(cycle: Cycle, source: Field, clock: Callable[[], float], limit: float) -> Finish:
    lattice = cycle.operator.lattice
    cycle(copy_of(lattice, source.part(EvenOdd(cycle.operator).kept), "single"))
    deadline = clock() + limit

    def watch(iterations: int) -> None:
        if iterations >= GRANTED_ITERATIONS and any(lattice.comm.allgather(clock() > deadline)):
            raise ComputationError(f"it has not converged in {iterations} iterations")

    cycle.watch = watch
    return _timed(cycle, source, clock)


def race(
    make_cycle: Callable[[], Cycle], baseline: Solver, source: Field, clock: Callable[[], float]
) -> Race:
    """Raises `ComputationError` if neither converges. `clock` gives seconds of computing."""
    theirs, trouble = None, ""
    try:
        theirs = _timed(baseline, source, clock)
    except ComputationError as error:
        trouble = str(error)
    try:
        ours = _timed_cycle(make_cycle(), source, clock, theirs.seconds if theirs else inf)
    except ComputationError as error:
        if theirs is None:
            raise ComputationError(f"with CG, {trouble}; with multigrid, {error}") from error
        return Race(None, theirs, str(error))
    return Race(ours, theirs)
