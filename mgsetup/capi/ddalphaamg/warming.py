"""Compiles the kernels of a trajectory, which every rank of a first job would do otherwise."""

import numpy as np

from mgsetup.capi.ddalphaamg.library import SITE, Library
from mgsetup.capi.host import Host
from mgsetup.capi.structures import Init
from mgsetup.kernels import BackendName
from mgsetup.lattice.gauge import checked_gauge

DIMS = 4, 4, 4, 8


def warm_cache(backend: BackendName) -> str:
    """Gives the device's description. A partition brings in the kernels for halos."""
    host = Host(
        None, DIMS, (1, 1, 1, 1), None, backend=backend, forced_partition=(False,) * 3 + (True,)
    )
    init = Init(block_lattice=(2, 2, 2, 2), bc=1, number_of_levels=3, kappa=0.11, mu=0.1, csw=1.0)
    shape = host.lattice.shape
    with host.call():
        library = Library(host, init, seed=1)
        links = np.tile(np.eye(3, dtype=complex), (*shape, 4, 1, 1))
        library.gauge = checked_gauge(host.lattice, links)
        source = host.backend.to_device(np.ones((*shape, *SITE), complex))
        library.set_up()
        library.refresh(1)
        library.parameters.mu_odd_shift = 0.1
        library.parameters.epsbar = library.parameters.epsbar_ig5_odd_shift = 0.05
        for each in (source, np.stack([source] * 2, 4)):
            library.solve("squared_odd", library.parameters, each, 1e-8)
    return host.backend.description
