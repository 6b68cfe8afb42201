"""The aggregation of a lattice's sites into blocks."""

import numpy as np

from mgsetup.halo import direction_step
from mgsetup.kernels.records import DIRECTIONS, Array, Blocks, Dims, HostArray
from mgsetup.lattice import Lattice, array_axis


class Blocking:
    def __init__(self, fine: Lattice, block: Dims) -> None:
        self.fine = fine
        self.block = block
        self.coarse = fine.coarsened(block)
        corners = np.stack(np.unravel_index(self.coarse.order, self.coarse.shape), 1) * block[::-1]
        self._corners = np.ravel_multi_index(tuple(corners.T), fine.shape).astype(np.int32)
        places = np.indices(block[::-1]).reshape(4, -1)
        self._offsets = np.asarray(np.ravel_multi_index(tuple(places), fine.shape), np.int32)
        leaving = np.zeros(len(self._offsets), np.int32)
        for direction in range(DIRECTIONS):
            mu, step = direction_step(direction)
            leaving[places[array_axis(mu)] == (block[mu] - 1 if step > 0 else 0)] |= 1 << direction
        self.whole = Blocks(self._members(self._offsets), fine.backend.to_device(leaving))
        self._parts = {fine.all: self.whole}

    def _members(self, offsets: HostArray) -> Array:
        """The sites at these lexicographic distances from each block's corner."""
        backend = self.fine.backend
        positions = backend.to_device(np.add.outer(self._corners, offsets).ravel())
        return backend.gather(self.fine.device_numbers, positions).reshape(-1, len(offsets))

    def _half(self, sites: range) -> Array:
        if all(side % 2 == 0 for side in self.block):
            # Every block has the same checkerboard.
            parities = self.fine.parity.ravel()[self._offsets]
            return self._members(self._offsets[parities == self.fine.halves.index(sites)])
        members = self.fine.backend.to_host(self.whole.members)
        inside = (members >= sites.start) & (members < sites.stop)
        members = np.sort(np.where(inside, members, np.int32(-1)), axis=1)
        return self.fine.backend.to_device(members[:, -inside.sum(axis=1).max() :])

    def within(self, sites: range) -> Blocks:
        """The blocks cut down to one parity, or whole."""
        if sites not in self._parts:
            self._parts[sites] = Blocks(self._half(sites))
        return self._parts[sites]
