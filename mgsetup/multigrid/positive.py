"""The baseline for a `Skew` operator: CG on its positive even-odd system, with reliable updates.

At a light mass the system's right side is far larger than M's, and single precision drifts quickly.
So a pass is given double-precision fields, and takes the true residual every so often without
losing the direction.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, copy_of, dots, like, ratio, squared_norms
from mgsetup.multigrid.solve import MOST_ITERATIONS, Pass
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.cg import cg_steps
from mgsetup.solvers.state import IterationState

UPDATE_REDUCTION = 0.03
"""Of any vector's residual, from its peak since the last update."""
WORST_DRIFT = 3.0
"""A true residual so far above the iterated one has reached rounding, and ends the pass."""
PATIENCE = 200


class ReliableCG:
    """For M†M of a parity form in double precision, on either parity or on both."""

    def __init__(self, operator: Operator) -> None:
        self._lattice, self._exact = operator.lattice, EvenOdd(operator)
        self._rough = EvenOdd(operator.at("single"))

    def _normal(self, source: Field) -> Field:
        self._rough.normal(image := like(self._lattice, source), source)
        return image

    def _stretch(self, fields: dict[str, Field], active: HostArray, goal: HostArray) -> HostArray:
        """Iterates from unit residuals until an update is due. Gives them as (step, vector)."""
        lattice, direction, residual = self._lattice, fields["direction"], fields["residual"]
        # CG's step length takes r†p for r†r. Any mismatch would last, and they would add up.
        mismatch = active - dots(lattice, [residual], [direction])[0, 0]
        combine(lattice, direction, (1, direction), (mismatch, residual))
        lattice.backend.zero(fields["x"])
        state = IterationState(fields, {"first_norms": 1.0 * active, "norms": 1.0 * active})
        history, peak = [], 1.0 * active
        for _ in islice(cg_steps(lattice, self._normal, state, goal), MOST_ITERATIONS):
            history.append(left := np.sqrt(state.scalars["norms"]))
            peak = np.maximum(peak, left)
            if not (left >= UPDATE_REDUCTION * peak).all():
                break
        return np.array(history)

    def improve(
        self, solution: Field, right: Field, wanted: HostArray, direction: Field | None = None
    ) -> list[HostArray]:
        """Towards a residual of length `wanted`. Gives each vector's length after every step.

        A `direction` comes with a solution from earlier steps. Without one, it starts from zero.
        """
        lattice, history = self._lattice, list[HostArray]()
        residual = copy_of(lattice, right)
        if direction is None:
            lattice.backend.zero(solution)
            lattice.backend.zero(direction := like(lattice, right, precision="single"))
        else:
            self._exact.normal(residual, solution, -1, [(1, right)])
        fields = {name: like(lattice, direction) for name in ("x", "residual")}
        fields["direction"] = direction
        active = (lengths := np.sqrt(squared_norms(lattice, residual))) > wanted
        combine(lattice, direction, (1.0 * active, direction))
        while active.any() and len(history) < PATIENCE * MOST_ITERATIONS:
            combine(lattice, fields["residual"], (ratio(1.0 * active, lengths), residual))
            steps = self._stretch(fields, active, 0.9 * ratio(wanted, lengths))
            history += list(steps * lengths)
            step = copy_of(lattice, fields["x"], "double")
            combine(lattice, solution, (1, solution), (lengths, step))
            del step
            self._exact.normal(residual, solution, -1, [(1, right)])
            expected, lengths = steps[-1] * lengths, np.sqrt(squared_norms(lattice, residual))
            active &= (lengths > wanted) & (lengths < WORST_DRIFT * expected)
            combine(lattice, direction, (ratio(1.0 * active, steps[-1]), direction))
        return history

    def __call__(
        self, source: Field, wanted: HostArray
    ) -> tuple[Field, list[HostArray], HostArray]:
        """A `Pass`. M̂'s residual is M's, which it is given at unit length: `wanted` is absolute."""
        lattice, solution = self._lattice, like(self._lattice, source)
        self._exact.operator.diagonal(right := like(lattice, source), source)
        sizes, lengths = (np.sqrt(squared_norms(lattice, each)) for each in (source, right))
        steps = self.improve(solution, right, wanted * ratio(lengths, sizes))
        history = [step * ratio(sizes, lengths) for step in steps]
        unfinished = np.reshape(history, (-1, len(wanted))) > wanted
        return solution, history, np.minimum(unfinished.sum(axis=0) + 1, len(history))


@dataclass(eq=False)
class PositiveCG:
    """A `Solver`, for a parity form in double precision."""

    operator: Operator
    fields: int = 11
    patience: int = PATIENCE
    coarsest_iterations: int = 0

    def passes(self, vectors: int) -> Pass:
        return ReliableCG(self.operator)
