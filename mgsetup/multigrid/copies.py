"""P†MP for an operator on several copies of a field, with one copy's P acting on each.

Every block between two copies is an ordinary projection. The blocks are joined into dense matrices,
so that the coarse operator is an ordinary one too. Collective.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from mgsetup.kernels.records import COMPLEX_BYTES, Array, Matrices, Projected, Projection
from mgsetup.lattice.field import SLAB_BYTES
from mgsetup.lattice.geometry import Lattice
from mgsetup.multigrid.transfer import Transfer
from mgsetup.operators.coarse import CoarseOperator
from mgsetup.operators.protocol import Coarsenable, Coupled

Blocks = dict[tuple[int, int], Matrices]
"""By the copy of the row and that of the column. One that is left out is zero."""


def _runs(lattice: Lattice, matrices: Matrices) -> Iterator[Array]:
    step = max(1, SLAB_BYTES // (matrices.slots * matrices.size**2 * COMPLEX_BYTES))
    return (lattice.device_sites[first : first + step] for first in range(0, lattice.volume, step))


def _split(lattice: Lattice, whole: Matrices, copies: int) -> Blocks:
    backend, size = lattice.backend, whole.size // copies
    pairs = product(range(copies), range(copies))
    blocks = {pair: backend.matrices(lattice.volume, whole.slots, size) for pair in pairs}
    for sites in _runs(lattice, whole):
        values = backend.unload_matrices(whole, sites)
        values = values.reshape(len(sites), whole.slots, copies, size, copies, size)
        for (row, column), block in blocks.items():
            backend.load_matrices(block, values[:, :, row, :, column].copy(), sites)
    return blocks


def _joined(
    lattice: Lattice,
    blocks: Blocks,
    copies: int,
    amend: Callable[[Array, Array], None] = lambda values, sites: None,
) -> Matrices:
    """`amend` may change the values (site, slot, copy, row, copy, column) of some sites."""
    backend, slots, size = lattice.backend, blocks[0, 0].slots, blocks[0, 0].size
    whole = backend.matrices(lattice.volume, slots, copies * size)
    for sites in _runs(lattice, whole):
        values = backend.empty((len(sites), slots, copies, size, copies, size), np.complex64)
        values.fill(0)
        for (row, column), block in blocks.items():
            values[:, :, row, :, column] = backend.unload_matrices(block, sites)
        amend(values, sites)
        backend.load_matrices(whole, values.reshape(-1, slots, whole.size, whole.size), sites)
    return whole


def _of_coupled(fine: Coupled, transfer: Transfer, shift: complex) -> Projected:
    """P†P = 1, so the coupling stays as it is, but for what it gains on odd sites."""
    lattice, copies, basis = transfer.coarse, fine.shape.copies, transfer.basis
    backend, count, chiralities = lattice.backend, basis.vectors, fine.shape.chiralities
    links, site = fine.galerkin(basis, transfer.blocking.blocks(fine.stencil), False, 0j)
    even, odd = fine.coupling()
    constant, gain = even + np.diag(fine.shape.shifts(shift)[::chiralities]), odd - even
    odd_share = transfer.restrict(basis.part(fine.lattice.halves[1])) if gain.any() else None
    unit = backend.to_device(np.eye(count, dtype=np.complex64))
    by_chirality = [
        backend.to_device(np.array([each, each.conj()], np.complex64)[:, :, None, :, None])
        for each in (constant, gain)
    ]

    def couple(values: Array, sites: Array) -> None:
        shares = backend.unload(odd_share, sites).swapaxes(1, 2) if odd_share else None
        for chirality in range(chiralities):
            own = slice(chirality * count, (chirality + 1) * count)
            added = by_chirality[0][chirality] * unit[:, None]
            if shares is not None:
                added = added + by_chirality[1][chirality] * shares[:, None, own, None]
            values[:, 0, :, own, :, own] += added

    def on_each(matrices: Matrices) -> Blocks:
        return {(copy, copy): matrices for copy in range(copies)}

    return _joined(lattice, on_each(links), copies), _joined(lattice, on_each(site), copies, couple)


def _of_dense(fine: CoarseOperator, transfer: Transfer, shift: complex) -> Projected:
    backend, basis, copies = fine.lattice.backend, transfer.basis, fine.shape.copies
    blocks, shifts = transfer.blocking.blocks(fine.stencil), fine.shape.shifts(shift)
    job = partial(Projection, basis, fine.halo.ghosts(basis.data), blocks, fine.link_weight)
    links = _split(fine.lattice, backend.multiply(fine.site_matrix, fine.hat_links), copies)
    site = _split(fine.lattice, fine.site_matrix, copies)
    for row, column in list(links):
        own = shifts[row * fine.shape.chiralities] if row == column else 0j
        found = backend.stencil_galerkin(job(own), links[row, column], site[row, column])
        links[row, column], site[row, column] = found
    return _joined(transfer.coarse, links, copies), _joined(transfer.coarse, site, copies)


def galerkin_of_copies(fine: Coarsenable, transfer: Transfer, shift: complex) -> Projected:
    """Y and X. The shift goes as `FieldShape.shifts` says."""
    if isinstance(fine, Coupled):
        return _of_coupled(fine, transfer, shift)
    assert isinstance(fine, CoarseOperator)
    return _of_dense(fine, transfer, shift)
