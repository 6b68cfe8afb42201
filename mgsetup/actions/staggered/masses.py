"""The baseline, which solves for several masses in one Krylov space. Collective.

x = D†y solves D x = b if (4m² − H²) y = b, and both have the same residual. That system keeps
parity, and its masses differ by a shift. Shifted systems cannot go on from a true residual, so they
are iterated in double precision until single can finish them. The lightest mass then goes on alone,
as it would have without the others, and `solve` polishes what rounding has left of each.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mgsetup.actions.staggered.operator import ParityForm
from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, copy_of, like, ratio, squared_norms
from mgsetup.multigrid.positive import PositiveCG, ReliableCG
from mgsetup.multigrid.solve import (
    MOST_ITERATIONS,
    SOLUTION_FIELDS,
    Solution,
    fields_that_fit,
    solve,
)
from mgsetup.solvers.multishift import ShiftedCG

SINGLE_ROUNDING = 2.0**-24
LARGEST_EIGENVALUE = 22.0
"""Of −H², on a free field with long links."""
MARGIN = 0.5
"""Of the tolerance, for the iterated residual. The rest is left to rounding."""
FIELDS_PER_MASS = 4
"""A solution and a direction, in double precision on both parities."""
WORTH_BOTH_PARITIES = 3.0
"""A source on both doubles the lightest mass's cost. Solved apart, all must cost this multiple."""


@dataclass(eq=False)
class StaggeredCG(PositiveCG):
    """A `MultiShift` solver."""

    def _form(self, mass: float) -> ParityForm:
        assert isinstance(self.operator, ParityForm)
        return replace(self.operator, mass=mass)

    def at(self, point: Mapping[str, float]) -> Self:
        return replace(self, operator=self._form(point["mass"]))

    def _filled_sites(self, source: Field) -> range:
        lattice = self.operator.lattice
        filled = [
            each for each in lattice.halves if squared_norms(lattice, source.part(each)).any()
        ]
        return filled[0] if len(filled) == 1 else lattice.all

    def shares(self, points: Sequence[Mapping[str, float]], source: Field) -> bool:
        masses = np.array([point["mass"] for point in points])
        fields = SOLUTION_FIELDS + self.fields + FIELDS_PER_MASS * len(masses)
        if len(masses) < 2 or fields * source.vectors > fields_that_fit(self.operator):
            return False
        # Iterations go as 1/m.
        pays = bool((masses.min() / masses).sum() > WORTH_BOTH_PARITIES)
        return pays or self._filled_sites(source) != self.operator.lattice.all

    def _shifted(
        self, masses: HostArray, right: Field, goal: float
    ) -> tuple[list[Field], list[list[HostArray]]]:
        """For ascending masses and unit sources: each y, and its residuals after every step."""
        lightest, squares = self._form(float(masses[0])), 4 * masses**2
        lattice, histories = lightest.lattice, [list[HostArray]() for _ in masses]
        cg = ShiftedCG(lattice, copy_of(lattice, right), (squares - squares[0]).tolist())
        # The share of its residual that single precision may leave of a system.
        drift = np.minimum(1, SINGLE_ROUNDING * (1 + LARGEST_EIGENVALUE / squares))[:, None]
        for _ in range(self.patience * MOST_ITERATIONS):
            if not (unfinished := cg.residuals.max(axis=1) > goal)[1:].any():
                break
            if cg.precision == "double" and (drift * cg.residuals <= goal)[1:].all():
                cg.lower()
            cg.step(lightest.at(cg.precision).normal, goal)
            for number in np.flatnonzero(unfinished):
                histories[number].append(cg.residuals[number])
        solutions, direction = cg.finish()
        del cg
        wanted = np.full(right.vectors, goal)
        histories[0] += ReliableCG(lightest).improve(solutions[0], right, wanted, direction)
        return solutions, histories

    def solutions(
        self, points: Sequence[Mapping[str, float]], source: Field, tolerance: float
    ) -> list[Solution]:
        lattice, masses = self.operator.lattice, np.sort([point["mass"] for point in points])
        lengths = np.sqrt(squared_norms(lattice, source))
        right = like(lattice, source, sites=self._filled_sites(source))
        combine(lattice, right, (ratio(np.ones_like(lengths), lengths), source.part(right.sites)))
        shifted, histories = self._shifted(masses, right, MARGIN * tolerance)
        found = {}
        for mass, history in zip(masses.tolist(), histories, strict=True):
            form = self._form(mass)
            lattice.backend.zero(y := like(lattice, source))
            combine(lattice, y.part(right.sites), (lengths, shifted.pop(0)))
            form.apply(guess := like(lattice, source), y, dagger=True)
            del y
            polished = solve(PositiveCG(form), source, tolerance, guess)
            unfinished = np.reshape(history, (-1, source.vectors)) > tolerance
            found[mass] = replace(
                polished,
                counts=polished.counts + unfinished.sum(axis=0) + (lengths > 0),
                history=[float(step.max()) for step in history] + polished.history,
            )
        return [found[point["mass"]] for point in points]
