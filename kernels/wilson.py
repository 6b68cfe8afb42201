"""What a back end computes for Wilson fermions, and the records that it takes for that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from mgsetup.kernels.records import (
    Array,
    Field,
    HostArray,
    LinkSites,
    Neighbours,
    Packer,
    Precision,
    Projected,
    Projection,
    Terms,
)

SPINOR = 12
PLANES = ((1, 0), (2, 0), (2, 1), (3, 0), (3, 1), (3, 2))
"""The (μ, ν) of each clover coefficient."""


@dataclass(frozen=True, slots=True, eq=False)
class HopLinks:
    """The four forward links of every site and ghost site, in a private layout."""

    data: Array
    precision: Precision
    third_row: Array | None = None
    """Set when two rows are stored: what the back end needs to rebuild the third."""
    is_unit: Array | None = None
    """For a field in temporal gauge, marks the sites whose time link is the number `unit`."""
    unit: complex = 0j


@dataclass(frozen=True, slots=True, eq=False)
class SiteTerm:
    """The site-local operator B + Re(shift) + i Im(shift) γ5, with B two chiral 6×6 blocks."""

    blocks: Array | None
    """B for every site, in a private layout. None stands for zero."""
    hermitian: bool
    precision: Precision
    shift: complex = 0j
    coupling: "Coupling | None" = None


class Coupling(NamedTuple):
    """Turns a Hermitian term T into factor · (T + own + other τ1), for fields of two flavours.

    The numbers are conjugated on the second chirality, and the factor commutes with T.
    """

    own: HostArray
    """Complex, by the site's parity and the flavour."""
    other: HostArray
    """Complex, by parity."""
    first_odd: int
    factor: SiteTerm | None = None
    """One with blocks and no shift."""


class HopForm(NamedTuple):
    """out = scale · after · H source + weight · term · field + Σ plus, all on the same sites."""

    scale: float
    dagger: bool = False
    """Takes the adjoint of H, `after` and the term, each in its place."""
    after: SiteTerm | None = None
    diagonal: tuple[float, SiteTerm, Field] | None = None
    """(weight, term, field)."""
    plus: Terms = ()
    adjoint_last: bool = False
    """Multiplies the whole sum by `after`†."""


class RoughHop(NamedTuple):
    """For single-precision fields: scale · after · H, with errors of about 1%."""

    links: HopLinks
    after: SiteTerm
    scale: float


class WilsonKernels(Protocol):
    """The Wilson hop H and its site term, with DeGrand-Rossi gamma matrices.

    Links and site terms have the precision of the fields, or `half` with `single` fields.
    A field of 24 components is two flavours, one after the other, and its terms have a `coupling`.
    """

    def hop_links(
        self, sites: LinkSites, factors: HostArray, precision: Precision, compress: bool
    ) -> HopLinks:
        """Uμ(x) · factors[μ, whether x is on the last slice]. `compress` allows two rows."""

    def clover(self, sites: LinkSites, csw: Sequence[float], rho: float, on: range) -> SiteTerm:
        """1 − Σ csw[plane] γμ γν Fμν over `PLANES`, plus `rho` `on` those sites. Double."""

    def term_polynomial(
        self,
        term: SiteTerm,
        coefficients: Sequence[float],
        weights: tuple[Array, Array] | None = None,
    ) -> SiteTerm:
        """Σ_k coefficients[k] termᵏ, of a double-precision Hermitian term with a real shift.

        With `weights`, float64 for each site, it is weights[0] times that plus weights[1].
        """

    def convert_term(self, term: SiteTerm, precision: Precision, inverse: bool) -> SiteTerm:
        """A double-precision Hermitian term with blocks, or its inverse, in this precision.

        The inverse takes in the shift. Raises `ZeroDivisionError` if it is not finite.
        """

    def general_term(
        self, term: SiteTerm, precision: Precision, inverse: bool, more: complex, on: range
    ) -> SiteTerm:
        """As `convert_term`, with a shift that is larger by `more` `on` those sites.

        The result's blocks always take in the shift.
        """

    def rough_hop(self, links: HopLinks, largest: float, after: SiteTerm) -> RoughHop | None:
        """after · H in 8 bits, from 16-bit matrices. No entry of the links exceeds `largest`.

        None where that cannot be had, as for a term with very large entries.
        """

    def apply_term(self, out: Field, source: Field, term: SiteTerm, dagger: bool) -> None:
        """out = term · source, or its adjoint. `out` may be `source`."""

    def spinor_packer(self, source: Field, dagger: bool) -> Packer:
        """The ghost row of a site is the half spinors that a hop in its direction needs."""

    def wilson_hop(
        self, out: Field, source: Field, links: HopLinks, neighbours: Neighbours, form: HopForm
    ) -> None:
        """Ghosts come from `spinor_packer`."""

    def wilson_galerkin(
        self, job: Projection, links: HopLinks, term: SiteTerm, preconditioned: bool
    ) -> Projected:
        """As `stencil_galerkin`, for term − κH, with links that are not compressed.

        If `preconditioned`, `term` is A⁻¹ and the operator coarsened is 1 − κ A⁻¹H.
        """
