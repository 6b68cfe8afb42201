"""The correlators of one point source, also where its whole propagator does not fit. Collective."""

from dataclasses import dataclass

import numpy as np

from mgsetup.kernels.records import Dims, Field, HostArray
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.geometry import Lattice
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
    layers: tuple[Field, ...]
    """Of the propagator, if there is room for it."""


def pion_of(lattice: Lattice, field: Field, position: Dims) -> HostArray:
    squares = Contraction(("pion",), (), (overlap(field.vectors * field.components),))
    return contract(lattice, squares, [field] * 2, position, [AT_REST], Boundary()).real.ravel()


def solve_point(
    solver: Solver,
    components: int,
    normalisation: float,
    position: Dims,
    tolerance: float,
    boundary: Boundary,
) -> PointSolution:
    """For D = M / normalisation, and a source for each component of a quark."""
    operator, room = solver.operator, sources_that_fit(solver)
    lattice, fits = operator.lattice, room * operator.shape.components > ROOM_FOR_ALL * components
    batch, whole = components if fits else max(1, room), tuple[Field, ...]()
    pion, iterations, residual = np.zeros(lattice.dims[3]), 0, 0.0
    for first in range(0, components, batch):
        source = point_source(lattice, components, position, range(components)[first:][:batch])
        found = propagator_of(solver, normalisation, source, tolerance)
        pion += pion_of(lattice, boundary.impose(lattice, found.layers[0]), position)
        iterations, residual = max(iterations, found.iterations), max(residual, found.residual)
        whole = found.layers if batch >= components else ()
        del source, found
    return PointSolution(pion, iterations, residual, whole)
