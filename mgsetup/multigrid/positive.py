"""Baselines by CG on a positive even-odd system, with reliable updates.

At a light mass single precision drifts quickly, and the drift costs iterations. So a pass is given
double-precision fields, and takes the true residual every so often without losing the direction.
"""

from dataclasses import dataclass

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, copy_of, like, ratio, squared_norms
from mgsetup.multigrid.solve import MOST_ITERATIONS, Pass, Watch, build_links, steps_needed
from mgsetup.multigrid.stretches import Stretches
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator

PATIENCE = 200


class ReliableCG:
    """For M†M of a `Skew` operator's parity form in double precision, on one parity or both."""

    worst_drift = 3.0
    """A true residual so far above the iterated one has reached rounding, and ends the pass."""

    def __init__(
        self, operator: Operator, watch: Watch | None = None, may_precondition: bool = True
    ) -> None:
        self._lattice, self._exact, self._watch = operator.lattice, EvenOdd(operator), watch
        self._stretch = Stretches(operator.at("single"), may_precondition)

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

    def improve(
        self,
        solution: Field,
        right: Field,
        wanted: HostArray,
        direction: Field | None = None,
        scales: HostArray | float = 1,
    ) -> list[HostArray]:
        """Towards a residual of length `wanted`. Gives each vector's length after every step.

        A `direction` comes with a solution from earlier steps. Without one, it starts from zero.
        The watch sees the lengths times `scales`.
        """
        lattice, history = self._lattice, list[HostArray]()
        residual = like(lattice, right)
        lengths, errors = self._residual(residual, right, direction and solution)
        if direction is None:
            lattice.backend.zero(solution)
            precision = self._stretch.precision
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
            expected, earlier = steps[-1] * lengths, errors
            lengths, errors = self._residual(residual, right, solution)
            active &= (errors > wanted) & (lengths < self.worst_drift * expected)
            # Rounding may also lie just above the goal, which only the iteration then reaches.
            active &= (steps[-1] * earlier > wanted) | (errors < earlier)
            combine(lattice, direction, (ratio(1.0 * active, steps[-1]), direction))
            if self._watch and active.any():
                self._watch((np.array(history) * scales).max(axis=1).tolist())
        return history

    def _steps(self, solution: Field, source: Field, wanted: HostArray) -> list[HostArray]:
        """The lengths of M's residuals, which are M̂'s."""
        lattice = self._lattice
        self._exact.operator.diagonal(right := like(lattice, source), source)
        sizes, lengths = (np.sqrt(squared_norms(lattice, each)) for each in (source, right))
        scales = ratio(sizes, lengths)
        steps = self.improve(solution, right, wanted * ratio(lengths, sizes), scales=scales)
        return [step * scales for step in steps]

    def __call__(
        self, source: Field, wanted: HostArray
    ) -> tuple[Field, list[HostArray], HostArray]:
        """A `Pass`. It is given M's residual at unit length, so `wanted` is absolute."""
        history = self._steps(solution := like(self._lattice, source), source, wanted)
        self._watch = None
        return solution, history, steps_needed(history, wanted)


class ReliableNormalCG(ReliableCG):
    """For M̂†M̂ x = M̂†b, of any operator in double precision."""

    # Sound passes stay below 1.001. Beyond this, modes are too low for single precision.
    worst_drift = 1.02

    def __init__(self, operator: Operator, watch: Watch | None = None) -> None:
        super().__init__(operator, watch, operator.shape.is_squared)
        self._in_double = Stretches(operator, False)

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
        self._stretch = self._in_double
        return steps


@dataclass(eq=False)
class PositiveCG:
    """A `Baseline`, for a parity form in double precision."""

    operator: Operator
    fields: int = 11
    patience: int = PATIENCE
    coarsest_iterations: int = 0
    watch: Watch | None = None

    def __post_init__(self) -> None:
        build_links(self.operator, "double", "single", "half")

    def passes(self, vectors: int) -> Pass:
        return ReliableCG(self.operator, self.watch)
