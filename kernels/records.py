"""The plain records that cross the back-end boundary.

Sites are numbered as the caller's tables number them. Directions 0..3 step forward in x, y, z, t
and 4..7 step backward. A site's components are split in two chiral halves: spin × colour on the
fine lattice, chirality × vectors below it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A C-contiguous array in the back end's memory: NumPy on the CPU, CuPy on a GPU."""

HostArray: TypeAlias = NDArray[Any]
Precision: TypeAlias = Literal["double", "single", "half"]
Dims: TypeAlias = tuple[int, int, int, int]
"""Extents or coordinates in the order x, y, z, t."""

DIRECTIONS = 8
SPINOR = 12
PLANES = ((1, 0), (2, 0), (2, 1), (3, 0), (3, 1), (3, 2))
"""The (μ, ν) of each clover coefficient."""


def complex_type(precision: Precision) -> type[np.complexfloating[Any, Any]]:
    """The NumPy type that holds a value of this precision exactly."""
    return np.complex128 if precision == "double" else np.complex64


@dataclass(frozen=True, slots=True, eq=False)
class Field:
    """A batch of vectors on a range of sites. Axis 0 of `data` is the site; the rest is private."""

    data: Array
    sites: range
    components: int
    vectors: int
    precision: Precision

    def part(self, sites: range) -> "Field":
        """A view of some of the sites."""
        if sites == self.sites:
            return self
        if sites.start < self.sites.start or sites.stop > self.sites.stop:
            raise ValueError(f"sites {sites} lie outside the field's {self.sites}")
        rows = self.data[sites.start - self.sites.start : sites.stop - self.sites.start]
        return Field(rows, sites, self.components, self.vectors, self.precision)


Terms: TypeAlias = Sequence[tuple[float, Field]]
"""At most three fields with real weights, added in a kernel's last step. One may be the output."""


@dataclass(frozen=True, slots=True, eq=False)
class Matrices:
    """`slots` square matrices on every site. Axis 0 of `data` is the site; the rest is private."""

    data: Array
    slots: int
    size: int
    precision: Precision


@dataclass(frozen=True, slots=True, eq=False)
class GaugeLinks:
    """complex128 links (T, Z, Y, X, 4, 3, 3) with `depth` ghost layers on both sides of each axis.

    An axis of depth 0 is periodic.
    """

    data: Array
    depth: Dims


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


@dataclass(frozen=True, slots=True, eq=False)
class Reach:
    """Which sites a stencil kernel writes, and where it finds their neighbours."""

    neighbours: Array
    """int32 (volume, 8). An entry of `volume` or more is a ghost site."""
    sites: Array | None = None
    """int32 list of the sites to write. None is every site of the output."""
    ghost: Array | None = None
    """Row i belongs to ghost site `first_ghost + i`. None when no listed site has a ghost."""
    first_ghost: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class Blocks:
    """An aggregation of sites. Block b is site b of the coarse lattice."""

    members: Array
    """int32 (blocks, width): the sites of each block, padded with −1."""
    leaving: Array | None = None
    """int32 (width,): bit d is set where a step in direction d leaves the block.

    Given only with whole blocks, whose members all follow one order.
    """


@dataclass(frozen=True, slots=True, eq=False)
class Factors:
    """One Cholesky pass over all blocks. The fields are laid out as `restrict` writes them."""

    inverse: Field
    """R⁻¹ of this pass, for `Backend.prolong`."""
    product: Field
    """This pass's R times the earlier passes' product."""
    smallest_pivot: float
    """min over blocks and i of R_ii² / G_ii before any shift; 0 for a zero or non-finite pivot."""


@dataclass(slots=True)
class KernelUse:
    """The totals of one kernel over a profiled stretch. Flops and bytes count useful work only."""

    name: str
    tensor_cores: bool
    calls: int = 0
    seconds: float = 0.0
    flops: float = 0.0
    bytes: float = 0.0
