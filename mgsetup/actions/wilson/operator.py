"""Wilson, clover and twisted-mass fermions: M = A − κH.

    H ψ(x) = Σ_μ (1 − γμ) Uμ(x) ψ(x+μ) + (1 + γμ) Uμ(x−μ)† ψ(x−μ)
    A      = 1 − κ csw Σ_{μ>ν} γμ γν Fμν + 2iκ mu(x) γ5

mu(x) is larger by `mu_odd_shift` on odd sites. `rho` is added to A on the kept parity alone, so
the asymmetric even-odd form is A + rho − κ² H A⁻¹ H with an unshifted A⁻¹.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.records import (
    Blocks,
    Field,
    HostArray,
    Precision,
    Projected,
    Projection,
    Terms,
)
from mgsetup.kernels.wilson import PLANES, HopForm, HopLinks, SiteTerm
from mgsetup.lattice.boundary import Boundary, link_sites
from mgsetup.lattice.field import like
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.halo import Halo
from mgsetup.lattice.shape import BY_HALF, FieldShape
from mgsetup.lattice.stencil import NEAREST
from mgsetup.operators.even_odd import split_sites
from mgsetup.operators.protocol import Accuracy

SHAPE = FieldShape((4, 3), BY_HALF)
COMPRESSIBLE_DEFECT = {"double": 1e-13, "half": 1e-4}
"""How far from SU(3) links may be for a rebuilt third row to be as good as a stored one."""
IN_DOUBLE: tuple[Precision, bool] = ("double", False)
"""While this site term is held, so is the clover term, from which all of them are made."""


def compression_objection(links: Literal["auto", 18, 12], defect: float) -> str:
    if links != 12 or defect <= COMPRESSIBLE_DEFECT["double"]:
        return ""
    return (
        f"links = 12 needs a field within {COMPRESSIBLE_DEFECT['double']:.0e} of SU(3), "
        f'and this one is {defect:.1e} away; use links = "auto"'
    )


@dataclass(frozen=True)
class WilsonParameters:
    kappa: float
    csw_space: float = 0.0
    csw_time: float = 0.0
    mu: float = 0.0
    anisotropy: float = 1.0
    rho: float = 0.0
    angles: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 1.0)
    spread: bool = False
    parity: int = 0
    symmetric: bool = True
    links: Literal["auto", 18, 12] = "auto"
    mu_odd_shift: float = 0.0

    def at(self, point: Mapping[str, float]) -> Self:
        shift = point.get("mu_odd_shift", 0.0)
        return replace(self, kappa=point["kappa"], mu=point["mu"], mu_odd_shift=shift)

    @property
    def has_blocks(self) -> bool:
        """Whether A differs from site to site."""
        return any([self.csw_space, self.csw_time, self.rho, self.mu_odd_shift])

    @property
    def boundary(self) -> Boundary:
        return Boundary(self.angles, self.spread)

    def link_factors(self, lattice: Lattice) -> HostArray:
        """What multiplies Uμ in H: (direction, whether on the last slice)."""
        weights = np.array([1 / self.anisotropy] * 3 + [1])
        return np.asarray(weights[:, None] * self.boundary.link_factors(lattice.dims))


class _Coefficients:
    """The links and site terms of an action on a gauge field, in each precision asked for."""

    def __init__(self, gauge: GaugeField, action: WilsonParameters) -> None:
        self.gauge, self.action = gauge, action
        lattice = gauge.lattice
        self.backend = lattice.backend
        self.halo = Halo(lattice, NEAREST)
        self.split = split_sites(lattice, NEAREST, action.parity)
        self._defect = max(gauge.unitarity_defect, gauge.determinant_defect)
        if objection := compression_objection(action.links, self._defect):
            raise InputError(objection)
        self._sites = link_sites(gauge, self.halo)
        self._links: dict[tuple[Precision, bool], HopLinks] = {}
        self._terms: dict[tuple[Precision, bool], SiteTerm] = {}
        self._clover: SiteTerm | None = None
        """A without its twist."""
        lowest = self.backend.lowest_precision
        self._build_terms([("single", True), (lowest, True), (lowest, False)])
        self.links("single", False)
        self.links(lowest, False)

    def retuned(self, action: WilsonParameters, share_links: bool = False) -> Self:
        """At another point. Takes over the links, and the clover term if that is at hand."""
        other, ratio, old = copy(self), action.kappa / self.action.kappa, self._clover
        other.action, other._terms = action, {}
        if not share_links:
            other._links = {k: v for k, v in self._links.items() if k[0] != "half" or ratio == 1}
        if old and old.blocks is not None and ratio != 1:
            # A − 1 is proportional to κ.
            scaled = replace(old, blocks=old.blocks * ratio, shift=ratio * old.shift + (1 - ratio))
            other._clover = None if action.rho else scaled
        other._build_terms([IN_DOUBLE, ("single", True), (self.backend.lowest_precision, True)])
        return other

    def release(self) -> None:
        """Keeps only what a solve's inner iterations use."""
        unused = {("half", False)} if ("half", True) in self._links else set()
        for key in [key for key in self._links if key[0] == "double" or key in unused]:
            del self._links[key]
        self._clover = None
        self._terms = {
            (precision, inverse): term
            for (precision, inverse), term in self._terms.items()
            if precision != "double" and (inverse or not self.action.symmetric)
        }

    def links(self, precision: Precision, compress: bool) -> HopLinks:
        """16-bit links hold κU: rounding κ by itself would shift the quark mass."""
        compress &= self.action.links != 18 and self._defect < COMPRESSIBLE_DEFECT.get(precision, 0)
        if (precision, compress) not in self._links:
            factors = self.action.link_factors(self.gauge.lattice)
            factors = factors * self.action.kappa if precision == "half" else factors
            links = self.backend.hop_links(self._sites, factors, precision, compress)
            self._links[precision, compress] = links
        return self._links[precision, compress]

    def term(self, precision: Precision, inverse: bool) -> SiteTerm:
        if (precision, inverse) not in self._terms:
            self._build_terms([(precision, inverse)])
        return self._terms[precision, inverse]

    def _build_terms(self, wanted: list[tuple[Precision, bool]]) -> None:
        action, lattice = self.action, self.gauge.lattice
        twist = 2j * action.kappa * action.mu
        if not action.has_blocks:
            for precision, inverse in wanted:
                shift = 1 / (1 + twist) if inverse else 1 + twist
                self._terms[precision, inverse] = SiteTerm(None, True, precision, shift)
            return
        csw = [
            action.kappa * (action.csw_time if mu == 3 else action.csw_space) for mu, _ in PLANES
        ]
        clover = self._clover or self.backend.clover(self._sites, csw, action.rho, self.split[0])
        if IN_DOUBLE in wanted:
            self._clover = clover
        twisted, singular = replace(clover, shift=clover.shift + twist), False
        for key in dict.fromkeys(wanted):
            try:
                self._terms[key] = self._converted(twisted, *key)
            except ZeroDivisionError:
                singular = True
        if any(lattice.comm.allgather(singular)):
            raise InputError("the clover term is singular on this field; check kappa and csw")

    def _converted(self, term: SiteTerm, precision: Precision, inverse: bool) -> SiteTerm:
        if more := 2j * self.action.kappa * self.action.mu_odd_shift:
            if not self.gauge.lattice.bipartite:
                raise InputError("mu_odd_shift needs a lattice of even extents")
            odd = self.gauge.lattice.halves[1]
            return self.backend.general_term(term, precision, inverse, more, odd)
        if (precision, inverse) == IN_DOUBLE:
            return term
        return self.backend.convert_term(term, precision, inverse)


class WilsonOperator:
    """`Reducible`, `Mirrored` and `Retunable`. Made by `wilson_operator`."""

    shape, stencil, site_products = SHAPE, NEAREST, 8 * 18 + 72
    mirror_signs: HostArray = np.repeat([1.0, -1.0], 6)

    def __init__(self, coefficients: _Coefficients, accuracy: Accuracy) -> None:
        self._coefficients, self._accuracy = coefficients, accuracy
        self._backend = coefficients.backend
        self.lattice = coefficients.gauge.lattice
        self.halo = coefficients.halo
        self.link_weight = self.kappa = coefficients.action.kappa
        self.split, self.symmetric = coefficients.split, coefficients.action.symmetric
        lowest = self._backend.lowest_precision
        self._stored: Precision = lowest if accuracy == "mixed" or accuracy == "half" else accuracy
        self.precision: Precision = "single" if accuracy == "mixed" else self._stored
        # Two rows save memory in double precision, and time where few vectors share a link.
        self._compress = accuracy in ("double", "mixed")

    def at(self, accuracy: Accuracy) -> Self:
        return type(self)(self._coefficients, accuracy)

    def release(self) -> None:
        self._coefficients.release()

    def mirror_image(self) -> Self:
        """M(mu)† = γ5 M(−mu) γ5."""
        action = self._coefficients.action
        image = replace(action, mu=-action.mu, mu_odd_shift=-action.mu_odd_shift)
        if image == action:
            return self
        return type(self)(self._coefficients.retuned(image, share_links=True), self._accuracy)

    def retuned(self, point: Mapping[str, float]) -> Self:
        action = self._coefficients.action.at(point)
        return type(self)(self._coefficients.retuned(action), self._accuracy)

    def _hop(self, out: Field, source: Field, form: HopForm) -> None:
        """`Backend.wilson_hop` of κH across ranks."""
        backend, links = self._backend, self._coefficients.links(self._stored, self._compress)
        if self._stored != "half":
            form = form._replace(scale=form.scale * self.kappa)
        self.halo.sweep(
            out.sites,
            source.sites,
            lambda sites, directions: backend.pack_spinors(source, sites, directions, form.dagger),
            lambda neighbours: backend.wilson_hop(out, source, links, neighbours, form),
        )

    def _term(self, inverse: bool = False) -> SiteTerm:
        return self._coefficients.term(self._stored, inverse)

    def apply(self, out: Field, source: Field, dagger: bool = False) -> None:
        self._hop(out, source, HopForm(-1, dagger, diagonal=(1, self._term(), source)))

    def diagonal(self, out: Field, source: Field, inverse: bool = False) -> None:
        self._backend.apply_term(out, source, self._term(inverse), False)

    def hop(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        self._hop(out, source, HopForm(scale, after=self._term(True), plus=plus))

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
        job = Projection(basis, self.halo.ghosts(basis.data), blocks, self.kappa, shift)
        links = self._coefficients.links("single", False)
        term = self._coefficients.term("single", preconditioned)
        return self._backend.wilson_galerkin(job, links, term, preconditioned)


def wilson_operator(gauge: GaugeField, action: WilsonParameters) -> WilsonOperator:
    """The operator in single precision; `at` gives the others. Collective."""
    return WilsonOperator(_Coefficients(gauge, action), "single")
