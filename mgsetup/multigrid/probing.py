"""P†NP for N = M̂†M̂, whose hops have no matrices of their own to project. Collective.

N is applied to all vectors times a plane wave on the coarse lattice. Each wave gives one weighted
sum of a block's couplings, and as many waves as there are couplings tell them apart.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np

from mgsetup.kernels.records import HostArray, Projected
from mgsetup.lattice.stencil import Stencil
from mgsetup.multigrid.solve import fields_that_fit
from mgsetup.multigrid.transfer import Transfer
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator

PROBE_FIELDS = 3
"""Full-lattice vectors for each one in a batch: five on one parity, and the halos."""
MOST_AT_ONCE = 32
CHUNK_ENTRIES = 1 << 24

WaveWatch = Callable[[int, int], None]
"""Called before each wave with the number that are done, and of all. It may raise."""


def _axis_waves(extent: int, steps: HostArray) -> tuple[HostArray, HostArray]:
    """Momenta, and the (slot, momentum) weights that single out each slot's step.

    Of steps that wrap around to the same block, one gets their sum.
    """
    count = min(2 * steps.max() + 1, extent)
    momenta = 2 * np.pi / extent * np.round(np.arange(count) * extent / count)
    distinct = np.arange(count) - (count - 1) // 2
    inverse = np.linalg.inv(np.exp(1j * np.outer(momenta, distinct)))
    return momenta, (steps[:, None] == distinct) @ inverse


def probed(fine: Operator, transfer: Transfer, stencil: Stencil, watch: WaveWatch) -> Projected:
    """The couplings in the directions of the coarse `stencil`, and that of a block to itself."""
    lattice, backend, size = transfer.coarse, transfer.coarse.backend, transfer.basis.vectors
    slots = np.array([*stencil.displacements, (0, 0, 0, 0)])
    momenta, weights = zip(*map(_axis_waves, lattice.dims, slots.T), strict=True)
    unmixing = np.array([reduce(np.kron, rows) for rows in zip(*weights, strict=True)])
    sums = backend.empty((lattice.volume, unmixing.shape[1], size, size), np.complex64)
    most = min(max(fields_that_fit(fine) // PROBE_FIELDS, 1), MOST_AT_ONCE)
    batch, normal = -(-size // -(-size // most)), EvenOdd(fine).apply_normal
    unit, sites = backend.to_device(np.eye(size, dtype=np.complex64)), lattice.device_sites
    for number, momentum in enumerate(product(*momenta)):
        watch(number, unmixing.shape[1])
        angles = sum(p * lattice.coordinate(mu) for mu, p in enumerate(momentum))
        phases = np.exp(1j * angles).ravel()[lattice.order].astype(np.complex64)
        wave = backend.to_device(phases[:, None, None])
        for first in range(0, size, batch):
            columns = slice(first, first + batch)
            coarse = backend.field(lattice.all, size, len(range(size)[columns]), "single")
            backend.load(coarse, wave * unit[columns], sites)
            image = transfer.restrict(normal(transfer.prolong(coarse)))
            unphased = backend.unload(image, sites) * wave.conj()
            sums[:, number, :, columns] = unphased.swapaxes(1, 2)
    links, own = (backend.matrices(lattice.volume, count, size) for count in (len(stencil), 1))
    unmixing = backend.to_device(unmixing.astype(np.complex64))
    step = max(1, CHUNK_ENTRIES // (len(slots) * size**2))
    for first in range(0, lattice.volume, step):
        some = sites[first : first + step]
        couplings = unmixing @ sums[first : first + step].reshape(len(some), -1, size**2)
        couplings = couplings.reshape(len(some), -1, size, size)
        backend.load_matrices(links, couplings[:, :-1].copy(), some)
        backend.load_matrices(own, couplings[:, -1:].copy(), some)
    return links, own
