"""The baseline: mixed-precision Krylov methods on the even-odd system, with no hierarchy.

A pass ends when its residual has fallen far enough for rounding to matter. The next goes on in the
same direction from the true residual, so the Krylov space is not lost.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, like, ratio, squared_norms
from mgsetup.lattice.geometry import Lattice
from mgsetup.multigrid.solve import Pass
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.bicgstab import bicgstab_start, bicgstab_steps
from mgsetup.solvers.cg import cg_start, cg_steps
from mgsetup.solvers.state import IterationState, Map

KrylovMethod = Literal["bicgstab", "cg"]
PASS_REDUCTION = 1e-3
STALLED_STEPS = 1000
"""A pass ends if so many have not halved its residual."""


class _Method(NamedTuple):
    start: Callable[[Lattice, Field, Field], IterationState]
    steps: Callable[[Lattice, Map, IterationState, HostArray], Iterator[float]]
    operator: Map
    right_side: Map


def _method(name: KrylovMethod, system: EvenOdd) -> _Method:
    lattice = system.lattice

    def of(function: Callable[[Field, Field], None]) -> Map:
        def applied(source: Field) -> Field:
            function(out := like(lattice, source), source)
            return out

        return applied

    if name == "cg":
        return _Method(cg_start, cg_steps, of(system.normal), of(system.reduced_adjoint))
    return _Method(bicgstab_start, bicgstab_steps, system.apply, of(lattice.backend.copy))


class _Passes:
    def __init__(self, system: EvenOdd, names: Sequence[KrylovMethod]) -> None:
        self._lattice, self._methods = system.lattice, [_method(name, system) for name in names]
        self._state: IterationState | None = None

    def _continued(self, source: Field) -> IterationState:
        lattice, method, state = self._lattice, self._methods[0], self._state
        residual = method.right_side(source)
        lattice.backend.zero(x := like(lattice, residual))
        if state is None:
            return method.start(lattice, x, residual)
        # The residual comes back with another length.
        norms, direction = squared_norms(lattice, residual), state.fields["direction"]
        stretch = np.sqrt(ratio(norms, np.array(state.scalars["norms"])))
        combine(lattice, direction, (stretch, direction), (1.0 * (stretch == 0), residual))
        state.fields.update(x=x, residual=residual)
        state.scalars.update(first_norms=norms.tolist(), norms=norms.tolist())
        return state

    def _iterate(self, state: IterationState, wanted: HostArray, history: list[HostArray]) -> bool:
        """Whether it reaches the end of the pass."""
        method, goal = self._methods[0], np.maximum(wanted, PASS_REDUCTION)
        first, best, since = np.array(state.scalars["first_norms"]), np.inf, 0
        # Vectors that stopped at their own goal would lose their directions.
        floor = np.where(wanted < 1, PASS_REDUCTION * goal, 1)
        for _ in method.steps(self._lattice, method.operator, state, floor):
            history.append(np.sqrt(ratio(np.array(state.scalars["norms"]), first)))
            if (excess := (history[-1] / goal).max()) <= 1:
                break
            best, since = (excess, 0) if excess < best / 2 else (best, since + 1)
            if since == STALLED_STEPS or not np.isfinite(excess):
                return False
        return True

    def __call__(
        self, source: Field, wanted: HostArray
    ) -> tuple[Field, list[HostArray], HostArray]:
        """A method that breaks down or gets nowhere hands over to the next for good."""
        history: list[HostArray] = []
        with np.errstate(all="ignore"):
            while not self._iterate(state := self._continued(source), wanted, history):
                if len(self._methods) == 1:
                    break
                self._methods, self._state = self._methods[1:], None
        self._state, unfinished = state, np.reshape(history, (-1, len(wanted))) > wanted
        return state.fields.pop("x"), history, np.minimum(unfinished.sum(axis=0) + 1, len(history))


@dataclass(eq=False)
class Krylov:
    """A `Solver`."""

    operator: Operator
    methods: Sequence[KrylovMethod]
    fields: int = 5
    patience: int = 100
    coarsest_iterations: int = 0

    def passes(self, vectors: int) -> Pass:
        return _Passes(EvenOdd(self.operator), self.methods)
