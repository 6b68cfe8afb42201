"""The domain-wall operator M = D B⁻¹ = A B⁻¹ − H/2, which acts on φ = Bψ: see fifth.py.

In that variable every matrix of the fifth dimension follows a hop, so the hop's kernel applies it.
The residual of M is that of D. With T = B A⁻¹, the even-odd form is M̂ = 1 − T H T H / 4.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Self

import numpy as np

from mgsetup.actions.mobius.fifth import FifthDimension, Ratio
from mgsetup.actions.mobius.walls import from_slices, on_walls
from mgsetup.actions.wilson.links import Links
from mgsetup.kernels.mobius import Chain, MobiusForm
from mgsetup.kernels.records import Field, HostArray, Precision, Terms
from mgsetup.lattice.field import combine, like
from mgsetup.lattice.shape import EVEN_SITES, FieldShape
from mgsetup.lattice.stencil import Stencil
from mgsetup.operators.protocol import Accuracy

FOUR_HOPS = Stencil.of(d for d in product(range(-4, 5), repeat=4) if sum(map(abs, d)) in (2, 4))
"""That of M̂†M̂."""
SLICE_PRODUCTS = 2 * (8 * 18 + 24)
"""Of M̂†M̂, for each site of either parity."""


def field_shape(slices: int) -> FieldShape:
    return FieldShape((slices, 4, 3), EVEN_SITES)


@dataclass(eq=False)
class MobiusOperator:
    """`Reducible`, `Embedding` and `Retunable`."""

    links: Links
    fifth: FifthDimension
    accuracy: Accuracy = "single"
    link_weight: float = -1.0
    symmetric: bool = True
    _chains: dict[tuple[Ratio, Precision], Chain] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.lattice, self._backend = self.links.lattice, self.links.lattice.backend
        self.shape, self.stencil = field_shape(len(self.fifth.b)), FOUR_HOPS
        self.split, self.site_products = self.lattice.halves, SLICE_PRODUCTS * len(self.fifth.b)
        # All slices share a link, so narrower links alone would gain nothing.
        self.precision: Precision = "double" if self.accuracy == "double" else "single"
        if self.accuracy == "half":
            self.precision = self._backend.lowest_precision
        self.quark_signs: HostArray = np.repeat([1.0, -1.0], 6)

    def at(self, accuracy: Accuracy) -> Self:
        return replace(self, accuracy=accuracy)

    def release(self) -> None:
        self.links.release()

    def retuned(self, point: Mapping[str, float]) -> Self:
        return replace(self, fifth=replace(self.fifth, mass=point["mass"]), _chains={})

    def _chain(self, ratio: Ratio) -> Chain:
        if (key := (ratio, self.precision)) not in self._chains:
            self._chains[key] = self._backend.chain(self.fifth.chain(ratio), self.precision)
        return self._chains[key]

    def _local(self, ratio: Ratio, source: Field, dagger: bool = False) -> Field:
        out = like(self.lattice, source)
        self._backend.apply_chain(out, source, self._chain(ratio), dagger)
        return out

    def _hop(self, out: Field, source: Field, form: MobiusForm) -> None:
        """`Backend.mobius_hop` of H/2 across ranks."""
        backend, links = self._backend, self.links.stored_as(self.precision, False)
        form = form._replace(scale=form.scale / 2)
        self.links.halo.sweep(
            out.sites,
            source.sites,
            backend.spinor_packer(source, form.dagger),
            lambda neighbours: backend.mobius_hop(out, source, links, neighbours, form),
            source.data.nbytes // len(source.sites),
        )

    def apply(self, out: Field, source: Field, dagger: bool = False) -> None:
        self._backend.apply_chain(out, source, self._chain("A/B"), dagger)
        self._hop(out, source, MobiusForm(-1, dagger, plus=[(1, out)]))

    def diagonal(self, out: Field, source: Field, inverse: bool = False) -> None:
        self._backend.apply_chain(out, source, self._chain("B/A" if inverse else "A/B"), False)

    def hop(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        self._hop(out, source, MobiusForm(scale, after=self._chain("B/A"), plus=plus))

    def _hops_back(
        self, out: Field, source: Field, between: Field, scale: float, plus: Terms
    ) -> None:
        """out = scale · H† T† H† source / 4 + Σ plus."""
        self._hop(between, source, MobiusForm(1, True, self._chain("B/A")))
        self._hop(out, between, MobiusForm(scale, True, plus=plus))

    def reduced_adjoint(self, out: Field, source: Field) -> None:
        between = like(self.lattice, source, sites=self.split[1])
        self._hops_back(out, self._local("B/A", source, True), between, -1, [(1, source)])

    def normal(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        image, turned = like(self.lattice, source), like(self.lattice, source)
        self.hop(between := like(self.lattice, source, sites=self.split[1]), source)
        self._hop(image, between, MobiusForm(-1, False, self._chain("B/A"), [(1, source)], turned))
        self._hops_back(out, turned, between, -scale, [(scale, image), *plus])

    def embedded(self, quark: Field) -> Field:
        """D− χ, where χ holds the quark's two chiralities on the walls."""
        exact, walls = self.at("double"), on_walls(self.lattice, quark, len(self.fifth.b))
        out = exact._local("wall", walls)
        exact._hop(out, walls, MobiusForm(1, after=exact._chain("c"), plus=[(1, out)]))
        return out

    def quark_fields(self, solution: Field) -> tuple[Field, ...]:
        """The walls and the midpoint of ψ, which takes the place of φ."""
        self._backend.apply_chain(solution, solution, self.at("double")._chain("1/B"), False)
        slices = len(self.fifth.b)
        pairs = (slices - 1, 0), (slices // 2 - 1, slices // 2)
        return tuple(from_slices(self.lattice, solution, pairs))

    def embedded_guess(
        self, quark: Field, guess: Field, solve: Callable[[Self, Field], Field]
    ) -> Field:
        """By the Pauli-Villars operator, since D(m) ψ = D(1) ψ − (1 − m) D− χ(walls of ψ)."""
        lattice, heavy = self.lattice, self.retuned({"mass": 1.0})
        both = combine(lattice, like(lattice, quark), (1, quark), (1 - self.fifth.mass, guess))
        found = solve(heavy, self.embedded(both))
        self._backend.apply_chain(found, found, heavy.at("double")._chain("1/B"), False)
        self._backend.apply_chain(found, found, self.at("double")._chain("B"), False)
        return found
