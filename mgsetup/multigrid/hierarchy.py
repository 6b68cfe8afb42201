"""A multigrid hierarchy: a list of levels."""

from collections.abc import Sequence
from dataclasses import dataclass

from mgsetup.multigrid.deflation import Modes
from mgsetup.multigrid.transfer import Transfer
from mgsetup.operators.protocol import Operator


@dataclass(frozen=True, eq=False)
class Hierarchy:
    operators: Sequence[Operator]
    """From the finest level to the coarsest."""
    transfers: Sequence[Transfer]
    preconditioned: bool
    """Whether the coarse operators stand for A⁻¹M, not M."""
    shifts: Sequence[complex]
    """What each coarsening added to that."""
    modes: Modes | None = None
    """Those that deflate the coarsest level."""
