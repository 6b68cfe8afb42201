"""The correlators of one point source, also where its whole propagator does not fit. Collective."""

from dataclasses import dataclass

import numpy as np

from mgsetup.kernels.records import Dims, Field, HostArray
from mgsetup.lattice.boundary import Boundary
from mgsetup.measure.contraction import contract
from mgsetup.measure.correlators import Contraction, overlap
from mgsetup.measure.propagator import propagator_of
from mgsetup.measure.settings import AT_REST
from mgsetup.measure.sources import point_source
from mgsetup.multigrid.solve import Solver, sources_that_fit

ROOM_FOR_ALL = 3
"""In sources of a solve, each about as large as a propagator: source, propagator and a solve."""


@dataclass(frozen=True)
class PointSolution:
    pion: HostArray
    """Σ_space Σ_sources |x|², counted from the source's slice."""
    iterations: int
    residual: float
    propagator: Field | None
    """If there is room for it."""


def solve_point(
    solver: Solver, normalisation: float, position: Dims, tolerance: float, boundary: Boundary
) -> PointSolution:
    """For D = M / normalisation, and a source for each component."""
    operator, room = solver.operator, sources_that_fit(solver)
    lattice, components = operator.lattice, operator.shape.components
    batch = components if room > ROOM_FOR_ALL else max(1, room)
    pion, iterations, residual, whole = np.zeros(lattice.dims[3]), 0, 0.0, None
    for first in range(0, components, batch):
        source = point_source(lattice, components, position, range(components)[first:][:batch])
        found = propagator_of(solver, normalisation, source, tolerance)
        boundary.impose(lattice, found.field)
        squares = Contraction(("pion",), (), (overlap(source.vectors * components),))
        pion += contract(
            lattice, squares, [found.field] * 2, position, [AT_REST], Boundary()
        ).real.ravel()
        iterations, residual = max(iterations, found.iterations), max(residual, found.residual)
        whole = found.field if batch >= components else None
        del source, found
    return PointSolution(pion, iterations, residual, whole)
