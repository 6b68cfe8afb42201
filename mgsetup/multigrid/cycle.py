"""A multigrid cycle from a smoother and a coarse solver, and the pair that judges a set-up."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Protocol

import numpy as np

from mgsetup.kernels.records import Field, HostArray, Terms
from mgsetup.lattice.field import like, ratio, squared_norms
from mgsetup.multigrid.deflation import Deflation
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.multigrid.solve import SOLUTION_FIELDS, Pass, Solver, fields_that_fit
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.solvers.gcr import gcr
from mgsetup.solvers.minimal_residual import minimal_residual
from mgsetup.solvers.state import Map

Smoother = Callable[[EvenOdd, Field, Field], Field]
"""(system, source, guess): a better solution of (1 − K) x = source. It may overwrite the guess."""
CoarseSolver = Callable[[EvenOdd, Field, Map | None], Field]
"""(system, source, preconditioner): a rough solution. The coarsest level has no preconditioner."""

SMOOTHING_STEPS = 8
COARSE_TOLERANCE = 0.25
COARSE_STEPS = 16
COARSEST_STEPS = 32
DEFLATED_STEPS = 4
"""Between checks of the residual. Without the lowest modes, so many are usually enough."""
RESTART = 16
SHORTEST_RESTART = 4
USUAL_RESTART = 12
"""With a good hierarchy, GCR reaches single precision's rounding within this many steps."""


class _Counted(EvenOdd):
    iterations = 0

    def iterate(self, source: Field, scale: float = 1, plus: Terms = ()) -> Field:
        self.iterations += 1
        return super().iterate(source, scale, plus)


class Cycle(Solver, Protocol):
    hierarchy: Hierarchy
    watch: Callable[[int], None]
    """Called before each outer iteration with those of this solve so far. It may raise."""

    def __call__(self, residual: Field) -> Field:
        """Approximately (1 − K)⁻¹ residual. Collective."""


class KCycle:
    """A `Cycle` that preconditions GCR(16)."""

    patience = 1

    def __init__(
        self, hierarchy: Hierarchy, smoother: Smoother, coarse_solver: CoarseSolver, fields: int
    ) -> None:
        """`fields` counts the single-precision full-lattice vectors that a call holds."""
        self.hierarchy, self.operator = hierarchy, hierarchy.operators[0]
        self._own_fields, self.fields = fields, fields + USUAL_RESTART
        self._smoother, self._coarse_solver = smoother, coarse_solver
        self._systems = [_Counted(operator.at("mixed")) for operator in hierarchy.operators]
        self._deflation = None
        self.watch: Callable[[int], None] = lambda iterations: None
        # An adjoint without an even-odd form has no use for modes on one parity.
        if (modes := hierarchy.modes) and modes.space.sites == self._systems[-1].kept:
            self._deflation = Deflation(self._systems[-1], modes)

    def __call__(self, residual: Field, level: int = 0) -> Field:
        """Coarse correction, then smoothing."""
        (system, coarse), transfers = self._systems[level : level + 2], self.hierarchy.transfers
        weighted = residual
        if not self.hierarchy.preconditioned:
            system.operator.diagonal(weighted := like(system.lattice, residual), residual)
        reduced = coarse.reduce(transfers[level].restrict(weighted))
        below = partial(self, level=level + 1) if level + 1 < len(transfers) else None
        source = reduced.part(coarse.kept)
        if self._deflation and not below:
            solution = _finish(coarse, source, self._deflation(source))
        else:
            solution = self._coarse_solver(coarse, source, below)
        correction = transfers[level].prolong(coarse.reconstruct(reduced, solution), system.kept)
        return self._smoother(system, residual, correction)

    @property
    def coarsest_iterations(self) -> int:
        return self._systems[-1].iterations

    def passes(self, vectors: int) -> Pass:
        operator, system = self.operator, EvenOdd(self.operator)
        wanted_fields = SOLUTION_FIELDS + self._own_fields + RESTART
        short_of_memory = fields_that_fit(operator) // wanted_fields <= vectors

        iterations = count()

        def preconditioner(residual: Field) -> Field:
            self.watch(next(iterations))
            return self(system.to_own_form(residual, back=True))

        def restarted(source: Field, wanted: HostArray) -> tuple[Field, list[HostArray], HostArray]:
            steps = RESTART
            if short_of_memory:
                operator.release()
                room = fields_that_fit(operator) // vectors - self._own_fields
                steps = min(max(room, SHORTEST_RESTART), RESTART)
            return gcr(system.lattice, system.apply, preconditioner, source, wanted, steps)

        return restarted


def _smooth(system: EvenOdd, source: Field, guess: Field) -> Field:
    residual = system.iterate(guess, 1, [(1, source), (-1, guess)])
    return minimal_residual(system.lattice, system.iterate, residual, SMOOTHING_STEPS, add_to=guess)


def _solve_roughly(system: EvenOdd, source: Field, below: Map | None) -> Field:
    lattice = system.lattice
    if below is None:
        return minimal_residual(lattice, system.iterate, source, COARSEST_STEPS, COARSE_TOLERANCE)
    return gcr(lattice, system.apply_symmetric, below, source, COARSE_TOLERANCE, COARSE_STEPS)[0]


def _finish(system: EvenOdd, source: Field, guess: Field) -> Field:
    lattice, residual = system.lattice, system.iterate(guess, 1, [(1, source), (-1, guess)])
    norms = squared_norms(lattice, source), squared_norms(lattice, residual)
    tolerance = COARSE_TOLERANCE * np.sqrt(ratio(*norms))
    return minimal_residual(
        lattice, system.iterate, residual, COARSEST_STEPS, tolerance, guess, DEFLATED_STEPS
    )


def yardstick_cycle(hierarchy: Hierarchy) -> Cycle:
    """The K-cycle whose iterations measure the quality of a set-up."""
    return KCycle(hierarchy, _smooth, _solve_roughly, SMOOTHING_STEPS // 2 + 3)
