"""The operator of the Wilson family, for one flavour or the doublet: see parameters.py."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from mgsetup.actions.wilson.links import Links
from mgsetup.actions.wilson.parameters import SHAPE, WilsonParameters
from mgsetup.actions.wilson.terms import IN_DOUBLE, Key, SiteTerms
from mgsetup.kernels.records import (
    Blocks,
    Field,
    HostArray,
    Projected,
    Projection,
    Terms,
)
from mgsetup.kernels.wilson import HopForm, HopLinks, RoughHop, SiteTerm
from mgsetup.lattice.field import like
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.stencil import NEAREST
from mgsetup.operators.even_odd import split_sites
from mgsetup.operators.protocol import Accuracy, precisions

__all__ = ["SHAPE", "WilsonOperator", "WilsonParameters", "wilson_operator"]


class WilsonOperator:
    """`Reducible`, `Mirrored`, `Retunable` and `Coupled`. Made by `wilson_operator`."""

    stencil, site_products = NEAREST, 8 * 18 + 72

    def __init__(self, links: Links, terms: SiteTerms, accuracy: Accuracy) -> None:
        self._links, self._terms, self._accuracy = links, terms, accuracy
        self._action = action = terms.action
        self.lattice, self.halo, self._backend = links.lattice, links.halo, links.lattice.backend
        self.shape = action.shape
        self.mirror_signs: HostArray = np.repeat([1.0, -1.0] * self.shape.copies, 6)
        self.link_weight = self.kappa = action.kappa
        self.split = split_sites(self.lattice, NEAREST, action.parity)
        self.symmetric = action.symmetric
        self.precision, self._stored = precisions(accuracy, self._backend.lowest_precision)
        # Two rows save memory in double precision, and time where few vectors share a link.
        self._compress = accuracy in ("double", "mixed", "rough")

    def at(self, accuracy: Accuracy) -> Self:
        return type(self)(self._links, self._terms, accuracy)

    def release(self) -> None:
        self._links.release()
        self._terms.release()

    def coupling(self) -> HostArray:
        doublet = self._action.doublet
        return 2 * self.kappa * doublet.matrices() if doublet else np.zeros((2, 1, 1))

    def mirror_image(self) -> Self:
        image = self._action.mirrored
        return self if image == self._action else self._retuned(image, share_links=True)

    def retuned(self, point: Mapping[str, float]) -> Self:
        return self._retuned(self._action.at(point), share_links=False)

    def _retuned(self, action: WilsonParameters, share_links: bool) -> Self:
        terms = self._terms.retuned(action)
        terms.prepare(IN_DOUBLE, ("single", True), (self._backend.lowest_precision, True))
        return type(self)(self._links.retuned(action, share_links), terms, self._accuracy)

    def _hop(self, out: Field, source: Field, form: HopForm, links: HopLinks | None = None) -> None:
        """`Backend.wilson_hop` of κH across ranks."""
        backend, links = self._backend, links or self._links.stored_as(self._stored, self._compress)
        if self._stored != "half":
            form = form._replace(scale=form.scale * self.kappa)
        self.halo.sweep(
            out.sites,
            source.sites,
            backend.spinor_packer(source, form.dagger),
            lambda neighbours: backend.wilson_hop(out, source, links, neighbours, form),
        )

    def _term(self, inverse: bool = False) -> SiteTerm:
        return self._terms.stored_as(self._stored, inverse)

    def apply(self, out: Field, source: Field, dagger: bool = False) -> None:
        self._hop(out, source, HopForm(-1, dagger, diagonal=(1, self._term(), source)))

    def diagonal(self, out: Field, source: Field, inverse: bool = False) -> None:
        self._backend.apply_term(out, source, self._term(inverse), False)

    def hop(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        if self._accuracy == "rough" and (rough := self._rough_hop):
            form = HopForm(scale * rough.scale, after=rough.after, plus=plus)
            self._hop(out, source, form, rough.links)
        else:
            self._hop(out, source, HopForm(scale, after=self._term(True), plus=plus))

    @cached_property
    def _rough_hop(self) -> RoughHop | None:
        largest = self.kappa * float(abs(self._action.link_factors(self.lattice)).max())
        links = self._links.stored_as(self._stored, self._compress)
        return self._backend.rough_hop(links, largest, self._term(True))

    def normal(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        # With S the asymmetric form, this is S†S or S†A⁻†A⁻¹S: four hops and nothing else.
        eliminated, image = self.split[1], like(self.lattice, source)
        between = like(self.lattice, source, sites=eliminated) if eliminated else source
        if eliminated:
            self.hop(between, source)
        if self.symmetric:
            form = HopForm(-1, after=self._term(True), plus=[(1, source)], adjoint_last=True)
        else:
            form = HopForm(-1, diagonal=(1, self._term(), source))
        self._hop(image, between, form)
        self._asymmetric_adjoint(out, image, between, scale, plus)

    def reduced_adjoint(self, out: Field, source: Field) -> None:
        image, eliminated = source, self.split[1]
        if self.symmetric:
            image = like(self.lattice, source)
            self._backend.apply_term(image, source, self._term(True), True)
        spare = like(self.lattice, source, sites=eliminated) if eliminated else image
        self._asymmetric_adjoint(out, image, spare, 1, ())

    def _asymmetric_adjoint(
        self, out: Field, source: Field, between: Field, scale: float, plus: Terms
    ) -> None:
        """out = scale · S† source + Σ plus. `between` is room on the eliminated sites, if any."""
        if self.split[1]:
            self._hop(between, source, HopForm(1, dagger=True, after=self._term(True)))
        else:
            between = source
        diagonal = scale, self._term(), source
        self._hop(out, between, HopForm(-scale, dagger=True, diagonal=diagonal, plus=plus))

    def galerkin(
        self, basis: Field, blocks: Blocks, preconditioned: bool, shift: complex
    ) -> Projected:
        neighbours, rough = self.halo.ghosts(basis.data), self._accuracy == "half"
        job = Projection(basis, neighbours, blocks, self.kappa, shift, rough)
        links = self._links.stored_as("single", False)
        term = replace(self._terms.stored_as("single", preconditioned), coupling=None)
        return self._backend.wilson_galerkin(job, links, term, preconditioned)


def wilson_operator(gauge: GaugeField, action: WilsonParameters) -> WilsonOperator:
    """The operator in single precision; `at` gives the others. Collective."""
    lattice, lowest = gauge.lattice, gauge.lattice.backend.lowest_precision
    links, (kept, _) = Links(gauge, action), split_sites(lattice, NEAREST, action.parity)
    terms = SiteTerms(lattice, links.sites, kept, action)
    # The doublet is coarsened directly, from A itself.
    coarsened: list[Key] = [("single", False)] if action.doublet else []
    terms.prepare(("single", True), (lowest, True), (lowest, False), *coarsened)
    links.stored_as("single", False)
    links.stored_as(lowest, False)
    return WilsonOperator(links, terms, "single")
