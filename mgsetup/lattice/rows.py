"""Any number of single-precision vectors, as the rows of one device array.

A field holds few enough vectors for a stencil. Hundreds of them are better served by BLAS.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mgsetup.kernels.records import Array, Field, HostArray
from mgsetup.lattice.geometry import Lattice

BATCH = 48
CHUNK_ENTRIES = 1 << 22
"""So many at a time are widened to double precision."""


@dataclass(frozen=True, eq=False)
class RowSpace:
    """A row is a vector on these sites, with the component fastest."""

    lattice: Lattice
    sites: range
    components: int

    @property
    def _numbers(self) -> Array:
        lattice, sites = self.lattice, self.sites
        numbers = np.arange(sites.start, sites.stop, dtype=np.int32)
        return lattice.kept(("site numbers", sites), lambda: lattice.backend.to_device(numbers))

    def empty(self, count: int) -> Array:
        return self.lattice.backend.empty((count, len(self.sites) * self.components), np.complex64)

    def rows(self, field: Field) -> Array:
        values = self.lattice.backend.unload(field, self._numbers)
        return values.transpose(1, 0, 2).reshape(field.vectors, -1)

    def field(self, rows: Array) -> Field:
        backend = self.lattice.backend
        values = rows.reshape(len(rows), len(self.sites), self.components).transpose(1, 0, 2)
        field = backend.field(self.sites, self.components, len(rows), "single")
        backend.load(field, backend.to_device(values), self._numbers)
        return field

    def mapped(self, function: Callable[[Field], Field], rows: Array) -> Array:
        images = self.empty(len(rows))
        for first in range(0, len(rows), BATCH):
            batch = slice(first, first + BATCH)
            images[batch] = self.rows(function(self.field(rows[batch])))
        return images

    def overlaps(self, left: Array, right: Array) -> HostArray:
        """left_i† right_j over all ranks, accumulated in double precision. Collective."""
        step, total = max(1, CHUNK_ENTRIES // len(left)), 0
        for first in range(0, left.shape[1], step):
            a, b = (each[:, first : first + step].astype(np.complex128) for each in (left, right))
            total = total + a.conj() @ b.T
        # A sum holds every rank's part at once.
        parts = np.array_split(self.lattice.backend.to_host(total), -(-len(left) // BATCH))
        return np.concatenate([self.lattice.comm.sum(part) for part in parts])

    def combined(self, rows: Array, weights: HostArray) -> Array:
        """Σ_i rows_i weights[i, j] for each j, with rank 0's weights. Collective.

        Ranks may round a decomposition differently, and so give its vectors other phases.
        """
        comm = self.lattice.comm
        agreed = comm.allgather(None if comm.rank else weights.T.astype(np.complex64))[0]
        return self.lattice.backend.to_device(agreed) @ rows
