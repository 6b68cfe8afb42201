"""Solves for all vectors of a source, as many at once as fit. Collective."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mgsetup.kernels.records import Field
from mgsetup.lattice.field import combine, like
from mgsetup.multigrid.quarks import solve_quarks
from mgsetup.multigrid.solve import MultiShift, Solver, sources_that_fit

LAYER_ARRAYS = "propagator", "midpoint"
"""The names under which they are saved."""


class Propagator(NamedTuple):
    layers: tuple[Field, ...]
    """See `Quarks`."""
    iterations: int
    residual: float
    """Both are the worst vector's."""


def _in_batches(solver: Solver, source: Field, tolerance: float) -> Propagator:
    lattice, backend = solver.operator.lattice, solver.operator.lattice.backend
    layers, iterations, residual = [like(lattice, source)], 0, 0.0
    # A batch's sources take two more single-precision fields each, of some twenty-four.
    most = max(1, sources_that_fit(solver) * 11 // 12)
    batch = -(-source.vectors // -(-source.vectors // most))
    for first in range(0, source.vectors, batch):
        some = like(lattice, source, vectors=min(batch, source.vectors - first))
        backend.copy(some, source, source_start=first)
        found = solve_quarks(solver, some, tolerance)
        layers += [like(lattice, source) for _ in found.layers[len(layers) :]]
        for number, layer in enumerate(layers):
            backend.copy(layer, found.layers[number], out_start=first)
        iterations, residual = max(iterations, found.iterations), max(residual, *found.residuals)
        del found, some
    return Propagator(tuple(layers), iterations, float(residual))


def shared_propagators(
    solver: Solver,
    points: Sequence[Mapping[str, float]],
    normalisations: Sequence[float],
    source: Field,
    tolerance: float,
) -> list[Propagator]:
    """One for each point, from one solve; or none, if they are better solved apart."""
    if not (isinstance(solver, MultiShift) and solver.shares(points, source)):
        return []
    lattice, solutions = solver.operator.lattice, solver.solutions(points, source, tolerance)
    return [
        Propagator((combine(lattice, each.x, (scale, each.x)),), each.iterations, each.residual)
        for scale, each in zip(normalisations, solutions, strict=True)
    ]


def propagator_of(
    solver: Solver, normalisation: float, source: Field, tolerance: float
) -> Propagator:
    """Of D = M / normalisation. Raises `ComputationError` unless every vector converges."""
    if sources_that_fit(solver) >= source.vectors:
        whole = solve_quarks(solver, source, tolerance)
        found = Propagator(whole.layers, whole.iterations, float(whole.residuals.max()))
    else:
        found = _in_batches(solver, source, tolerance)
    for layer in found.layers:
        combine(solver.operator.lattice, layer, (normalisation, layer))
    return found
