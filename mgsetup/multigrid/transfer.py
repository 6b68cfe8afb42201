"""The prolongator P: null vectors split by chirality and orthonormalised in each block.

V is the QR factor with positive diagonal, found by repeated Cholesky QR. A pass whose Gram matrix
is too close to singular for single precision is shifted, which still improves the conditioning.
The copies of a field pass through P as a batch.
"""

from dataclasses import dataclass, replace

import numpy as np

from mgsetup.errors import NumericalError
from mgsetup.kernels.records import Dims, Field, HostArray
from mgsetup.lattice.field import field_slabs, like, regrouped
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.shape import FieldShape
from mgsetup.multigrid.blocking import Blocking
from mgsetup.parallel.grid import spell

TRUSTED_PIVOT = 1e-5
GRAM_SHIFT = 1e-4
SETTLED_PIVOT = 0.9
MOST_PASSES = 8


@dataclass(frozen=True, eq=False)
class Transfer:
    blocking: Blocking
    basis: Field
    """V."""
    factor: Field
    """R, with vectors = V R. In a block, R[i, j] is component (chirality, i) of vector j."""
    mixture: Field
    """A mix of all the null vectors, which must lie in the range of P."""
    passes: int
    smallest_pivot: float
    """The least sin² of the angle between a vector and the earlier ones, in any block."""

    @property
    def fine(self) -> Lattice:
        return self.blocking.fine

    @property
    def coarse(self) -> Lattice:
        return self.blocking.coarse

    def narrowed(self, sites: range | None = None) -> "Transfer":
        """With V in the lowest precision, which serves only `restrict` and `prolong` on `sites`."""
        basis = self.basis.part(sites or self.basis.sites)
        return replace(self, basis=self.fine.backend.lower_basis(basis))

    def restrict(self, source: Field) -> Field:
        """P† source, with zeros on the sites that `source` lacks."""
        backend, size = self.fine.backend, self.factor.components
        copies = source.components // self.basis.components
        if len(source.sites) > len(self.basis.sites):
            source = source.part(self.basis.sites)
        source = regrouped(self.fine, source, self.basis.components)
        out = backend.field(self.coarse.all, size, source.vectors, "single")
        backend.restrict(out, self.basis, source, self.blocking.aggregates(source.sites))
        return regrouped(self.coarse, out, copies * size)

    def prolong(self, source: Field, sites: range | None = None) -> Field:
        """P source, on these sites or on those of the vectors."""
        copies = source.components // self.factor.components
        source = regrouped(self.coarse, source, self.factor.components)
        out = like(self.fine, self.basis, sites=sites, vectors=source.vectors, precision="single")
        self.fine.backend.prolong(out, self.basis, source, self.blocking.aggregates(out.sites))
        return regrouped(self.fine, out, copies * self.basis.components)


def build_transfer(
    lattice: Lattice, shape: FieldShape, vectors: Field, block: Dims, in_place: bool = False
) -> Transfer:
    """`in_place` lets V replace the vectors. Collective."""
    shape.check_block(block, vectors.vectors)
    backend, count = lattice.backend, vectors.vectors
    mixture = like(lattice, vectors, vectors=1)
    backend.rotate(mixture, vectors, np.exp(1j * np.arange(count) ** 2)[:, None])
    blocking = Blocking(lattice, block, shape.one_copy)
    aggregates = blocking.aggregates(vectors.sites)
    gram = backend.field(blocking.coarse.all, shape.chiralities * count, count, "single")
    basis = vectors if in_place else like(lattice, vectors)
    source, product, pivots = vectors, None, []
    for passes in range(1, MOST_PASSES + 1):
        backend.restrict(gram, source, source, aggregates)
        factors = backend.cholesky(gram, product, 0)
        pivots.append(min(lattice.comm.allgather(factors.smallest_pivot)))
        if pivots[-1] < TRUSTED_PIVOT:
            factors = backend.cholesky(gram, product, GRAM_SHIFT)
            if min(lattice.comm.allgather(factors.smallest_pivot)) <= 0:
                break
        backend.prolong(basis, source, factors.inverse, aggregates)
        source, product = basis, factors.product
        if passes > 1 and pivots[-1] > SETTLED_PIVOT:
            return Transfer(blocking, basis, product, mixture, passes, pivots[0])
    raise NumericalError(
        f"the {count} null vectors are linearly dependent, or not finite, within a "
        f"{spell(block)} block; use fewer vectors, larger blocks or less effort"
    )


def block_conditioning(transfer: Transfer) -> HostArray:
    """max R_ii / min R_ii for each local block and chirality: a bound on its condition number."""
    count = transfer.basis.vectors
    shape = -1, count, transfer.blocking.shape.chiralities, count
    slabs = field_slabs(transfer.coarse, transfer.factor)
    diagonals = np.concatenate([np.einsum("bici->bci", s.reshape(shape)).real for s in slabs])
    return np.asarray(diagonals.max(axis=-1) / diagonals.min(axis=-1))
