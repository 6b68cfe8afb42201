"""The pion correlator of a point source. Every function is collective."""

from dataclasses import dataclass

import numpy as np

from mgsetup.kernels.records import Field
from mgsetup.lattice.field import field_slabs
from mgsetup.multigrid.cycle import Cycle
from mgsetup.multigrid.solve import solve, sources_that_fit
from mgsetup.operators.protocol import Operator


def point_sources(operator: Operator, components: range) -> Field:
    """Unit sources at the origin, one for each of these components."""
    lattice, backend = operator.lattice, operator.lattice.backend
    sources = backend.field(lattice.all, operator.shape.components, len(components), "double")
    backend.zero(sources)
    if not any(lattice.origin):
        values = np.eye(operator.shape.components, dtype=np.complex128)[None, components]
        backend.load(sources, backend.to_device(values), lattice.device_numbers[:1])
    return sources


@dataclass(frozen=True)
class Correlator:
    """C(t) = Σ_space Σ_sources |x|², with the worst iteration count and residual of the solves."""

    values: list[float]
    iterations: int
    residual: float


def pion_correlator(cycle: Cycle, normalisation: float, tolerance: float = 1e-10) -> Correlator:
    """Of D = M / normalisation, from a source for each component, as many at once as fit."""
    operator = cycle.hierarchy.operators[0]
    lattice, components = operator.lattice, range(operator.shape.components)
    batch = max(1, sources_that_fit(cycle))
    values, iterations, residual = np.zeros(lattice.dims[3]), 0, 0.0
    for first in components[::batch]:
        solution = solve(cycle, point_sources(operator, components[first:][:batch]), tolerance)
        slices = (layer for slab in field_slabs(lattice, solution.x) for layer in slab)
        for time, layer in enumerate(slices, lattice.origin[3]):
            values[time] += normalisation**2 * np.vdot(layer, layer).real
        iterations = max(iterations, solution.iterations)
        residual = max(residual, solution.residual)
        del solution
    return Correlator(lattice.comm.sum(values).tolist(), iterations, residual)
