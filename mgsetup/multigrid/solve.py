"""Solves D x = b, D = M / 2κ, with a hierarchy. Every function is collective.

GCR(16) runs in single precision on the even-odd system. Each restart takes the true residual of
the full system in double precision.
"""

from dataclasses import dataclass

import numpy as np

from mgsetup.comm import available_memory
from mgsetup.errors import ComputationError
from mgsetup.field import combine, copy_of, field_slabs, like, ratio, squared_norms
from mgsetup.kernels.records import Field
from mgsetup.multigrid.hierarchy import SMOOTHING_STEPS, Hierarchy
from mgsetup.noise import noise, noise_key
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.gcr import gcr

RESTART = 16
MOST_ITERATIONS = 1000
SHORTEST_RESTART = 4
USUAL_RESTART = 12
"""With a good hierarchy, GCR reaches single precision's rounding within this many steps."""
CYCLE_SPINORS = SMOOTHING_STEPS // 2 + 3
"""The single-precision full-lattice vectors that a cycle holds. Each GCR step adds one."""
SOLUTION_SPINORS = 5


@dataclass(frozen=True, eq=False)
class Solution:
    x: Field
    residual: float
    """The largest true |b − Dx| / |b|."""
    history: list[float]
    """The largest relative residual after each iteration."""

    @property
    def iterations(self) -> int:
        return len(self.history)


def _spinors_that_fit(operator: Operator) -> int:
    lattice = operator.lattice
    free = available_memory(lattice.backend, lattice.comm)
    return int(0.9 * free) // (lattice.volume * operator.components * 8)


def sources_that_fit(operator: Operator, restart: int = USUAL_RESTART) -> int:
    return _spinors_that_fit(operator) // (SOLUTION_SPINORS + CYCLE_SPINORS + restart)


def solve(hierarchy: Hierarchy, source: Field, tolerance: float = 1e-10) -> Solution:
    """`source` is in double precision, on all sites."""
    operator = hierarchy.operators[0]
    lattice, system = operator.lattice, EvenOdd(operator)
    short_of_memory = sources_that_fit(operator, RESTART) <= source.vectors
    x = like(lattice, source)
    lattice.backend.zero(x)
    source_norms = squared_norms(lattice, source)
    residual, relative = source, np.sqrt(ratio(source_norms, source_norms))
    history: list[float] = []
    best, stalls = np.inf, 0
    while not relative.max() <= tolerance:
        best, stalls = (relative.max(), 0) if relative.max() < 0.99 * best else (best, stalls + 1)
        if stalls == 3 or len(history) >= MOST_ITERATIONS or not np.isfinite(relative).all():
            raise ComputationError(
                f"the solve stopped at a residual of {relative.max():.1e} after {len(history)} "
                f"iterations, short of {tolerance:.1e}"
            )
        # Unit residuals stay within single precision's range whatever the source's scale.
        lengths = relative * np.sqrt(source_norms)
        unit = like(lattice, source, precision="single")
        combine(lattice, unit, (ratio(np.ones_like(lengths), lengths), residual))
        reduced = system.reduce(unit)
        del residual, unit
        restart = RESTART
        if short_of_memory:
            operator.release()
            room = _spinors_that_fit(operator) // source.vectors - CYCLE_SPINORS
            restart = min(max(room, SHORTEST_RESTART), RESTART)
        wanted = 0.8 * tolerance / np.maximum(relative, 0.8 * tolerance)
        correction, steps = gcr(
            lattice,
            system.apply,
            lambda remainder: hierarchy.cycle(system.to_own_form(remainder, back=True)),
            system.to_own_form(reduced.part(system.kept)),
            wanted,
            restart,
        )
        history += [float((step * relative).max()) for step in steps]
        residual = copy_of(lattice, system.reconstruct(reduced, correction), "double")
        combine(lattice, x, (1, x), (2 * operator.kappa * lengths, residual))
        del reduced, correction
        operator.at("double").apply(residual, x)
        combine(lattice, residual, (1, source), (-0.5 / operator.kappa, residual))
        relative = np.sqrt(ratio(squared_norms(lattice, residual), source_norms))
    return Solution(x, float(relative.max()), history)


def random_source(operator: Operator, seed: int = 0, vectors: int = 1) -> Field:
    """Noise on the kept parity and zero elsewhere: a random source for the even-odd system."""
    lattice, key = operator.lattice, noise_key(seed, "source")
    source = noise(lattice, lattice.all, operator.components, range(vectors), "double", key)
    if eliminated := EvenOdd(operator).eliminated:
        lattice.backend.zero(source.part(eliminated))
    return source


def point_sources(operator: Operator, components: range) -> Field:
    """Unit sources at the origin, one for each of these components."""
    lattice, backend = operator.lattice, operator.lattice.backend
    sources = backend.field(lattice.all, operator.components, len(components), "double")
    backend.zero(sources)
    if not any(lattice.origin):
        values = np.eye(operator.components, dtype=np.complex128)[None, components]
        backend.load(sources, backend.to_device(values), lattice.device_numbers[:1])
    return sources


@dataclass(frozen=True)
class Correlator:
    """C(t) = Σ_space Σ_sources |x|², with the worst iteration count and residual of the solves."""

    values: list[float]
    iterations: int
    residual: float


def pion_correlator(hierarchy: Hierarchy, tolerance: float = 1e-10) -> Correlator:
    """From 12 point sources, as many at once as memory allows."""
    operator = hierarchy.operators[0]
    lattice, components = operator.lattice, range(operator.components)
    batch = max(1, sources_that_fit(operator))
    values, iterations, residual = np.zeros(lattice.dims[3]), 0, 0.0
    for first in components[::batch]:
        solution = solve(hierarchy, point_sources(operator, components[first:][:batch]), tolerance)
        slices = (layer for slab in field_slabs(lattice, solution.x) for layer in slab)
        for time, layer in enumerate(slices, lattice.origin[3]):
            values[time] += np.vdot(layer, layer).real
        iterations, residual = (
            max(iterations, solution.iterations),
            max(residual, solution.residual),
        )
        del solution
    return Correlator(lattice.comm.sum(values).tolist(), iterations, residual)
