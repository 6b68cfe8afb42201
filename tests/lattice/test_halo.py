import numpy as np

from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.halo import Halo
from mgsetup.lattice.stencil import NEAREST
from tests.reference.gauge import gaussian
from tests.support.engine import field_of


def test_a_replayed_sweep_keeps_its_ghosts_and_packs_them_anew(backend):
    lattice = Lattice((2, 2, 2, 4), backend, forced_partition=(True, False, False, True))
    halo, links = Halo(lattice, NEAREST), backend.matrices(lattice.volume, 8, 4)
    values = gaussian((lattice.volume, 8, 4, 4), 0).astype(np.complex64)
    backend.load_matrices(links, backend.to_device(values), lattice.device_sites)
    source, other, out = (field_of(lattice, gaussian((*lattice.shape, 2, 4), n)) for n in range(3))
    ghosts = []

    def hop():
        def kernel(found):
            ghosts.append((id(found.ghost), found.ghost.shape, found.ghost.dtype))
            backend.stencil_hop(out, source, links, found, 1, ())

        halo.sweep(out.sites, source.sites, backend.row_packer(source.data), kernel)

    assert halo.replayable
    replay = backend.replayable(lambda: (hop(), hop()))
    assert backend.name == "cpu" or ghosts[0] == ghosts[1]
    (squatter := backend.empty(*ghosts[0][1:])).fill(0)
    backend.copy(source, other)
    replay()
    replayed = backend.to_host(out.data).copy()
    hop()
    np.testing.assert_array_equal(replayed, backend.to_host(out.data))
    assert not backend.to_host(squatter).any()
