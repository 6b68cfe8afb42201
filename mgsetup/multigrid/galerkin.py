"""Coarsening: the operator P†MP (direct) or P†A⁻¹MP (preconditioned)."""

from mgsetup.kernels.records import Matrices
from mgsetup.multigrid.transfer import Transfer
from mgsetup.operators.coarse import CoarseOperator, coarse_operator
from mgsetup.operators.protocol import Operator


def extra_twist(finer: Operator, mu_factor: float) -> float:
    """The weight of iγ5 that a level's `mu_factor` adds to X."""
    return finer.twist * (mu_factor - finer.mu_factor)


def coarsen(
    operator: Operator, transfer: Transfer, preconditioned: bool = True, mu_factor: float = 1
) -> tuple[CoarseOperator, Matrices]:
    """The coarse operator, and its Y, which only a checkpoint needs. Collective."""
    shift = 1j * extra_twist(operator, mu_factor)
    blocks = transfer.blocking.whole
    links, site_matrix = operator.galerkin(transfer.basis, blocks, preconditioned, shift)
    return coarse_operator(operator, transfer.coarse, links, site_matrix, mu_factor), links
