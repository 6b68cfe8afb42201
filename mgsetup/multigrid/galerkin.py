"""Coarsening: the operator P†MP (direct), P†A⁻¹MP (preconditioned) or P†M̂†M̂P (squared)."""

from mgsetup.kernels.records import Matrices
from mgsetup.lattice.halo import Halo
from mgsetup.multigrid.copies import galerkin_of_copies
from mgsetup.multigrid.probing import WaveWatch, probed
from mgsetup.multigrid.transfer import Transfer
from mgsetup.operators.coarse import CoarseOperator, coarse_operator
from mgsetup.operators.protocol import Coarsenable, Projectable


def coarsen(
    fine: Coarsenable,
    transfer: Transfer,
    preconditioned: bool = True,
    shift: complex = 0j,
    watch: WaveWatch = lambda done, waves: None,
) -> tuple[CoarseOperator, Matrices]:
    """The coarse operator, and its Y, which only a checkpoint needs. Collective.

    `preconditioned` does not apply to a shape that `coarsens_directly`.
    """
    blocking, basis = transfer.blocking, transfer.basis
    stencil = fine.stencil.coarsened(blocking.block)
    if not isinstance(fine, Projectable):
        links, site_matrix = probed(fine, transfer, stencil, watch)
    elif fine.shape.copies > 1:
        links, site_matrix = galerkin_of_copies(fine, transfer, shift)
    else:
        blocks = blocking.blocks(fine.stencil)
        links, site_matrix = fine.galerkin(basis, blocks, preconditioned, shift)
    # The host builds its tables while the device is still coarsening.
    halo = Halo(transfer.coarse, stencil)
    shape = fine.shape.coarsened(basis.vectors)
    return coarse_operator(halo, shape, fine.link_weight, links, site_matrix), links
