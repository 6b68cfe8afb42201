"""Coarsening: the operator P†MP (direct) or P†A⁻¹MP (preconditioned)."""

from mgsetup.kernels.records import Matrices
from mgsetup.lattice.halo import Halo
from mgsetup.multigrid.copies import galerkin_of_copies
from mgsetup.multigrid.transfer import Transfer
from mgsetup.operators.coarse import CoarseOperator, coarse_operator
from mgsetup.operators.protocol import Coarsenable


def coarsen(
    fine: Coarsenable, transfer: Transfer, preconditioned: bool = True, shift: complex = 0j
) -> tuple[CoarseOperator, Matrices]:
    """The coarse operator, and its Y, which only a checkpoint needs. Collective.

    An operator on several copies is always coarsened directly.
    """
    blocking, basis = transfer.blocking, transfer.basis
    if fine.shape.copies > 1:
        links, site_matrix = galerkin_of_copies(fine, transfer, shift)
    else:
        blocks = blocking.blocks(fine.stencil)
        links, site_matrix = fine.galerkin(basis, blocks, preconditioned, shift)
    # The host builds its tables while the device is still coarsening.
    halo = Halo(transfer.coarse, fine.stencil.coarsened(blocking.block))
    shape = fine.shape.coarsened(basis.vectors)
    return coarse_operator(halo, shape, fine.link_weight, links, site_matrix), links
