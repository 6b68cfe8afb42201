"""The two-level cycle for N = M̂†M̂: a polynomial smoother, then a deflated coarse correction.

In that order each step leaves the residual free of the coarse space, where CG can rely on the cycle
as if it were Hermitian. This is known as ADEF-2.
"""

from collections.abc import Callable
from itertools import count, islice

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, like, squared_norms
from mgsetup.multigrid.deflation import Deflation
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.multigrid.narrow import NarrowInverse
from mgsetup.multigrid.solve import MOST_ITERATIONS, Pass, steps_needed
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.solvers.cg import cg_start, cg_steps
from mgsetup.solvers.chebyshev import smoothing_steps
from mgsetup.solvers.least_squares import least_squares_steps

SMOOTHER = smoothing_steps(10)
COARSE_TOLERANCE = 0.2
COARSE_STEPS = 300
PASS_REDUCTION = 1e-4
"""Beyond it, single precision's residual drifts from the true one."""


class SquaredCycle:
    """A `Cycle`. Every method is collective."""

    fields, patience = 5, 1

    def __init__(self, hierarchy: Hierarchy) -> None:
        self.hierarchy, (self.operator, coarse) = hierarchy, hierarchy.operators
        self._lattice, [self._transfer] = self.operator.lattice, hierarchy.transfers
        self._fine = EvenOdd(self.operator)
        self._coarse, self._rough_coarse = EvenOdd(coarse), coarse.at("mixed")
        self._smoothed = NarrowInverse(self.operator, SMOOTHER)
        self._deflation = hierarchy.modes and Deflation(self._coarse, hierarchy.modes, True)
        self.coarsest_iterations = 0
        self.watch: Callable[[int], None] = lambda iterations: None

    def _coarse_image(self, source: Field) -> Field:
        self.coarsest_iterations += 1
        self._rough_coarse.apply(image := like(self._coarse.lattice, source), source)
        return image

    def _corrected(self, source: Field) -> Field:
        """P (P†NP)⁻¹ P† source, roughly."""
        lattice, residual = self._coarse.lattice, self._transfer.restrict(source)
        norms = squared_norms(lattice, residual)
        if self._deflation:
            self._coarse.normal(residual, x := self._deflation(residual), -1, [(1, residual)])
        else:
            lattice.backend.zero(x := like(lattice, residual))
        state = cg_start(lattice, x, residual)
        state.scalars["first_norms"] = norms.tolist()
        for _ in islice(
            cg_steps(lattice, self._coarse_image, state, COARSE_TOLERANCE), COARSE_STEPS
        ):
            pass
        return self._transfer.prolong(x)

    def __call__(self, residual: Field, smooth: bool = True) -> Field:
        self._fine.reduced_adjoint(source := like(self._lattice, residual), residual)
        if not smooth:
            return self._corrected(source)
        self._fine.normal(source, x := self._smoothed(source), -1, [(1, source)])
        return combine(self._lattice, x, (1, x), (1, self._corrected(source)))

    def passes(self, vectors: int) -> Pass:
        lattice, iterations = self._lattice, count()

        def one_pass(source: Field, wanted: HostArray) -> tuple[Field, list[HostArray], HostArray]:
            history, goal = list[HostArray](), np.maximum(wanted, PASS_REDUCTION)

            def preconditioner(residual: Field) -> Field:
                self.watch(next(iterations))
                return self(residual, smooth=bool(history))

            lattice.backend.zero(x := like(lattice, source))
            steps = least_squares_steps(lattice, self._fine.apply, preconditioner, x, source)
            for left in islice(steps, MOST_ITERATIONS):
                history.append(left)
                if not (left > goal).any():
                    break
            return x, history, steps_needed(history, wanted)

        return one_pass
