"""What a field holds at each site, and how coarsening splits that by chirality."""

from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import NamedTuple

from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims
from mgsetup.lattice.geometry import Lattice
from mgsetup.parallel.grid import spell


class Chirality(NamedTuple):
    """The chirality of the first and the second half of a site's components, by its parity."""

    even: tuple[int, int]
    odd: tuple[int, int]


BY_HALF = Chirality((0, 1), (0, 1))
BY_PARITY = Chirality((0, 0), (1, 1))
UNSPLIT = Chirality((0, 0), (0, 0))
EVEN_SITES = Chirality((0, 0), (-1, -1))
"""The odd sites have none, and take no part in the coarsening."""


@dataclass(frozen=True)
class FieldShape:
    axes: tuple[int, ...]
    """Of a site, as users see it. In C order they make up its components."""
    chirality: Chirality
    """Within each copy."""
    copies: int = 1
    """More than one make up the first axis. They share null vectors, which are one copy's."""
    is_positive: bool = False
    """It is the shape of a coarse operator that stands for M̂†M̂."""

    @property
    def one_copy(self) -> "FieldShape":
        return replace(self, axes=self.axes[self.copies > 1 :], copies=1)

    @property
    def components(self) -> int:
        return prod(self.axes)

    @property
    def chiralities(self) -> int:
        return 1 + max(*self.chirality.even, *self.chirality.odd)

    @property
    def is_squared(self) -> bool:
        """Whether multigrid works on M̂†M̂, with vectors on the even sites alone."""
        return self.chirality == EVEN_SITES

    @property
    def coarsens_directly(self) -> bool:
        """Whether its coarse operators never stand for A⁻¹M."""
        return self.copies > 1 or self.is_squared

    def vector_sites(self, lattice: Lattice) -> range:
        return lattice.halves[0] if self.is_squared else lattice.all

    @property
    def vector_multiple(self) -> int:
        """A GPU pads each half of a site to an even size, which would part a single chirality."""
        return 4 if self.chiralities == 1 else 1

    def capacity(self, block: Dims) -> int:
        """The most vectors. Where chirality follows parity, all blocks must be checkered alike."""
        if self.is_squared:
            return prod(block) // 2 * self.components
        if self.chirality.even != self.chirality.odd and any(side % 2 for side in block):
            return 0
        return prod(block) * self.one_copy.components // self.chiralities

    def check_block(self, block: Dims, vectors: int, owner: str = "a") -> None:
        named, capacity = f"{owner} {spell(block)} block", self.capacity(block)
        if not capacity:
            raise InputError(f"{named} needs even sides, since chirality follows parity")
        if vectors > capacity:
            raise InputError(f"{named} holds at most {capacity} vectors, not {vectors}")
        if vectors % self.vector_multiple:
            raise InputError(f"{named} takes a multiple of {self.vector_multiple} vectors")

    def coarsened(self, vectors: int) -> "FieldShape":
        axes = (self.copies, self.chiralities, vectors)[self.copies == 1 :]
        chirality = BY_HALF if self.chiralities > 1 else UNSPLIT
        return FieldShape(axes, chirality, self.copies, self.is_squared or self.is_positive)

    def shifts(self, shift: complex) -> list[complex]:
        """What a shift adds to a coarse operator, by copy and chirality: each conjugates it."""
        pairs = product(range(self.copies), range(self.chiralities))
        return [shift.conjugate() if sum(pair) % 2 else shift for pair in pairs]
