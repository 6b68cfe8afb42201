"""CG on N y = b, whose Krylov space also solves (N + σ) y = b for any σ > 0. Collective.

A shifted system's residual is ζ times N's. Its direction is held divided by ζ, so that no field
shrinks faster than the residual. Each vector has coefficients of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mgsetup.kernels.records import Field, HostArray, Precision
from mgsetup.lattice.field import combine, copy_of, dots, like, ratio, squared_norms
from mgsetup.lattice.geometry import Lattice
from mgsetup.solvers.polynomial import Fused


@dataclass(eq=False)
class _System:
    shift: float
    solution: Field
    """In double precision."""
    gathered: Field
    """What is yet to be added to it, in the directions' precision; in double, the same field."""
    direction: Field
    zeta: HostArray
    last_ratio: HostArray
    """Of ζ after a step to ζ before it."""


class ShiftedCG:
    def __init__(self, lattice: Lattice, source: Field, shifts: Sequence[float]) -> None:
        """`source`, in double precision, becomes the residual. The first shift is 0."""
        self._lattice, self._residual, self._image = lattice, source, like(lattice, source)
        self._norms, ones = squared_norms(lattice, source), np.ones(source.vectors)
        self._last_step, self._last_growth = ones, 0 * ones
        self._systems: list[_System] = []
        for shift in shifts:
            lattice.backend.zero(y := like(lattice, source))
            self._systems.append(_System(shift, y, y, copy_of(lattice, source), ones, ones))

    @property
    def precision(self) -> Precision:
        return self._residual.precision

    @property
    def residuals(self) -> HostArray:
        """The iterated lengths, as (shift, vector); zero once a system has been left behind."""
        return np.asarray([each.zeta * np.sqrt(self._norms) for each in self._systems])

    def lower(self) -> None:
        """Goes on in single precision."""
        lattice = self._lattice
        self._residual = copy_of(lattice, self._residual, "single")
        self._image = like(lattice, self._residual)
        for each in self._systems:
            each.direction = copy_of(lattice, each.direction, "single")
            each.gathered = like(lattice, self._residual)
            lattice.backend.zero(each.gathered)

    def step(self, operator: Fused, goal: float) -> None:
        """Leaves alone the systems whose residuals have reached `goal`."""
        lattice, residual, image = self._lattice, self._residual, self._image
        active, direction = self.residuals > goal, self._systems[0].direction
        operator(image, direction, 1, ())
        step = active[0] * ratio(self._norms, dots(lattice, [direction], [image])[0, 0].real)
        combine(lattice, residual, (1, residual), (-step, image))
        earlier, self._norms = self._norms, squared_norms(lattice, residual)
        growth = active[0] * ratio(self._norms, earlier)
        memory = ratio(step * self._last_growth, self._last_step)
        for each, going in zip(self._systems, active, strict=True):
            each.last_ratio = 1 / (1 + step * each.shift + memory * (1 - each.last_ratio))
            each.zeta = going * each.zeta * each.last_ratio
            if going.any():
                y, p = each.gathered, each.direction
                combine(lattice, y, (1, y), (step * each.zeta, p))
                combine(lattice, p, (1, residual), (growth * each.last_ratio, p))
        self._last_step, self._last_growth = step, growth

    def finish(self) -> tuple[list[Field], Field]:
        """The solutions, and the direction in which N's would go on from a unit residual."""
        lattice, direction = self._lattice, self._systems[0].direction
        for each in self._systems:
            if each.gathered is not each.solution:
                rest = copy_of(lattice, each.gathered, "double")
                combine(lattice, each.solution, (1, each.solution), (1, rest))
        unit = like(lattice, direction, precision="single")
        combine(lattice, unit, (ratio(np.ones_like(self._norms), np.sqrt(self._norms)), direction))
        return [each.solution for each in self._systems], unit
