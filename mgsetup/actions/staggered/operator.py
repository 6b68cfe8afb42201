"""The staggered operator M = D = 2m + H, in its two forms. H is anti-Hermitian and joins parities.

Multigrid takes the Kähler-Dirac block B for the diagonal term A, and so works on B⁻¹D. D's own
spectrum lies on a line, and its Galerkin projection has spurious low modes. That of B⁻¹D lies near
a circle, as a Wilson operator's does. CG and the null vectors take A = 2m and the even sites.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mgsetup.actions.staggered.hypercubes import Hypercubes
from mgsetup.actions.staggered.links import Links
from mgsetup.kernels.records import (
    Blocks,
    Field,
    HostArray,
    Projected,
    Projection,
    Terms,
)
from mgsetup.kernels.staggered import COLOURS
from mgsetup.lattice.field import combine, copy_of, like
from mgsetup.lattice.shape import BY_PARITY, FieldShape
from mgsetup.operators.protocol import Accuracy, precisions

SHAPE = FieldShape((COLOURS,), BY_PARITY)


@dataclass(eq=False)
class _Dirac:
    links: Links
    mass: float
    accuracy: Accuracy

    def __post_init__(self) -> None:
        self.lattice, self.shape, self.halo = self.links.lattice, SHAPE, self.links.halo
        lowest = self.lattice.backend.lowest_precision
        self.precision, self._stored = precisions(self.accuracy, lowest)

    def at(self, accuracy: Accuracy) -> Self:
        return replace(self, accuracy=accuracy)

    def release(self) -> None:
        self.links.release()

    def dslash(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        """out = scale · H source + Σ plus."""
        backend, links = self.lattice.backend, self.links.stored_as(self._stored)
        self.halo.sweep(
            out.sites,
            source.sites,
            backend.row_packer(source.data, source.sites.start),
            lambda found: backend.colour_hop(out, source, links, found, scale, plus),
        )

    def apply(self, out: Field, source: Field, dagger: bool = False) -> None:
        self.dslash(out, source, -1 if dagger else 1, [(2 * self.mass, source)])


class ParityForm(_Dirac):
    """`Reducible`; see `Skew`."""

    symmetric = False

    @property
    def split(self) -> tuple[range, range]:
        return self.lattice.halves

    def diagonal(self, out: Field, source: Field, inverse: bool = False) -> None:
        combine(self.lattice, out, ((2 * self.mass) ** (-1 if inverse else 1), source))

    def hop(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        self.dslash(out, source, -scale / (2 * self.mass), plus)

    def normal(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        """Also on the odd sites, or on all."""
        even, odd = self.split
        others = {even: odd, odd: even}.get(source.sites, source.sites)
        self.dslash(between := like(self.lattice, source, sites=others), source)
        own = scale * 4 * self.mass**2 + sum(weight for weight, each in plus if each is source)
        rest = [term for term in plus if term[1] is not source]
        self.dslash(out, between, -scale, [(own, source), *rest])

    def reduced_adjoint(self, out: Field, source: Field) -> None:
        self.normal(out, source, 1 / (2 * self.mass))


@dataclass(eq=False)
class StaggeredOperator(_Dirac):
    """`Reducible` on all sites, `Skew`, `Mirrored` and `Retunable`."""

    cubes: Hypercubes
    link_weight: float = -1.0
    symmetric: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.stencil, self.split = self.halo.stencil, (self.lattice.all, range(0))
        self.site_products = len(self.stencil) * COLOURS**2

    def parity_form(self) -> ParityForm:
        return ParityForm(self.links, self.mass, self.accuracy)

    def retuned(self, point: Mapping[str, float]) -> Self:
        return replace(self, mass=point["mass"], cubes=Hypercubes(self.links, point["mass"]))

    @cached_property
    def mirror_signs(self) -> HostArray:
        return np.where(self.lattice.parity[..., None, None], -1.0, 1.0)

    def mirror_image(self) -> Self:
        return self

    def diagonal(self, out: Field, source: Field, inverse: bool = False) -> None:
        self.cubes.apply(out, source, self._stored, inverse)

    def hop(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        self.apply(image := like(self.lattice, source), source)
        self.cubes.apply(out, image, self._stored, True, -scale, [(scale, source), *plus])

    def _mirrored_inverse(self, out: Field, source: Field, scale: float) -> None:
        """out = scale · ε B⁻¹ source, with ε = ±1 by parity. B† is ε B ε."""
        for half, sign in zip(self.lattice.halves, (scale, -scale), strict=True):
            self.cubes.apply(out.part(half), source, self._stored, True, sign)

    def reduced_adjoint(self, out: Field, source: Field) -> None:
        odd = (flipped := copy_of(self.lattice, source)).part(self.lattice.halves[1])
        combine(self.lattice, odd, (-1, odd))
        self._mirrored_inverse(between := like(self.lattice, source), flipped, 1)
        self.apply(out, between, dagger=True)

    def normal(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        self.hop(image := like(self.lattice, source), source, -1, [(1, source)])
        self.reduced_adjoint(squared := like(self.lattice, source), image)
        combine(self.lattice, out, (scale, squared), *plus)

    def _left_basis(self, basis: Field, preconditioned: bool) -> Field:
        """The even part of V and then the odd part, or B⁻† times each."""
        lattice, backend, volume = self.lattice, self.lattice.backend, self.lattice.volume
        both = like(lattice, basis, sites=range(2 * volume))
        for parity, half in enumerate(lattice.halves):
            left = replace(basis, data=both.data[parity * volume : (parity + 1) * volume])
            backend.zero(part := like(lattice, basis) if preconditioned else left)
            backend.copy(part.part(half), basis.part(half))
            if preconditioned:
                self.at("single")._mirrored_inverse(left, part, 1 - 2 * parity)
            del part
        return both

    def galerkin(
        self, basis: Field, blocks: Blocks, preconditioned: bool, shift: complex
    ) -> Projected:
        """B⁻¹D is 1 + B⁻¹(D − B), and D is 1 + (2m − 1) + H."""
        left = self._left_basis(basis, preconditioned)
        if preconditioned:
            blocks = self.cubes.without_inner_hops(blocks)
        else:
            shift += 2 * self.mass - 1
        job = Projection(basis, self.halo.ghosts(basis.data), blocks, self.link_weight, shift)
        return self.lattice.backend.colour_galerkin(job, left, self.links.stored_as("single"))


def staggered_operator(links: Links, mass: float) -> StaggeredOperator:
    """In single precision; `at` gives the others."""
    return StaggeredOperator(links, mass, "single", Hypercubes(links, mass))
