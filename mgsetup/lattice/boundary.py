"""The boundaries of quark fields, and the tables by which kernels find a site's links."""

from typing import NamedTuple

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.records import Array, Dims, Field, GaugeLinks, HostArray, LinkSites
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.halo import Halo


class Boundary(NamedTuple):
    angles: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    """θ for x, y, z, t, with ψ(x + Lμ) = exp(iπθ) ψ(x)."""
    spread: bool = False
    """Spreads each angle over all links of its direction, not the last slice's alone."""
    is_open: bool = False
    """Quark fields vanish on the first and the last time slice."""

    def objection(self, field_is_open: bool) -> str:
        """Why it does not suit a gauge field, if it does not."""
        if field_is_open == self.is_open:
            return ""
        if field_is_open:
            return (
                "the gauge field has open boundaries, since its last time links are zero, and "
                'the action has not; set time_boundary = "open"'
            )
        return (
            'the action has time_boundary = "open", but the gauge field is periodic: '
            "its last time links are not zero"
        )

    def coarsened(self, fine: Lattice, coarse: Lattice) -> "Boundary":
        """Blocks of several slices take in an open boundary."""
        return self._replace(is_open=self.is_open and fine.dims[3] == coarse.dims[3])

    def source_times(self, extent: int) -> range:
        """The slices on which a quark field lives."""
        return range(self.is_open, extent - self.is_open)

    def idle_sites(self, lattice: Lattice) -> Array | None:
        """This rank's sites on an open boundary."""
        if not self.is_open:
            return None
        idle = np.isin(lattice.coordinate(3).ravel(), [0, lattice.dims[3] - 1])
        to_device = lattice.backend.to_device
        return lattice.kept("idle sites", lambda: to_device(lattice.numbers[idle].ravel()))

    def impose(self, lattice: Lattice, field: Field) -> Field:
        """Zeroes a field on an open boundary, in place."""
        if (sites := self.idle_sites(lattice)) is not None and len(sites):
            values = lattice.backend.unload(field, sites)
            values.fill(0)
            lattice.backend.load(field, values, sites)
        return field

    def check_source(self, lattice: Lattice, source: Field, name: str) -> None:
        """Collective."""
        if (sites := self.idle_sites(lattice)) is None:
            return
        touches = bool(len(sites) and lattice.backend.unload(source, sites).any())
        if any(lattice.comm.allgather(touches)):
            raise InputError(
                f"{name} is not zero on the open boundary, t = 0 and t = {lattice.dims[3] - 1}, "
                "where quark fields vanish"
            )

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
