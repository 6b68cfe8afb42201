"""The boundary phases of quark fields, and the tables by which kernels find a site's links."""

from typing import NamedTuple

import numpy as np

from mgsetup.kernels.records import Array, Dims, GaugeLinks, HostArray, LinkSites
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.halo import Halo


class Boundary(NamedTuple):
    angles: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    """θ for x, y, z, t, with ψ(x + Lμ) = exp(iπθ) ψ(x)."""
    spread: bool = False
    """Spreads each angle over all links of its direction, not the last slice's alone."""

    def link_factors(self, dims: Dims) -> HostArray:
        """What multiplies Uμ: (direction, whether on the last slice)."""
        angles = np.pi * np.array(self.angles)
        phases = np.stack([angles / dims] * 2 if self.spread else [0 * angles, angles], 1)
        return np.asarray(np.exp(1j * phases))


def link_sites(gauge: GaugeField, halo: Halo) -> LinkSites:
    """For a halo of depth 1. Collective."""
    lattice, extended = gauge.lattice, gauge.with_ghosts()
    tables = lattice.kept(("link sites", halo.stencil), lambda: _link_tables(extended, halo))
    return LinkSites(extended, lattice.volume, *tables)


def _link_tables(extended: GaugeLinks, halo: Halo) -> tuple[Array, Array]:
    lattice, coordinates = halo.lattice, halo.coordinates()
    positions = np.zeros(coordinates.shape[1], np.int32)
    last_slice = np.zeros_like(positions)
    for mu in (3, 2, 1, 0):
        positions *= extended.data.shape[3 - mu]
        positions += coordinates[mu] + extended.depth[mu]
        is_last = (coordinates[mu] + (lattice.origin[mu] + 1)) % lattice.dims[mu] == 0
        last_slice[is_last] |= 1 << mu
    return lattice.backend.to_device(positions), lattice.backend.to_device(last_slice)
