"""The fastest cycle for operators whose K has its spectrum within the unit disc.

Its smoothers are fixed polynomials, which take no inner products and can run in 16 bits. It solves
the coarse levels more exactly than the yardstick does, since that saves dearer fine iterations.
"""

from contextlib import suppress

import numpy as np

from mgsetup.errors import DivergenceError
from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine
from mgsetup.lattice.noise import noise, noise_key
from mgsetup.multigrid.cycle import ADAPTIVE_FIELDS, KCycle, Method
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.multigrid.narrow import narrow_copy
from mgsetup.multigrid.solve import SOLUTION_FIELDS, Pass, fields_that_fit
from mgsetup.operators.coarse import CoarseOperator
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.replayed import ReplayedPowers
from mgsetup.solvers.minimal_residual import real_weights
from mgsetup.solvers.powers import power_series
from mgsetup.solvers.state import Map

FINE_TERMS = 10
COARSE_TERMS = 3
METHOD = Method(tolerance=0.15, coarsest_tolerance=0.2, steps_per_check=16, fields=4)
LENGTH = 64.0
"""Of a vector in 16 bits: one entry may hold it all, and an even spread does not underflow."""
SLOWEST_RATE = 0.85
"""For an iteration. Beyond it, the polynomials may magnify modes that their probe has missed."""


class FastCycle(KCycle):
    def __init__(self, hierarchy: Hierarchy, method: Method = METHOD) -> None:
        super().__init__(hierarchy, method)
        self._weights: dict[int, list[float]] = {}
        self._narrow, self._rough = (EvenOdd(self.operator.at(each)) for each in ("half", "rough"))
        self._powers: ReplayedPowers | None = None
        self._is_adaptive = False

    def _fitted(self, level: int) -> list[float]:
        """To fixed noise, so that no solve depends on those before it."""
        if level not in self._weights:
            system, key = self._systems[level], noise_key(0, "smoother")
            lattice, components = system.lattice, self.hierarchy.operators[level].shape.components
            probe = noise(lattice, system.kept, components, range(1), "single", key, -0.5)
            terms = COARSE_TERMS if level else FINE_TERMS
            self._weights[level] = real_weights(lattice, system.iterate, probe, terms)
        return self._weights[level]

    def _smooth(self, level: int, source: Field, guess: Field) -> Field:
        return (super()._smooth if self._is_adaptive else self._by_polynomial)(level, source, guess)

    def _by_polynomial(self, level: int, source: Field, guess: Field) -> Field:
        system, weights = self._systems[level], self._fitted(level)
        lattice = system.lattice
        # The guess is large and smooth, so 16-bit sums would spoil its residual at light masses.
        residual = system.iterate(guess, 1, [(1, source), (-1, guess)])
        # One vector's bytes are mostly the matrices', and a 16-bit field holds vectors in pairs.
        if level or source.vectors == 1 or lattice.backend.lowest_precision != "half":
            iterate = (system if level else self._rough).iterate
            return power_series(iterate, residual, weights, [(1, guess)])
        scaled, scales = narrow_copy(lattice, residual, LENGTH)
        del residual
        smoothed = power_series(self._narrow.iterate, scaled, weights)
        return combine(lattice, guess, (1, guess), (scales, smoothed))

    def _coarsest_powers(self, source: Field, steps: int) -> Map:
        system = self._systems[-1]
        operator = system.operator
        if not (isinstance(operator, CoarseOperator) and operator.halo.replayable):
            return system.iterate
        if not (self._powers and self._powers.suits(source, steps)):
            self._powers = ReplayedPowers(operator, source, steps)
        powers = self._powers.of(source)

        def iterate(last: Field) -> Field:
            system.iterations += 1
            return next(powers)

        return iterate

    def passes(self, vectors: int) -> Pass:
        first = self.hierarchy.transfers[0]
        wanted_fields = vectors * (SOLUTION_FIELDS + self.fields) + first.basis.vectors // 4
        if self._transfers[0] is first and fields_that_fit(self.operator) >= wanted_fields:
            self._transfers[0] = first.narrowed(self._systems[0].kept)
        one_pass = super().passes(vectors)

        def guarded(source: Field, wanted: HostArray) -> tuple[Field, list[HostArray], HostArray]:
            if self._is_adaptive:
                return one_pass(source, wanted)
            rate = np.nan
            with suppress(DivergenceError), np.errstate(all="ignore"):
                _, history, _ = result = one_pass(source, wanted)
                rate = np.where(history[-1] <= wanted, 0, history[-1]).max() ** (1 / len(history))
            if not rate <= SLOWEST_RATE:
                self._is_adaptive, self._own_fields = True, ADAPTIVE_FIELDS
            return result if np.isfinite(rate) else one_pass(source, wanted)

        return guarded
