"""Quenched SU(3) fields with the Wilson action, for demonstrations and benchmarks."""

from collections.abc import Callable
from math import inf, prod

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Dims
from mgsetup.lattice.gauge import LINK_SITE_BYTES, GaugeField, checked_gauge
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.noise import noise_key
from mgsetup.parallel.grid import spell

OVERRELAXATIONS = 4
SMALLEST_BETA = 1.0
"""Below this the Kennedy-Pendleton heatbath rejects nearly every draw."""


def quenched_gauge(
    backend: Backend,
    dims: Dims,
    beta: float,
    seed: int,
    sweeps: int = 200,
    watch: Callable[[int], None] = lambda sweep: None,
) -> GaugeField:
    """From a cold start; a sweep is one heatbath pass and four of over-relaxation. One rank."""
    if any(extent < 2 or extent % 2 for extent in dims):
        raise InputError(f"the heatbath needs even extents, not {spell(dims)}")
    if not SMALLEST_BETA <= beta < inf:
        raise InputError(f"beta must be a number of at least {SMALLEST_BETA:g}, not {beta}")
    if prod(dims) * LINK_SITE_BYTES > backend.free_bytes():
        raise InputError(f"a {spell(dims)} gauge field does not fit in memory")
    lattice = Lattice(dims, backend)
    cold_slice = np.tile(np.eye(3, dtype=np.complex128), (*lattice.shape[1:], 4, 1, 1))
    links = backend.empty((dims[3], *cold_slice.shape), np.complex128)
    cold = backend.to_device(cold_slice)
    for time in range(dims[3]):
        links[time] = cold
    for sweep in range(sweeps):
        for update in range(1 + OVERRELAXATIONS):
            backend.heatbath(links, beta, noise_key(seed, "heatbath", sweep), update > 0)
        watch(sweep + 1)
    return checked_gauge(lattice, links)
