"""The aggregation of a lattice's sites into blocks, and of their components by chirality."""

import numpy as np

from mgsetup.kernels.records import Array, Blocks, Dims, HostArray
from mgsetup.lattice.geometry import Lattice, array_axis
from mgsetup.lattice.shape import FieldShape
from mgsetup.lattice.stencil import Stencil

PADDING = -(2**30)
"""Makes any half of a site negative."""


class Blocking:
    def __init__(self, fine: Lattice, block: Dims, shape: FieldShape) -> None:
        self.fine, self.block, self.shape = fine, block, shape
        self.coarse = fine.coarsened(block)
        self._corners, self._offsets, self._members = fine.kept(("blocks", block), self._tables)

    def _tables(self) -> tuple[HostArray, HostArray, Array]:
        fine, coarse, block = self.fine, self.coarse, self.block[::-1]
        first_sites = np.stack(np.unravel_index(coarse.order, coarse.shape), 1) * block
        corners, offsets = (
            np.asarray(np.ravel_multi_index(tuple(each), fine.shape), np.int32)
            for each in (first_sites.T, np.indices(block).reshape(4, -1))
        )
        positions = fine.backend.to_device(np.add.outer(corners, offsets).ravel())
        members = fine.backend.gather(fine.device_numbers, positions)
        return corners, offsets, members.reshape(len(corners), -1)

    def blocks(self, stencil: Stencil) -> Blocks:
        """With the coarse direction that each hop of this stencil adds to."""
        hops = self.fine.kept(("block hops", self.block, stencil), lambda: self._hops(stencil))
        ahead = self.coarse.kept("sites ahead", self._ahead)
        return Blocks(self._members, hops, ahead, self.shape.chiralities)

    def _ahead(self) -> Array:
        coarse = self.coarse
        rolled = [np.roll(coarse.numbers, -1, array_axis(mu)).ravel() for mu in range(4)]
        return coarse.backend.to_device(np.stack(rolled, axis=1)[coarse.order])

    def _hops(self, stencil: Stencil) -> Array:
        slots = np.array([*stencil.coarsened(self.block).displacements, (0, 0, 0, 0)])
        leads_to = (stencil.block_steps(self.block) == slots[:, None, None]).all(axis=-1)
        words = np.pad(leads_to, [(0, 0), (0, 0), (0, -len(stencil) % 32)])
        hops = np.packbits(words, axis=-1, bitorder="little").view(np.uint32)
        return self.fine.backend.to_device(hops)

    def _choices(self, corners: HostArray, sites: range) -> HostArray:
        """(block, chirality, width): 2 · member + half of each aggregate, padded with −1."""
        numbers = self.fine.numbers.ravel()[np.add.outer(corners, self._offsets)]
        odd = numbers >= self.fine.halves[1].start
        held = (numbers >= sites.start) & (numbers < sites.stop)
        chirality = np.where(held[..., None], np.array(self.shape.chirality)[1 * odd], -1)
        chosen = chirality.reshape(len(corners), 1, -1) == np.c_[: self.shape.chiralities]
        first = np.argsort(~chosen, kind="stable")[..., : chosen.sum(axis=-1).max()]
        return np.where(np.take_along_axis(chosen, first, -1), first, -1).astype(np.int32)

    def aggregates(self, sites: range) -> Array:
        """For `Backend.restrict`, of a field on all sites or on one parity."""
        key = "aggregates", self.block, self.shape.chirality, sites
        return self.fine.kept(key, lambda: self._aggregates(sites))

    def _aggregates(self, sites: range) -> Array:
        # Where the blocks are all alike, one stands for the rest.
        alike = sites == self.fine.all or not any(side % 2 for side in self.block)
        choices = self._choices(self._corners[: 1 if alike else None], sites)
        to_device, rows = self.fine.backend.to_device, np.arange(len(self._corners))
        members = self._members[to_device(rows[:, None, None]), to_device(choices // 2)]
        halves = to_device(np.where(choices < 0, np.int32(PADDING), choices % 2))
        return (2 * members + halves).reshape(-1, choices.shape[-1])
