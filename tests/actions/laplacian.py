"""A second action, which shares nothing with the first: a gauge-covariant Laplacian on colour.

    M ψ(x) = ψ(x) − hopping / n Σ_d (1 ± drift) U(x → x + d) ψ(x + d)

over the n displacements of its stencil, with + for the forward half. Importing this file
registers it. It has only the abilities that every action needs, and computes on the host.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np

from mgsetup.actions.protocol import Action, Footprint, UsualLevel
from mgsetup.actions.registry import ACTIONS
from mgsetup.lattice.halo import Halo
from mgsetup.lattice.shape import BY_PARITY, UNSPLIT, FieldShape
from mgsetup.lattice.stencil import Stencil
from mgsetup.storage.tables import Count, Positives, Real


class Laplacian(Action):
    hopping: Positives
    drift: Real = 0.0
    reach: Count = 1
    """Hops of this length join those of length 1."""
    diagonals: bool = False
    chirality: Literal["parity", "none"] = "parity"

    usual_levels = (UsualLevel((2,), 4),)

    @property
    def shape(self):
        return FieldShape((3,), BY_PARITY if self.chirality == "parity" else UNSPLIT)

    @property
    def stencil(self):
        axes = np.eye(4, dtype=int)
        cube = product((-1, 0, 1), repeat=4) if self.diagonals else ()
        return Stencil.of([*axes, *(self.reach * axes), *cube])

    @property
    def targets(self):
        return [{"hopping": hopping} for hopping in self.hopping]

    def footprint(self, has_half):
        return Footprint(held=len(self.stencil) * 9 * 16, products=len(self.stencil) * 9)

    def operator(self, gauge, point, links):
        halo = Halo(gauge.lattice, self.stencil)
        weight = point["hopping"] / len(self.stencil)
        return LaplacianOperator(halo, self.shape, weight, self.drift, _paths(gauge, halo))


def _paths(gauge, halo):
    """(site, direction, 3, 3). A forward path goes in x, then y, z and t, and comes back alike."""
    extended = gauge.with_ghosts(halo.stencil.depth)
    links = gauge.lattice.backend.to_host(extended.data)
    sites = halo.coordinates()[:, : gauge.lattice.volume].T + extended.depth

    def link(places, mu):
        return links[(*(places % links.shape[3::-1]).T[::-1], mu)]

    def forward(places, displacement):
        path = np.eye(3)
        for mu, steps in enumerate(displacement):
            step = np.sign(steps) * np.eye(4, dtype=int)[mu]
            for _ in range(abs(steps)):
                path = path @ (link(places, mu) if steps > 0 else _dag(link(places + step, mu)))
                places = places + step
        return path

    ahead = halo.stencil.displacements[: len(halo.stencil) // 2]
    there = [forward(sites, each) for each in ahead]
    return np.stack(there + [_dag(forward(sites - each, each)) for each in ahead], axis=1)


def _dag(matrices):
    return matrices.conj().swapaxes(-1, -2)


@dataclass
class LaplacianOperator:
    halo: Halo
    shape: FieldShape
    link_weight: float
    drift: float
    paths: np.ndarray
    precision: str = "single"

    def __post_init__(self):
        self.lattice, self.stencil = self.halo.lattice, self.halo.stencil
        self.site_products, self._backend = 9 * len(self.stencil), self.lattice.backend
        self._sites = self._backend.to_device(np.arange(self.lattice.volume, dtype=np.int32))

    def at(self, accuracy):
        return replace(self, precision="double" if accuracy == "double" else "single")

    def release(self):
        """It holds nothing that it could rebuild."""

    def _values(self, field):
        return self._backend.to_host(self._backend.unload(field, self._sites))

    def _hopped(self, rows, drift):
        """(site, direction, vector, colour): each term of the sum."""
        found, to_host = self.halo.ghosts(self._backend.to_device(rows)), self._backend.to_host
        rows = rows if found.ghost is None else np.concatenate([rows, to_host(found.ghost)])
        weights = np.repeat([1 + drift, 1 - drift], len(self.stencil) // 2)[:, None, None]
        return rows[to_host(found.table)] @ (weights * self.paths).swapaxes(-1, -2)

    def apply(self, out, source, dagger=False):
        rows = self._values(source)
        hops = self._hopped(rows, -self.drift if dagger else self.drift).sum(axis=1)
        image = (rows - self.link_weight * hops).astype(rows.dtype)
        self._backend.load(out, self._backend.to_device(image), self._sites)

    def galerkin(self, basis, blocks, preconditioned, shift):
        backend, rows = self._backend, self._values(basis)
        if self.shape.chiralities == 2:
            odd = (np.arange(len(rows)) >= self.lattice.halves[1].start)[:, None, None]
            rows = np.concatenate([rows * ~odd, rows * odd], axis=1)
        members, size = backend.to_host(blocks.members), rows.shape[1]
        terms = rows.conj()[:, None] @ self._hopped(rows, self.drift).swapaxes(-1, -2)
        bits = backend.to_host(blocks.hops).view(np.uint8)
        leads = np.unpackbits(bits, -1, len(self.stencil), "little")
        sums = np.einsum("smd,bmdij->bsij", leads, terms[members], optimize=True)
        site_matrix = np.eye(size) - self.link_weight * sums[:, -1:]
        stored = []
        for values in (sums[:, :-1], site_matrix):
            stored.append(backend.matrices(*values.shape[:3]))
            values = backend.to_device(values.astype(np.complex64, order="C"))
            backend.load_matrices(stored[-1], values, self._sites[: len(members)])
        return tuple(stored)


ACTIONS["laplacian"] = Laplacian
