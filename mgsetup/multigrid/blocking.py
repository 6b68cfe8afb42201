"""The aggregation of a lattice's sites into blocks."""

from math import prod

import numpy as np

from mgsetup.halo import direction_step
from mgsetup.kernels.records import DIRECTIONS, Blocks, Dims
from mgsetup.lattice import Lattice, array_axis


class Blocking:
    def __init__(self, fine: Lattice, block: Dims) -> None:
        self.fine = fine
        self.block = block
        self.coarse = fine.coarsened(block)
        sides = block[::-1]
        split = [n for pair in zip(self.coarse.shape, sides, strict=True) for n in pair]
        by_block = fine.numbers.reshape(split).transpose(0, 2, 4, 6, 1, 3, 5, 7)
        self._members = by_block.reshape(-1, prod(block))[self.coarse.order]
        place = np.indices(sides).reshape(4, -1)
        leaving = np.zeros(prod(block), np.int32)
        for direction in range(DIRECTIONS):
            mu, step = direction_step(direction)
            leaving[place[array_axis(mu)] == (block[mu] - 1 if step > 0 else 0)] |= 1 << direction
        to_device = fine.backend.to_device
        self.whole = Blocks(to_device(self._members), to_device(leaving))
        self._parts = {fine.all: self.whole}

    def within(self, sites: range) -> Blocks:
        """The blocks cut down to these sites."""
        if sites not in self._parts:
            inside = (self._members >= sites.start) & (self._members < sites.stop)
            members = np.sort(np.where(inside, self._members, np.int32(-1)), axis=1)
            widest = int(inside.sum(axis=1).max())
            self._parts[sites] = Blocks(self.fine.backend.to_device(members[:, -widest:]))
        return self._parts[sites]
