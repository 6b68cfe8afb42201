"""Covariant shifts, and the Gaussian smearing that is made of them. All is collective.

    directions 0 to 3:  Uμ(x) ψ(x+μ)          directions 4 to 7:  Uμ(x−μ)† ψ(x−μ)

Fields are in double precision, on all sites, and have any number of spins.
"""

from dataclasses import replace

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.boundary import Boundary, link_sites
from mgsetup.lattice.field import like
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.halo import Halo
from mgsetup.lattice.stencil import NEAREST

SPATIAL = np.array([1, 1, 1, 0] * 2)


class CovariantShifts:
    def __init__(self, gauge: GaugeField, boundary: Boundary) -> None:
        self._lattice = gauge.lattice
        self._halo = Halo(gauge.lattice, NEAREST)
        self._sites = link_sites(gauge, self._halo)
        forward = boundary.link_factors(gauge.lattice.dims)
        self._phases = np.concatenate([forward, forward.conj()])

    def _sum(self, out: Field, source: Field, hops: HostArray, own: float) -> Field:
        backend, weights = self._lattice.backend, hops[:, None] * self._phases
        self._halo.sweep(
            out.sites,
            source.sites,
            backend.row_packer(source.data),
            lambda found: backend.covariant_sum(out, source, self._sites, found, weights, own),
        )
        return out

    def shift(self, source: Field, direction: int) -> Field:
        return self._sum(like(self._lattice, source), source, np.eye(8)[direction], 0)

    def smear(self, field: Field, steps: int, weight: float) -> Field:
        """Steps of ψ → (ψ + weight Σ spatial shifts of ψ) / (1 + 6 weight). Overwrites `field`."""
        spare, own = like(self._lattice, field), 1 / (1 + 6 * weight)
        for _ in range(steps):
            field, spare = self._sum(spare, field, own * weight * SPATIAL, own), field
        return field


def spatially_smeared(gauge: GaugeField, steps: int, weight: float) -> GaugeField:
    """Stout smearing within each time slice. The time links of the result are zero."""
    if not steps:
        return gauge
    gauge = replace(gauge, links=gauge.links.copy())
    gauge.links[..., 3, :, :] = 0  # So is every staple that leaves the slice.
    for _ in range(steps):
        gauge = replace(gauge, links=gauge.lattice.backend.stout(gauge.with_ghosts(), weight))
    return gauge
