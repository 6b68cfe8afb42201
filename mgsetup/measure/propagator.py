"""Solves for all vectors of a source, as many at once as fit. Collective."""

from typing import NamedTuple

from mgsetup.kernels.records import Field
from mgsetup.lattice.field import combine, like
from mgsetup.multigrid.solve import Solver, solve, sources_that_fit


class Propagator(NamedTuple):
    field: Field
    iterations: int
    residual: float
    """Both are the worst vector's."""


def propagator_of(
    solver: Solver, normalisation: float, source: Field, tolerance: float
) -> Propagator:
    """Of D = M / normalisation. Raises `ComputationError` unless every vector converges."""
    lattice, backend = solver.operator.lattice, solver.operator.lattice.backend
    if sources_that_fit(solver) >= source.vectors:
        found = solve(solver, source, tolerance)
        field, iterations, residual = found.x, found.iterations, found.residual
    else:
        field, iterations, residual = like(lattice, source), 0, 0.0
        # A batch's sources take two more single-precision fields each, of some twenty-four.
        batch = max(1, sources_that_fit(solver) * 11 // 12)
        for first in range(0, source.vectors, batch):
            some = like(lattice, source, vectors=min(batch, source.vectors - first))
            backend.copy(some, source, source_start=first)
            found = solve(solver, some, tolerance)
            backend.copy(field, found.x, out_start=first)
            iterations, residual = max(iterations, found.iterations), max(residual, found.residual)
            del found, some
    return Propagator(combine(lattice, field, (normalisation, field)), iterations, residual)
