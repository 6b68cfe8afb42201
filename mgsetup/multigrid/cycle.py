"""The K-cycle, and its form that judges a set-up."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple, Protocol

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

SMOOTHING_STEPS = 8
ADAPTIVE_FIELDS = SMOOTHING_STEPS // 2 + 3
COARSE_STEPS = 16
COARSEST_STEPS = 32
DEFLATED_STEPS = 4
"""Between checks of the residual. Without the lowest modes, so many are usually enough."""
RESTART = 16
SHORTEST_RESTART = 4
USUAL_RESTART = 12
"""With a good hierarchy, GCR reaches single precision's rounding within this many steps."""


class Method(NamedTuple):
    """The defaults are the yardstick's."""

    tolerance: float = 0.25
    """Of the levels between the finest and the coarsest."""
    coarsest_tolerance: float = 0.25
    steps_per_check: int = 8
    """On the coarsest level."""
    fields: int = ADAPTIVE_FIELDS
    """The single-precision full-lattice vectors that a call holds, for each kept parity."""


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

    def __init__(self, hierarchy: Hierarchy, method: Method) -> None:
        self.hierarchy, self.operator, self._method = hierarchy, hierarchy.operators[0], method
        self._parities = 1 if EvenOdd(self.operator).eliminated else 2
        self._own_fields = method.fields
        self.fields = self._parities * (method.fields + USUAL_RESTART)
        self._transfers = list(hierarchy.transfers)
        self._systems = [_Counted(operator.at("mixed")) for operator in hierarchy.operators]
        self._deflation = None
        self.watch: Callable[[int], None] = lambda iterations: None
        # An adjoint without an even-odd form has no use for modes on one parity.
        if (modes := hierarchy.modes) and modes.space.sites == self._systems[-1].kept:
            self._deflation = Deflation(self._systems[-1], modes)

    def __call__(self, residual: Field, level: int = 0) -> Field:
        """Coarse correction, then smoothing."""
        (system, coarse), transfers = self._systems[level : level + 2], self._transfers
        weighted = residual
        if not self.hierarchy.preconditioned:
            system.operator.diagonal(weighted := like(system.lattice, residual), residual)
        reduced = coarse.reduce(transfers[level].restrict(weighted))
        source = reduced.part(coarse.kept)
        if level + 1 < len(transfers):
            lattice, below = coarse.lattice, partial(self, level=level + 1)
            goal = self._method.tolerance, COARSE_STEPS
            solution = gcr(lattice, coarse.apply_symmetric, below, source, *goal)[0]
        else:
            solution = self._solve_coarsest(source)
        correction = transfers[level].prolong(coarse.reconstruct(reduced, solution), system.kept)
        return self._smooth(level, residual, correction)

    def _smooth(self, level: int, source: Field, guess: Field) -> Field:
        """A better solution of (1 − K) x = source. It may overwrite the guess."""
        system = self._systems[level]
        left = system.iterate(guess, 1, [(1, source), (-1, guess)])
        return minimal_residual(system.lattice, system.iterate, left, SMOOTHING_STEPS, add_to=guess)

    def _coarsest_powers(self, source: Field, steps: int) -> Map:
        """K, for `source` and then for each of its own results, so many `steps` at a time."""
        return self._systems[-1].iterate

    def _solve_coarsest(self, source: Field) -> Field:
        system, guess, steps = self._systems[-1], None, self._method.steps_per_check
        lattice, tolerance = system.lattice, np.array(self._method.coarsest_tolerance)
        if self._deflation:
            guess, steps, whole = self._deflation(source), DEFLATED_STEPS, source
            source = system.iterate(guess, 1, [(1, whole), (-1, guess)])
            norms = squared_norms(lattice, whole), squared_norms(lattice, source)
            tolerance = tolerance * np.sqrt(ratio(*norms))
        iterate = self._coarsest_powers(source, steps)
        return minimal_residual(lattice, iterate, source, COARSEST_STEPS, tolerance, guess, steps)

    @property
    def coarsest_iterations(self) -> int:
        return self._systems[-1].iterations

    def passes(self, vectors: int) -> Pass:
        operator, system = self.operator, EvenOdd(self.operator)
        room = fields_that_fit(operator) // vectors - SOLUTION_FIELDS
        iterations = count()

        def preconditioner(residual: Field) -> Field:
            self.watch(next(iterations))
            return self(system.to_own_form(residual, back=True))

        def restarted(source: Field, wanted: HostArray) -> tuple[Field, list[HostArray], HostArray]:
            steps = room // self._parities - self._own_fields
            if steps <= RESTART:
                if steps <= USUAL_RESTART:
                    operator.release()
                steps = fields_that_fit(operator) // vectors // self._parities - self._own_fields
            steps = min(max(steps, SHORTEST_RESTART), RESTART)
            return gcr(system.lattice, system.apply, preconditioner, source, wanted, steps)

        return restarted


def yardstick_cycle(hierarchy: Hierarchy) -> Cycle:
    """The K-cycle whose iterations measure the quality of a set-up."""
    return KCycle(hierarchy, Method())
