"""The kernels of actions whose fields have colour alone, and of their improved links."""

from dataclasses import dataclass
from typing import Protocol

from mgsetup.kernels.records import (
    Array,
    Field,
    Neighbours,
    Precision,
    Projected,
    Projection,
    Terms,
)

COLOURS = 3


@dataclass(frozen=True, slots=True, eq=False)
class ColourLinks:
    """A 3×3 matrix for each site and direction, in a private layout.

    Backward links are stored too. A hop between parities reads each link once either way, and
    then needs no ghost links, signs or adjoints.
    """

    data: Array
    directions: int
    """A multiple of 4."""
    precision: Precision


class StaggeredKernels(Protocol):
    """Link arrays are complex128 (T, Z, Y, X, 4, 3, 3), and all their axes wrap around."""

    def staples(self, links: Array, middle: Array, mu: int, nu: int) -> Array:
        """Uν(x) Z(x+ν) Uν(x+μ)† + Uν(x−ν)† Z(x−ν) Uν(x−ν+μ), with Z as (T, Z, Y, X, 3, 3)."""

    def straight_paths(self, links: Array) -> Array:
        """Uμ(x) Uμ(x+μ) Uμ(x+2μ)."""

    def unitarise(self, links: Array) -> None:
        """V ← V (V†V)^(−1/2), in place. A singular matrix ends up not finite."""

    def colour_links(self, volume: int, directions: int, precision: Precision) -> ColourLinks:
        """With undefined values."""

    def load_colour_links(self, out: ColourLinks, values: Array, sites: Array) -> None:
        """Sets the listed sites from a complex array (len(sites), directions, row, column)."""

    def colour_hop(
        self,
        out: Field,
        source: Field,
        links: ColourLinks,
        neighbours: Neighbours,
        scale: float,
        plus: Terms,
    ) -> None:
        """out(x) = scale Σ_d links[x, d] source(x + d) + Σ plus. Ghosts are rows of its data.

        The links have the fields' precision, or `lowest_precision` for single-precision fields.
        """

    def colour_galerkin(self, job: Projection, left: Field, links: ColourLinks) -> Projected:
        """For 1 + shift − weight · W† links V, with chirality by parity and hops that change it.

        The first half of the sites is even. `left` has twice as many: W of each chirality in turn.
        """
