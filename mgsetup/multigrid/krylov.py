"""The baseline: mixed-precision Krylov methods on the even-odd system, with no hierarchy.

A pass of BiCGStab ends when its residual has fallen far enough for rounding to matter. The next
goes on in the same direction from the true residual, so the Krylov space is not lost.
"""

from dataclasses import dataclass

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, copy_of, like, ratio, squared_norms
from mgsetup.multigrid.positive import ReliableNormalCG
from mgsetup.multigrid.solve import (
    PASS_MARGIN,
    Pass,
    Watch,
    build_links,
    random_source,
    steps_needed,
)
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.bicgstab import bicgstab_start, bicgstab_steps
from mgsetup.solvers.state import IterationState

PASS_REDUCTION = 1e-3
STALLED_STEPS = 1000
"""BiCGStab is given up if so many have not halved its residual."""
FRUITLESS_PASS = 0.3
"""And if a pass leaves this share of the true residual, with less than half the digits sought."""


class _BiCGStabFirst:
    """A `Pass`. If BiCGStab breaks down or gets nowhere, it hands over to CG for good."""

    def __init__(self, operator: Operator) -> None:
        self._operator, self._lattice = operator, operator.lattice
        self._rough = EvenOdd(operator.at("single"))
        self._state: IterationState | None = None
        self._cg: Pass | None = None
        self._last_wanted: HostArray | None = None

    def _drifted(self, wanted: HostArray) -> bool:
        """`wanted` goes as one over the true residual, so it tells what the last pass left."""
        last, self._last_wanted = self._last_wanted, wanted
        if last is None:
            return False
        allowed = np.maximum(FRUITLESS_PASS, np.sqrt(last))
        return bool(((wanted < PASS_MARGIN) & (last > allowed * wanted)).any())

    def _continued(self, source: Field) -> IterationState:
        lattice, state = self._lattice, self._state
        residual = copy_of(lattice, source, "single")
        lattice.backend.zero(x := like(lattice, residual))
        if state is None:
            return bicgstab_start(lattice, x, residual)
        # The residual comes back with another length.
        norms, direction = squared_norms(lattice, residual), state.fields["direction"]
        stretch = np.sqrt(ratio(norms, np.array(state.scalars["norms"])))
        combine(lattice, direction, (stretch, direction), (1.0 * (stretch == 0), residual))
        state.fields.update(x=x, residual=residual)
        state.scalars.update(first_norms=norms.tolist(), norms=norms.tolist())
        return state

    def _iterate(self, source: Field, wanted: HostArray, history: list[HostArray]) -> Field | None:
        """The solution, if it reaches the end of the pass."""
        state, goal = self._continued(source), np.maximum(wanted, PASS_REDUCTION)
        first, best, since = np.array(state.scalars["first_norms"]), np.inf, 0
        # Vectors that stopped at their own goal would lose their directions.
        floor = np.where(wanted < 1, PASS_REDUCTION * goal, 1)
        for _ in bicgstab_steps(self._lattice, self._rough.apply, state, floor):
            history.append(np.sqrt(ratio(np.array(state.scalars["norms"]), first)))
            if (excess := (history[-1] / goal).max()) <= 1:
                break
            best, since = (excess, 0) if excess < best / 2 else (best, since + 1)
            if since == STALLED_STEPS or not np.isfinite(excess):
                return None
        self._state = state
        return copy_of(self._lattice, state.fields.pop("x"), "double")

    def __call__(
        self, source: Field, wanted: HostArray
    ) -> tuple[Field, list[HostArray], HostArray]:
        history: list[HostArray] = []
        if self._cg is None:
            with np.errstate(all="ignore"):
                x = None if self._drifted(wanted) else self._iterate(source, wanted, history)
            if x is not None:
                return x, history, steps_needed(history, wanted)
            self._state, self._cg = None, ReliableNormalCG(self._operator)
        x, steps, _ = self._cg(source, wanted)
        return x, history + steps, steps_needed(history + steps, wanted)


@dataclass(eq=False)
class Krylov:
    """A `Baseline`, by CG on the normal equations, or by BiCGStab for as long as that works."""

    operator: Operator
    bicgstab_first: bool = False
    fields: int = 8
    patience: int = 100
    coarsest_iterations: int = 0
    watch: Watch | None = None

    def __post_init__(self) -> None:
        # Rounding a pass's source or solution would feed the near-zero modes.
        self.operator = operator = self.operator.at("double")
        build_links(operator, "double")
        if operator.shape.is_squared:
            build_links(operator, "single", "half")
        # Inverse terms too are made on first use.
        lattice, probe = operator.lattice, random_source(operator)
        for each in (operator, operator.at("single")):
            probe = copy_of(lattice, probe, each.precision)
            EvenOdd(each).operator.diagonal(like(lattice, probe), probe, inverse=True)

    def passes(self, vectors: int) -> Pass:
        if self.bicgstab_first:
            return _BiCGStabFirst(self.operator)
        return ReliableNormalCG(self.operator, self.watch)
