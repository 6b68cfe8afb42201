"""Contracts propagators on the device, a few time slices at once. Collective."""

from collections.abc import Sequence

import numpy as np

from mgsetup.kernels.records import Dims, Field, HostArray, Products
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.geometry import Lattice
from mgsetup.measure.correlators import Contraction
from mgsetup.measure.slices import slice_runs

RUNS = 8
"""Many short runs would leave a GPU waiting for launches. These fit in the room of the source."""


def plane_waves(lattice: Lattice, position: Dims, waves: HostArray) -> list[HostArray]:
    """exp(2πi n (x − x₀) / L) along x, y and z of the rank's box, for each row n of `waves`."""
    distances = (lattice.coordinate(mu).ravel() - position[mu] for mu in range(3))
    return [
        np.exp(2j * np.pi * np.outer(waves[:, mu], distance) / lattice.dims[mu])
        for mu, distance in enumerate(distances)
    ]


def folded(lattice: Lattice, alternating: Dims) -> HostArray:
    """The momentum that alternating signs in space amount to."""
    return np.asarray(np.multiply(alternating, lattice.dims)[:3] // 2)


def _time_phases(extent: int, start: int, boundary: Boundary, quark_number: int) -> HostArray:
    """For each distance from the source. They make the place of the boundary immaterial."""
    distances = np.arange(extent)
    turns = distances / extent if boundary.spread else start + distances >= extent
    return np.asarray(np.exp(1j * np.pi * boundary.angles[3] * quark_number * turns))


def contract(
    lattice: Lattice,
    contraction: Contraction,
    propagators: Sequence[Field],
    position: Dims,
    momenta: Sequence[Sequence[int]],
    boundary: Boundary,
) -> HostArray:
    """(correlator, momentum, t), with t counted from the source."""
    backend, (times, depth, height, width) = lattice.backend, lattice.shape
    # Quarks with boundary angles carry a momentum of their own, which spread phases take out.
    carried = contraction.quark_number * np.array(boundary.angles[:3]) / 2 * (not boundary.spread)
    x, y, z = plane_waves(
        lattice, position, -np.add(momenta, carried + folded(lattice, contraction.alternating))
    )
    in_plane = backend.to_device((y[:, :, None] * x[:, None]).reshape(len(momenta), -1))
    along_z = backend.to_device(z.T[..., None])
    steps = [Products._make([*map(backend.to_device, s[:3]), s[3]]) for s in contraction.steps]
    sums = backend.empty((times, len(momenta), len(contraction.names)), np.complex128)
    entries = propagators[0].vectors * propagators[0].components
    for slices, sites in slice_runs(lattice, 16 * entries, fewest=times // RUNS):
        rows = {f: backend.unload(f, sites).reshape(len(sites), -1) for f in set(propagators)}
        values = rows[propagators[0]]
        for step, propagator in zip(steps, propagators[1:], strict=True):
            values = backend.site_products(values, rows[propagator], step)
        planes = values.reshape(-1, depth, height * width, len(contraction.names))
        sums[slices] = (in_plane @ planes * along_z).sum(axis=1)
    whole = np.zeros((lattice.dims[3], *sums.shape[1:]), np.complex128)
    whole[lattice.origin[3] :][:times] = backend.to_host(sums)
    by_distance = np.roll(lattice.comm.sum(whole), -position[3], axis=0).T
    phases = _time_phases(lattice.dims[3], position[3], boundary, contraction.quark_number)
    if contraction.alternating[3]:
        phases[1::2] *= -1
    return np.asarray(by_distance * phases)
