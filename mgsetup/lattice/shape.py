"""What a field holds at each site, and how coarsening splits that by chirality."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims
from mgsetup.parallel.grid import spell


class Chirality(NamedTuple):
    """The chirality of the first and the second half of a site's components, by its parity."""

    even: tuple[int, int]
    odd: tuple[int, int]


BY_HALF = Chirality((0, 1), (0, 1))
BY_PARITY = Chirality((0, 0), (1, 1))
UNSPLIT = Chirality((0, 0), (0, 0))


@dataclass(frozen=True)
class FieldShape:
    axes: tuple[int, ...]
    """Of a site, as users see it. In C order they make up its components."""
    chirality: Chirality

    @property
    def components(self) -> int:
        return prod(self.axes)

    @property
    def chiralities(self) -> int:
        return len({*self.chirality.even, *self.chirality.odd})

    @property
    def vector_multiple(self) -> int:
        """A GPU pads each half of a site to an even size, which would part a single chirality."""
        return 4 if self.chiralities == 1 else 1

    def capacity(self, block: Dims) -> int:
        """The most vectors. Where chirality follows parity, all blocks must be checkered alike."""
        if self.chirality.even != self.chirality.odd and any(side % 2 for side in block):
            return 0
        return prod(block) * self.components // self.chiralities

    def check_block(self, block: Dims, vectors: int, owner: str = "a") -> None:
        named, capacity = f"{owner} {spell(block)} block", self.capacity(block)
        if not capacity:
            raise InputError(f"{named} needs even sides, since chirality follows parity")
        if vectors > capacity:
            raise InputError(f"{named} holds at most {capacity} vectors, not {vectors}")
        if vectors % self.vector_multiple:
            raise InputError(f"{named} takes a multiple of {self.vector_multiple} vectors")

    def coarsened(self, vectors: int) -> "FieldShape":
        return FieldShape((self.chiralities, vectors), BY_HALF if self.chiralities > 1 else UNSPLIT)
