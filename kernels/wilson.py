"""What a back end computes for Wilson fermions, and the records that it takes for that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from mgsetup.kernels.records import (
    Array,
    Blocks,
    Field,
    GaugeLinks,
    HostArray,
    Matrices,
    Neighbours,
    Precision,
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


@dataclass(frozen=True, slots=True, eq=False)
class SiteTerm:
    """The site-local operator B + Re(shift) + i Im(shift) γ5, with B two chiral 6×6 blocks."""

    blocks: Array | None
    """B for every site, in a private layout. None stands for zero."""
    hermitian: bool
    precision: Precision
    shift: complex = 0j


class WilsonKernels(Protocol):
    """The Wilson hop H and its site term, with DeGrand-Rossi gamma matrices.

    Links and site terms have the precision of the fields, or `half` with `single` fields.
    `positions` is int32 and gives each site's flat index into `GaugeLinks.data`'s lattice axes.
    """

    def hop_links(
        self,
        links: GaugeLinks,
        positions: Array,
        last_slice: Array,
        factors: HostArray,
        precision: Precision,
        compress: bool,
    ) -> HopLinks:
        """Uμ(x) times factors[μ, bit μ of last_slice[x]], for the sites and then the ghost sites.

        `factors` is complex (4, 2), `last_slice` int32. `compress` allows storing two rows.
        """

    def clover(
        self,
        links: GaugeLinks,
        positions: Array,
        coefficients: Sequence[float],
        rho: float,
        rho_sites: range,
    ) -> SiteTerm:
        """1 − Σ coefficients[plane] γμ γν Fμν over `PLANES`, plus `rho` on `rho_sites`. Double."""

    def convert_term(self, term: SiteTerm, precision: Precision, inverse: bool) -> SiteTerm:
        """A double-precision Hermitian term with blocks, or its inverse, in this precision.

        The inverse takes in the shift. Raises `ZeroDivisionError` if it is not finite.
        """

    def apply_term(self, out: Field, source: Field, term: SiteTerm, dagger: bool) -> None:
        """out = term · source, or its adjoint. `out` may be `source`."""

    def pack_spinors(self, source: Field, sites: Array, directions: Array, dagger: bool) -> Array:
        """Row i is the half spinor that a hop in directions[i] needs from sites[i]."""

    def wilson_hop(
        self,
        out: Field,
        source: Field,
        links: HopLinks,
        neighbours: Neighbours,
        scale: float,
        *,
        dagger: bool = False,
        after: SiteTerm | None = None,
        diagonal: tuple[float, SiteTerm, Field] | None = None,
        plus: Terms = (),
        adjoint_last: bool = False,
    ) -> None:
        """out = scale · after · H source + weight · term · field + Σ plus.

        `diagonal` is (weight, term, field). `dagger` takes the adjoint of H, `after` and the term,
        each in its place. `adjoint_last` multiplies the whole sum by `after`†. Ghosts come from
        `pack_spinors`. The added fields cover the same sites as `out`.
        """

    def wilson_galerkin(
        self,
        basis: Field,
        links: HopLinks,
        term: SiteTerm,
        preconditioned: bool,
        kappa: float,
        shift: complex,
        neighbours: Neighbours,
        blocks: Blocks,
    ) -> tuple[Matrices, Matrices]:
        """As `stencil_galerkin`, for term − κH, with links that are not compressed.

        If `preconditioned`, `term` is A⁻¹ and the operator coarsened is 1 − κ A⁻¹H.
        """
