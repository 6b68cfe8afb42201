"""Finds out whether multigrid beats the baseline, by timing a solve with each. Collective.

No count of operations would do: a coarse step's cost beside a fine one's depends on the device.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from mgsetup.errors import ComputationError
from mgsetup.kernels.records import Field
from mgsetup.lattice.field import copy_of
from mgsetup.multigrid.cycle import Cycle
from mgsetup.multigrid.solve import Baseline, Solver, solve
from mgsetup.operators.even_odd import EvenOdd

TOLERANCE = 1e-10
GRANTED_ITERATIONS = 200
"""Multigrid is given up once it has had these, and also more time than the baseline took."""

Clock = Callable[[], float]
"""It gives seconds of computing."""
Noise = Callable[[], Field]
"""It draws the same source anew, which is how a rehearsal knows that a solve begins."""


class Finish(NamedTuple):
    history: list[float]
    residual: float
    seconds: float


def _rounded(history: Sequence[float]) -> list[float]:
    return [float(f"{each:.3g}") for each in history]


@dataclass(frozen=True)
class Race:
    multigrid: Finish | None
    baseline: Finish | None
    failure: str = ""
    """Why multigrid did not finish."""
    unfinished: Sequence[float] = ()
    """The history of a baseline that did not."""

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
                figures[f"{name}_history"] = _rounded(finish.history)
        if self.unfinished:
            figures["krylov_history"] = _rounded(self.unfinished)
        return figures | ({"fallback": self.fallback} if self.fallback else {})


class _OverdueError(ComputationError):
    """Raised on all ranks alike."""

    def __init__(self, iterations: int, seconds: float) -> None:
        super().__init__(f"it has not converged in {iterations} iterations")
        self.seconds = seconds


def _deadline(solver: Solver, clock: Clock, limit: float) -> Callable[[int], None]:
    """To be called with the iterations so far."""
    comm, start = solver.operator.lattice.comm, clock()

    def check(iterations: int) -> None:
        if (seconds := max(comm.allgather(clock() - start))) > limit:
            raise _OverdueError(iterations, seconds)

    return check


def _timed(solver: Solver, noise: Noise, clock: Clock) -> Finish:
    source = noise()
    start = clock()
    solution = solve(solver, source, TOLERANCE)
    seconds = max(solver.operator.lattice.comm.allgather(clock() - start))
    return Finish(solution.history, solution.residual, seconds)


def _timed_cycle(cycle: Cycle, noise: Noise, clock: Clock, limit: float) -> Finish:
    lattice = cycle.operator.lattice
    cycle(copy_of(lattice, noise().part(EvenOdd(cycle.operator).kept), "single"))
    check = _deadline(cycle, clock, limit)
    cycle.watch = lambda iterations: check(iterations) if iterations >= GRANTED_ITERATIONS else None
    return _timed(cycle, noise, clock)


def _chased(ours: Finish, baseline: Baseline, noise: Noise, clock: Clock) -> Race:
    """The baseline stops once it has lost: at a light mass it would outlast the whole set-up."""
    check, seen = _deadline(baseline, clock, ours.seconds), list[float]()

    def watch(history: list[float]) -> None:
        seen[:] = history
        check(len(history))

    baseline.watch = watch
    try:
        return Race(ours, _timed(baseline, noise, clock))
    except ComputationError:
        return Race(ours, None, unfinished=seen)


def race(make_cycle: Callable[[], Cycle], baseline: Baseline, noise: Noise, clock: Clock) -> Race:
    """Raises `ComputationError` if neither converges."""
    try:
        ours = _timed_cycle(make_cycle(), noise, clock, 0)
    except ComputationError as error:
        failure, spent = str(error), error.seconds if isinstance(error, _OverdueError) else inf
    else:
        return _chased(ours, baseline, noise, clock)
    theirs, trouble = None, ""
    try:
        theirs = _timed(baseline, noise, clock)
    except ComputationError as error:
        trouble = str(error)
    if (limit := theirs.seconds if theirs else inf) > spent:
        try:
            return Race(_timed_cycle(make_cycle(), noise, clock, limit), theirs)
        except ComputationError as error:
            failure = str(error)
    if theirs is None:
        raise ComputationError(f"with CG, {trouble}; with multigrid, {failure}")
    return Race(None, theirs, failure)
