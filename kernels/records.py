"""The plain records that cross the back-end boundary.

Sites are numbered as the caller's tables number them. The second half of a stencil's directions
are the opposites of the first: for nearest neighbours, 0..3 step forward in x, y, z, t and 4..7
backward. A site's components lie in two halves, of which the first takes an odd one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A C-contiguous array in the back end's memory: NumPy on the CPU, CuPy on a GPU."""

HostArray: TypeAlias = NDArray[Any]
Precision: TypeAlias = Literal["double", "single", "half"]
Dims: TypeAlias = tuple[int, int, int, int]
"""Extents or coordinates in the order x, y, z, t."""
COMPLEX_BYTES = 8
"""In single precision."""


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
"""Fields with real weights, added in a kernel's last step: usually at most three.

One may be the output.
"""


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


class LinkSites(NamedTuple):
    """The sites and then the ghost sites. Both tables are int32."""

    links: GaugeLinks
    volume: int
    positions: Array
    """The flat index into the lattice axes of the links."""
    last_slice: Array
    """Bit μ is set on the lattice's last slice in direction μ."""


@dataclass(frozen=True, slots=True, eq=False)
class Neighbours:
    """Which sites a stencil kernel writes, and where it finds their neighbours."""

    table: Array
    """int32 (volume, directions). An entry of `volume` or more is a ghost site."""
    sites: Array | None = None
    """int32 list of the sites to write. None is every site of the output."""
    ghost: Array | None = None
    """Row i belongs to ghost site `first_ghost + i`. None when no listed site has a ghost."""
    first_ghost: int = 0


class Delivery(NamedTuple):
    """Which rows a pack kernel makes, and where it stores them."""

    table: Array
    """int32 (rows, 4): a site, a direction in which it is fetched, a rank and a row there."""
    distances: Array
    """int64, by rank: the bytes from the array given to the kernel to that rank's. 0 on a CPU."""
    first_row: int = 0
    """The row with which those arrays begin."""


class Packer(NamedTuple):
    """Makes the ghost rows of one array."""

    row_shape: tuple[int, ...]
    dtype: Any
    pack: Callable[[Array, Delivery], None]


@dataclass(frozen=True, slots=True, eq=False)
class Blocks:
    """An aggregation of sites. Block b is site b of the coarse lattice."""

    members: Array
    """int32 (blocks, width): the sites of each block, in lexicographic order."""
    hops: Array
    """uint32 (coarse directions + 1, width, words). Bit d of [slot, member] is set where the hop
    in direction d leads to the block in that coarse direction; in the last slot, to its own."""
    ahead: Array
    """int32 (blocks, 4): the next block along each axis, wrapping around within the rank's box."""
    chiralities: int = 2
    """Two, one for each half of a site, or one for both."""


@dataclass(frozen=True, slots=True, eq=False)
class Projection:
    """Asks for Y and X such that X − weight Σ_d Y_d T_d = P†(diagonal − weight · links)P + shift.

    The shift is conjugated on the second chirality. T_d fetches from the block in direction d.
    """

    basis: Field
    neighbours: Neighbours
    """Ghosts are rows of `basis.data`."""
    blocks: Blocks
    weight: float
    shift: complex
    rough: bool = False
    """Whether the rounding of 16-bit numbers will do."""


Projected: TypeAlias = tuple[Matrices, Matrices]


@dataclass(frozen=True, slots=True, eq=False)
class Factors:
    """One Cholesky pass over all blocks. The fields are laid out as `restrict` writes them."""

    inverse: Field
    """R⁻¹ of this pass, for `Backend.prolong`."""
    product: Field
    """This pass's R times the earlier passes' product."""
    smallest_pivot: float
    """min over blocks and i of R_ii² / G_ii before any shift; 0 for a zero or non-finite pivot."""


class Products(NamedTuple):
    """Sums of products of two arrays' entries. The tables are (sums, terms), padded by weight 0."""

    left: Array
    right: Array
    """Both int32."""
    weights: Array
    """complex128."""
    conjugate: bool
    """Whether the right factor is conjugated."""


@dataclass(slots=True)
class KernelUse:
    """The totals of one kernel over a profiled stretch. Flops and bytes count useful work only."""

    name: str
    tensor_cores: bool
    calls: int = 0
    seconds: float = 0.0
    flops: float = 0.0
    bytes: float = 0.0


def half_quads(components: int) -> int:
    """A GPU pads each half of a site to whole quads, which hold two components."""
    return (components + 3) // 4


def vector_site_bytes(components: int, on_gpu: bool) -> int:
    """In single precision."""
    return COMPLEX_BYTES * (4 * half_quads(components) if on_gpu else components)
