"""The Kähler-Dirac block B: 2m plus the one-link hops within each 2⁴ hypercube.

B and B⁻¹ are stencils of 16 directions, one for each corner of a site's own hypercube. Corner c
has the coordinates of its bits, x lowest. Ranks hold whole hypercubes, so nothing is exchanged.
"""

from dataclasses import replace

import numpy as np

from mgsetup.actions.staggered.links import Links, chunk_sites
from mgsetup.errors import DivergenceError
from mgsetup.kernels.records import Array, Blocks, Field, Neighbours, Precision, Terms
from mgsetup.kernels.staggered import COLOURS, ColourLinks
from mgsetup.lattice.geometry import Lattice

CORNERS = 16
SIZE = CORNERS * COLOURS


def _tables(lattice: Lattice) -> tuple[Array, Neighbours]:
    """The sites of each hypercube, and the same as each site's neighbours."""
    paired = lattice.numbers.reshape([n for extent in lattice.shape for n in (extent // 2, 2)])
    members = paired.transpose(0, 2, 4, 6, 1, 3, 5, 7).reshape(-1, CORNERS)
    table = np.empty((lattice.volume, CORNERS), np.int32)
    table[members] = members[:, None]
    return lattice.backend.to_device(members), Neighbours(lattice.backend.to_device(table))


class Hypercubes:
    def __init__(self, links: Links, mass: float) -> None:
        self._links, self._mass, self._lattice = links, mass, links.lattice
        self._held: dict[tuple[Precision, bool], ColourLinks] = {}

    @property
    def _geometry(self) -> tuple[Array, Neighbours]:
        return self._lattice.kept("hypercubes", lambda: _tables(self._lattice))

    def _matrices(self, members: Array) -> Array:
        backend = self._lattice.backend
        dense = backend.empty((len(members), CORNERS, COLOURS, CORNERS, COLOURS), np.complex128)
        dense.fill(0)
        for mu in range(4):
            for steps in (1, -1):
                corners = np.flatnonzero(np.arange(CORNERS) >> mu & 1 == (steps < 0))
                sites = members[:, corners].T.ravel()
                hops = self._links.of_hop(mu, steps, sites).reshape(len(corners), -1, 3, 3)
                dense[:, corners, :, corners ^ 1 << mu] = hops
        return dense.reshape(-1, SIZE, SIZE) + backend.to_device(2 * self._mass * np.eye(SIZE))

    def _inverses(self, matrices: Array, precision: Precision) -> Array:
        backend, rows = self._lattice.backend, self._lattice.device_sites[: len(matrices)]
        stored = backend.matrices(len(matrices), 1, SIZE)
        backend.load_matrices(stored, matrices.astype(np.complex64)[:, None], rows)
        inverses = backend.unload_matrices(backend.invert(stored), rows)[:, 0]
        for _ in range(2 if precision == "double" else 0):  # Each step doubles the digits.
            inverses = 2 * inverses - inverses @ matrices @ inverses
        return inverses

    def _built(self, precision: Precision, inverse: bool) -> ColourLinks | None:
        backend, (members, _) = self._lattice.backend, self._geometry
        out = backend.colour_links(self._lattice.volume, CORNERS, precision)
        step = chunk_sites(self._lattice) // CORNERS
        for first in range(0, len(members), step):
            values = self._matrices(some := members[first : first + step])
            try:
                values = self._inverses(values, precision) if inverse else values
            except ZeroDivisionError:
                return None
            values = values.reshape(-1, COLOURS, CORNERS, COLOURS).swapaxes(1, 2)
            backend.load_colour_links(out, values, some.ravel())
        return out

    def apply(
        self,
        out: Field,
        source: Field,
        precision: Precision,
        inverse: bool,
        scale: float = 1,
        plus: Terms = (),
    ) -> None:
        """out = scale · B source + Σ plus, or with B⁻¹, stored in this precision. Collective."""
        if (precision, inverse) not in self._held:
            built = self._built(precision, inverse)
            if not all(self._lattice.comm.allgather(built is not None)) or built is None:
                raise DivergenceError("a Kähler-Dirac block is singular in single precision")
            self._held[precision, inverse] = built
        links, (_, neighbours) = self._held[precision, inverse], self._geometry
        self._lattice.backend.colour_hop(out, source, links, neighbours, scale, plus)

    def without_inner_hops(self, blocks: Blocks) -> Blocks:
        """Those of D − B. The blocks' sides are even."""
        lattice, back = self._lattice, len(self._links.halo.stencil) // 2
        backend = lattice.backend
        places = np.unravel_index(lattice.order[backend.to_host(blocks.members[0])], lattice.shape)
        inner = sum(1 << (mu + back * (place % 2)) for mu, place in enumerate(places[::-1]))
        outer = ~np.asarray(inner, np.uint32)[:, None]
        return replace(blocks, hops=blocks.hops & backend.to_device(outer))
