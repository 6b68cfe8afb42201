"""The sites that an operator couples."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from mgsetup.kernels.records import Dims, HostArray
from mgsetup.parallel.grid import as_dims


@dataclass(frozen=True)
class Stencil:
    displacements: tuple[Dims, ...]
    """One for each direction, without the site itself. The second half negates the first."""

    @classmethod
    def of(cls, displacements: Iterable[Iterable[int]]) -> "Stencil":
        """These and their opposites, in the order in which coarse links are stored."""
        given = set(map(as_dims, displacements)) - {(0, 0, 0, 0)}
        forward = {max(each, _opposite(each), key=lambda d: d[::-1]) for each in given}
        ordered = sorted(forward, key=lambda d: (sum(map(abs, d)), d[::-1]))
        return cls((*ordered, *map(_opposite, ordered)))

    def __len__(self) -> int:
        return len(self.displacements)

    @property
    def depth(self) -> int:
        """Of the halo that it needs."""
        return int(np.abs(self.displacements).max())

    @property
    def joins_parities(self) -> bool:
        return all(sum(each) % 2 for each in self.displacements)

    def block_steps(self, block: Dims) -> HostArray:
        """(member, direction, μ): by how many blocks each hop of a block's sites moves."""
        members = np.indices(block[::-1]).reshape(4, -1)[::-1].T
        return np.asarray((members[:, None] + self.displacements) // block)

    def coarsened(self, block: Dims) -> "Stencil":
        return _coarsened(self, block)


@cache
def _coarsened(fine: Stencil, block: Dims) -> Stencil:
    return Stencil.of(np.unique(fine.block_steps(block).reshape(-1, 4), axis=0))


def _opposite(displacement: Dims) -> Dims:
    return as_dims(-step for step in displacement)


NEAREST = Stencil.of(np.eye(4, dtype=int))
"""+x, +y, +z, +t, then −x, −y, −z, −t."""
