"""The steps of a baseline's CG between two of its true residuals. Collective.

CG itself would lose its way in 16 bits. Where it is slow, a 16-bit polynomial preconditions it
instead. Each term counts as an iteration. They are somewhat more, but move half the bytes and need
next to no vector algebra.
"""

from collections.abc import Iterator

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, dots, squared_norms
from mgsetup.multigrid.narrow import NarrowInverse
from mgsetup.multigrid.solve import MOST_ITERATIONS
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.cg import cg_steps, flexible_cg_steps
from mgsetup.solvers.chebyshev import chebyshev_steps
from mgsetup.solvers.state import IterationState

UPDATE_REDUCTION = 0.03
"""Of any vector's residual, from its peak since the last update."""
SLOW_STRETCH = 24
"""If so many steps pass between two updates, the polynomial is faster."""
POLYNOMIAL = chebyshev_steps(17, 1 / 17**2)
"""Its terms are odd in number, which keeps it positive above its bound."""
STALLED_TERMS = 10_000
"""For a gain of `UPDATE_REDUCTION`; physical masses need fewer. A few far lower modes can stall
the polynomial, and plain CG finds those quickly."""


class Stretches:
    def __init__(self, operator: Operator, may_precondition: bool) -> None:
        """It iterates at the operator's precision. A polynomial needs three terms in `normal`."""
        self.precision, self._operator = operator.precision, operator
        self._lattice, self._normal = operator.lattice, EvenOdd(operator).apply_normal
        self._may_precondition = may_precondition and operator.at("half").precision == "half"
        self._polynomial: NarrowInverse | None = None
        self._nearest_goal, self._terms_since = 0.0, 0

    def _plain(self, fields: dict[str, Field], active: HostArray) -> Iterator[HostArray]:
        lattice, direction, residual = self._lattice, fields["direction"], fields["residual"]
        # CG's step length takes r†p for r†r. Any mismatch would last, and they would add up.
        mismatch = active - dots(lattice, [residual], [direction])[0, 0]
        combine(lattice, direction, (1, direction), (mismatch, residual))
        state = IterationState(fields, {"first_norms": 1.0 * active, "norms": 1.0 * active})
        # A vector that stopped at its own goal would lose its direction, and may yet need it.
        for number, _ in enumerate(cg_steps(lattice, self._normal, state, 0), 1):
            yield np.sqrt(state.scalars["norms"])
            if number == SLOW_STRETCH and self._may_precondition:
                self._switch(fields, NarrowInverse(self._operator, POLYNOMIAL))
                return

    def _switch(self, fields: dict[str, Field], polynomial: NarrowInverse | None) -> None:
        self._polynomial, self._may_precondition = polynomial, False
        self._lattice.backend.zero(fields["direction"])

    def _lengths(self, fields: dict[str, Field], active: HostArray) -> Iterator[list[HostArray]]:
        """The residuals' after each step, once for each iteration that the step counts as."""
        if self._polynomial is None:
            yield from ([left] for left in self._plain(fields, active))
        if self._polynomial:
            for left in flexible_cg_steps(self._lattice, self._normal, self._polynomial, fields):
                self._terms_since += len(POLYNOMIAL)
                yield [left] * len(POLYNOMIAL)
            # It has overflowed. Plain CG starts afresh from the next true residual.
            self._switch(fields, None)
            yield [np.sqrt(squared_norms(self._lattice, fields["residual"]))]

    def __call__(self, fields: dict[str, Field], active: HostArray, goal: HostArray) -> HostArray:
        """Iterates from unit residuals until an update is due. Gives them as (step, vector)."""
        if UPDATE_REDUCTION * (hardest := goal[active].min()) >= self._nearest_goal:
            self._nearest_goal, self._terms_since = hardest, 0
        elif self._polynomial and self._terms_since >= STALLED_TERMS:
            self._switch(fields, None)
        self._lattice.backend.zero(fields["x"])
        history, peak = list[HostArray](), 1.0 * active
        for lengths in self._lengths(fields, active):
            history += lengths
            peak = np.maximum(peak, left := lengths[-1])
            is_due = len(history) >= MOST_ITERATIONS or not (left >= UPDATE_REDUCTION * peak).all()
            if is_due or (left <= goal).all():
                break
        return np.array(history)
