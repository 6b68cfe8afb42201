"""The links of the hop H, with all their signs, in each precision asked for.

H ψ(x) = Σ_μ ημ(x) [Fμ(x) ψ(x+μ) − Fμ(x−μ)† ψ(x−μ) + Lμ(x) ψ(x+3μ) − Lμ(x−3μ)† ψ(x−3μ)]
ηt = 1      ηx = (−1)^t      ηy = (−1)^(t+x)      ηz = (−1)^(t+x+y)
"""

import numpy as np

from mgsetup.kernels.records import Array, GaugeLinks, Precision
from mgsetup.kernels.staggered import ColourLinks
from mgsetup.lattice.fat_links import FatLinks
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.geometry import Lattice, array_axis
from mgsetup.lattice.halo import Halo
from mgsetup.lattice.stencil import NEAREST, Stencil

WITH_LONG_LINKS = Stencil.of([*np.eye(4, dtype=int), *3 * np.eye(4, dtype=int)])
PHASE_ORDER = (3, 0, 1, 2)


def chunk_sites(lattice: Lattice) -> int:
    """So many at a time keep temporary arrays, which no memory plan counts, small beside fields."""
    return min(max(lattice.volume // 16, 1 << 10), 1 << 16)


def _hop_table(
    lattice: Lattice, padded: GaugeLinks, mu: int, steps: int, antiperiodic: bool
) -> tuple[Array, Array]:
    """For each site, the position of this hop's link among the padded ones, and its sign."""
    shape = padded.data.shape[:4]
    own = tuple(slice(d, n - d) for d, n in zip(padded.depth[::-1], shape, strict=True))
    positions = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    positions = np.roll(positions, max(0, -steps), array_axis(mu))[own]
    flips = sum(map(lattice.coordinate, PHASE_ORDER[: PHASE_ORDER.index(mu)])) + (steps < 0)
    if mu == 3 and antiperiodic:
        flips = flips + (lattice.coordinate(3) + steps) // lattice.dims[3]
    signs = np.broadcast_to(np.asarray(1 - 2 * (flips % 2), np.int8), lattice.shape)
    to_device = lattice.backend.to_device
    return to_device(positions.ravel()[lattice.order]), to_device(signs.ravel()[lattice.order])


class Links:
    def __init__(self, gauge: GaugeField, antiperiodic: bool) -> None:
        """Collective."""
        self.lattice, self._antiperiodic = gauge.lattice, antiperiodic
        by_length = {1: gauge, 3: gauge.long} if isinstance(gauge, FatLinks) else {1: gauge}
        self.halo = Halo(self.lattice, WITH_LONG_LINKS if 3 in by_length else NEAREST)
        self._padded = {n: each.with_ghosts(max(by_length)) for n, each in by_length.items()}
        self._held: dict[Precision, ColourLinks] = {}

    def of_hop(self, mu: int, steps: int, sites: Array) -> Array:
        """complex128 (len(sites), 3, 3): what multiplies ψ(x + steps · μ)."""
        lattice, padded = self.lattice, self._padded[abs(steps)]
        hop = mu, steps, self._antiperiodic
        positions, signs = lattice.kept(
            ("staggered hop", padded.depth, *hop), lambda: _hop_table(lattice, padded, *hop)
        )
        links = lattice.backend.gather(padded.data.reshape(-1, 3, 3), 4 * positions[sites] + mu)
        links *= signs[sites].reshape(-1, 1, 1)
        return links if steps > 0 else links.conj().swapaxes(1, 2)

    def stored_as(self, precision: Precision) -> ColourLinks:
        """Rounding keeps H exactly anti-Hermitian, so it adds nothing to the mass."""
        if precision not in self._held:
            lattice, backend, stencil = self.lattice, self.lattice.backend, self.halo.stencil
            out = backend.colour_links(lattice.volume, len(stencil), precision)
            step = chunk_sites(lattice)
            for first in range(0, lattice.volume, step):
                sites = lattice.device_sites[first : first + step]
                values = backend.empty((len(sites), len(stencil), 3, 3), np.complex128)
                for direction, hop in enumerate(stencil.displacements):
                    values[:, direction] = self.of_hop(hop.index(sum(hop)), sum(hop), sites)
                backend.load_colour_links(out, values, sites)
            self._held[precision] = out
        return self._held[precision]

    def release(self) -> None:
        self._held.pop("double", None)
