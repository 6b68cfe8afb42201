"""Baselines by CG on a positive even-odd system, with reliable updates.

At a light mass single precision drifts quickly, and the drift costs iterations. So a pass is given
double-precision fields, and takes the true residual every so often without losing the direction.

CG itself would lose its way in 16 bits. Where it is slow, a 16-bit polynomial preconditions it
instead. That takes about as many products with the operator, each of which counts as an iteration,
but at half the bytes and with next to no vector algebra.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mgsetup.kernels.records import Field, HostArray, Precision
from mgsetup.lattice.field import combine, copy_of, dots, like, ratio, squared_norms
from mgsetup.multigrid.narrow import NarrowInverse
from mgsetup.multigrid.solve import MOST_ITERATIONS, Pass, steps_needed
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.cg import cg_steps, flexible_cg_steps
from mgsetup.solvers.chebyshev import chebyshev_steps
from mgsetup.solvers.state import IterationState

UPDATE_REDUCTION = 0.03
"""Of any vector's residual, from its peak since the last update."""
PATIENCE = 200
SLOW_STRETCH = 64
"""If so many steps pass between two updates, the polynomial is faster."""
POLYNOMIAL = chebyshev_steps(17, (0.7 / 34) ** 2)
"""Its terms are odd in number, which keeps it positive above its bound."""


class ReliableCG:
    """For M†M of a `Skew` operator's parity form in double precision, on one parity or both."""

    worst_drift = 3.0
    """A true residual so far above the iterated one has reached rounding, and ends the pass."""

    def __init__(self, operator: Operator, preconditions: bool = True) -> None:
        """If it `preconditions`, the operator's `normal` must take three terms."""
        self._lattice, self._exact = operator.lattice, EvenOdd(operator)
        self._rough = EvenOdd(operator.at("single"))
        pays = preconditions and self._lattice.backend.lowest_precision == "half"
        self._to_precondition = operator if pays else None
        self._polynomial: NarrowInverse | None = None

    def _normal(self, source: Field) -> Field:
        self._rough.normal(image := like(self._lattice, source), source)
        return image

    def _residual(
        self, out: Field, right: Field, solution: Field | None
    ) -> tuple[HostArray, HostArray]:
        """Sets the system's true residual. Gives its lengths, and those that the goal is set on."""
        if solution is None:
            self._lattice.backend.copy(out, right)
        else:
            self._exact.normal(out, solution, -1, [(1, right)])
        lengths = np.sqrt(squared_norms(self._lattice, out))
        return lengths, lengths

    def _plain(self, fields: dict[str, Field], active: HostArray) -> Iterator[HostArray]:
        lattice, direction, residual = self._lattice, fields["direction"], fields["residual"]
        # CG's step length takes r†p for r†r. Any mismatch would last, and they would add up.
        mismatch = active - dots(lattice, [residual], [direction])[0, 0]
        combine(lattice, direction, (1, direction), (mismatch, residual))
        state = IterationState(fields, {"first_norms": 1.0 * active, "norms": 1.0 * active})
        # A vector that stopped at its own goal would lose its direction, and may yet need it.
        for number, _ in enumerate(cg_steps(lattice, self._normal, state, 0), 1):
            yield np.sqrt(state.scalars["norms"])
            if number == SLOW_STRETCH and self._to_precondition:
                self._polynomial = NarrowInverse(self._to_precondition, POLYNOMIAL)
                self._to_precondition = None
                lattice.backend.zero(direction)
                return

    def _lengths(self, fields: dict[str, Field], active: HostArray) -> Iterator[list[HostArray]]:
        """The residuals' after each step, once for each iteration that the step counts as."""
        if self._polynomial is None:
            yield from ([left] for left in self._plain(fields, active))
        if self._polynomial:
            for left in flexible_cg_steps(self._lattice, self._normal, self._polynomial, fields):
                yield [left] * len(POLYNOMIAL)
            # It has overflowed. Plain CG starts afresh from the next true residual.
            self._polynomial = None
            self._lattice.backend.zero(fields["direction"])
            yield [np.sqrt(squared_norms(self._lattice, fields["residual"]))]

    def _stretch(self, fields: dict[str, Field], active: HostArray, goal: HostArray) -> HostArray:
        """Iterates from unit residuals until an update is due. Gives them as (step, vector)."""
        self._lattice.backend.zero(fields["x"])
        history, peak = list[HostArray](), 1.0 * active
        for lengths in self._lengths(fields, active):
            history += lengths
            peak = np.maximum(peak, left := lengths[-1])
            is_due = len(history) >= MOST_ITERATIONS or not (left >= UPDATE_REDUCTION * peak).all()
            if is_due or (left <= goal).all():
                break
        return np.array(history)

    def improve(
        self, solution: Field, right: Field, wanted: HostArray, direction: Field | None = None
    ) -> list[HostArray]:
        """Towards a residual of length `wanted`. Gives each vector's length after every step.

        A `direction` comes with a solution from earlier steps. Without one, it starts from zero.
        """
        lattice, history = self._lattice, list[HostArray]()
        residual = like(lattice, right)
        lengths, errors = self._residual(residual, right, direction and solution)
        if direction is None:
            lattice.backend.zero(solution)
            precision: Precision = "double" if self._rough is self._exact else "single"
            lattice.backend.zero(direction := like(lattice, right, precision=precision))
        fields = {name: like(lattice, direction) for name in ("x", "residual")}
        fields["direction"] = direction
        active = errors > wanted
        combine(lattice, direction, (1.0 * active, direction))
        while active.any() and len(history) < PATIENCE * MOST_ITERATIONS:
            combine(lattice, fields["residual"], (ratio(1.0 * active, lengths), residual))
            steps = self._stretch(fields, active, 0.9 * ratio(wanted, errors))
            history += list(steps * errors)
            step = copy_of(lattice, fields["x"], "double")
            combine(lattice, solution, (1, solution), (lengths, step))
            del step
            expected = steps[-1] * lengths
            lengths, errors = self._residual(residual, right, solution)
            active &= (errors > wanted) & (lengths < self.worst_drift * expected)
            combine(lattice, direction, (ratio(1.0 * active, steps[-1]), direction))
        return history

    def _steps(self, solution: Field, source: Field, wanted: HostArray) -> list[HostArray]:
        """The lengths of M's residuals, which are M̂'s."""
        lattice = self._lattice
        self._exact.operator.diagonal(right := like(lattice, source), source)
        sizes, lengths = (np.sqrt(squared_norms(lattice, each)) for each in (source, right))
        steps = self.improve(solution, right, wanted * ratio(lengths, sizes))
        return [step * ratio(sizes, lengths) for step in steps]

    def __call__(
        self, source: Field, wanted: HostArray
    ) -> tuple[Field, list[HostArray], HostArray]:
        """A `Pass`. It is given M's residual at unit length, so `wanted` is absolute."""
        history = self._steps(solution := like(self._lattice, source), source, wanted)
        return solution, history, steps_needed(history, wanted)


class ReliableNormalCG(ReliableCG):
    """For M̂†M̂ x = M̂†b, of any operator in double precision."""

    # Sound passes stay below 1.001. Beyond this, modes are too low for single precision.
    worst_drift = 1.02

    def __init__(self, operator: Operator) -> None:
        super().__init__(operator, operator.shape.is_squared)

    def _residual(
        self, out: Field, right: Field, solution: Field | None
    ) -> tuple[HostArray, HostArray]:
        """The goal is set on M's residual, which M̂† would shrink by an unknown factor."""
        lattice, system, left = self._lattice, self._exact, right
        if solution is not None:
            combine(lattice, left := system.apply(solution), (1, right), (-1, left))
        if symmetric := system.operator.symmetric:
            system.operator.diagonal(out, left)
        errors = np.sqrt(squared_norms(lattice, out if symmetric else left))
        system.reduced_adjoint(out, left)
        return np.sqrt(squared_norms(lattice, out)), errors

    def _steps(self, solution: Field, source: Field, wanted: HostArray) -> list[HostArray]:
        steps = self.improve(solution, source, wanted)
        # Only drift leaves work for another pass.
        self._rough = self._exact
        return steps


@dataclass(eq=False)
class PositiveCG:
    """A `Solver`, for a parity form in double precision."""

    operator: Operator
    fields: int = 11
    patience: int = PATIENCE
    coarsest_iterations: int = 0

    def passes(self, vectors: int) -> Pass:
        return ReliableCG(self.operator)
