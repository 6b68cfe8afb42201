"""The fastest cycle for staggered fermions: it smooths level 0 by a polynomial in D†D.

That takes 16 bits and no B⁻¹, and for as many kernels it reaches modes twice as low as one in B⁻¹D.
"""

from mgsetup.actions.staggered.operator import StaggeredOperator
from mgsetup.kernels.records import Field
from mgsetup.lattice.field import combine, like
from mgsetup.multigrid.fast_cycle import LENGTH, METHOD, FastCycle
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.multigrid.narrow import narrow_copy, polynomial_bound
from mgsetup.solvers.chebyshev import smoothing_steps

SMOOTHER = smoothing_steps(8)
LOOSE = METHOD._replace(tolerance=0.3, coarsest_tolerance=0.3, fields=2)
"""Coarse steps are dear with 64 and 96 vectors, and exact solves save few fine ones."""


class StaggeredCycle(FastCycle):
    def __init__(self, hierarchy: Hierarchy) -> None:
        super().__init__(hierarchy, LOOSE)
        assert isinstance(self.operator, StaggeredOperator)
        self._dirac = self.operator
        self._bound = polynomial_bound(self._dirac.parity_form())

    def _rough_solution(self, source: Field) -> Field:
        """Of D x = source. Stepping on x, and not on (D†D)⁻¹ source, keeps the rounding small."""
        dirac, diagonal = self._dirac.at("half"), 2 * self._dirac.mass
        x, earlier, residual = (like(dirac.lattice, source) for _ in range(3))
        rate = SMOOTHER[0].rate / self._bound
        dirac.dslash(x, source, -rate, [(rate * diagonal, source)])
        for number, (momentum, rate) in enumerate(SMOOTHER[1:]):
            dirac.dslash(residual, x, -1, [(1, source), (-diagonal, x)])
            rate /= self._bound
            plus = [(rate * diagonal, residual), (1 + momentum, x), (-momentum, earlier)]
            dirac.dslash(earlier, residual, -rate, plus if number else plus[:2])
            x, earlier = earlier, x
        return x

    def _by_polynomial(self, level: int, source: Field, guess: Field) -> Field:
        if level:
            return super()._by_polynomial(level, source, guess)
        dirac, lattice = self._dirac, self._dirac.lattice
        dirac.at("mixed").diagonal(residual := like(lattice, source), source)
        # The guess is large and smooth, so 16-bit links would spoil its residual at light masses.
        dirac.dslash(residual, guess, -1, [(1, residual), (-2 * dirac.mass, guess)])
        scaled, scales = narrow_copy(lattice, residual, LENGTH)
        del residual
        return combine(lattice, guess, (1, guess), (scales, self._rough_solution(scaled)))
