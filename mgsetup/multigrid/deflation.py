"""Deflates the coarsest lattice by the lowest singular vectors V of its even-odd form M̂.

The guess for M̂x = b is the combination of V that leaves the least residual. That holds for any V,
so rough modes, or those of another mass, can do no harm. Every function is collective.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mgsetup.kernels.records import Array, Field, HostArray
from mgsetup.lattice.noise import noise
from mgsetup.lattice.rows import BATCH, RowSpace
from mgsetup.multigrid.vectors import normal_bound
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.eigen import subspace_rounds, whitening

TOLERANCE = 0.1
"""Of |M̂†M̂v − λv| / λ."""
ROUNDING = 1e-6
"""Of that residual, relative to the largest eigenvalue."""
MOST_ROUNDS = 20


@dataclass(frozen=True, eq=False)
class Modes:
    space: RowSpace
    rows: Array


@dataclass(frozen=True, eq=False)
class FoundModes:
    modes: Modes
    singular_values: HostArray
    converged: int
    rounds: int


def mode_space(operator: Operator) -> RowSpace:
    return RowSpace(operator.lattice, EvenOdd(operator).kept, operator.shape.components)


def searched_vectors(count: int) -> int:
    """At most twice as many as are wanted."""
    return min(2 * count, count + max(8, count // 4))


def lowest_modes(
    operator: Operator, count: int, key: int, watch: Callable[[int], None] = lambda converged: None
) -> FoundModes:
    """Of the operator at the cycle's accuracy, whose rounding moves the lowest modes."""
    space, total = mode_space(operator), range(searched_vectors(count))
    start, bound = space.empty(len(total)), normal_bound(operator, key)
    for first in total[::BATCH]:
        numbers = total[first : first + BATCH]
        drawn = noise(space.lattice, space.sites, space.components, numbers, "single", key)
        start[first : first + BATCH] = space.rows(drawn)
    rounds = subspace_rounds(space, EvenOdd(operator.at("mixed")).normal, start, bound)
    del start
    for done, (rows, values, residuals) in enumerate(islice(rounds, MOST_ROUNDS), 1):  # noqa: B007
        converged = int((residuals <= TOLERANCE * values + ROUNDING * bound)[:count].sum())
        if converged == count:
            break
        watch(converged)
    singular_values = np.sqrt(np.maximum(values[:count], 0))
    return FoundModes(Modes(space, rows[:count].copy()), singular_values, converged, done)


class Deflation:
    """A map from a source to the guess."""

    def __init__(self, system: EvenOdd, modes: Modes, is_positive: bool = False) -> None:
        """For a positive operator, the guess leaves the least error in that operator's norm."""
        self._space = space = modes.space
        images = space.mapped(
            system.apply_normal if is_positive else system.apply_symmetric, modes.rows
        )
        tests = modes.rows if is_positive else images
        weights = whitening(space.overlaps(tests, images))
        self._duals = space.combined(tests, weights).conj()
        self._solutions = space.combined(modes.rows, weights)

    def __call__(self, source: Field) -> Field:
        space, backend = self._space, self._space.lattice.backend
        weights = space.rows(source) @ self._duals.T
        if space.lattice.comm.size > 1:
            weights = backend.to_device(space.lattice.comm.sum(backend.to_host(weights)))
        return space.field(weights @ self._solutions)
