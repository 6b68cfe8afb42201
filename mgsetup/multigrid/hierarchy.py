"""A multigrid hierarchy: a list of levels, and the K-cycle over them. Everything is collective."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mgsetup.field import like
from mgsetup.grid import spell
from mgsetup.kernels.records import Field
from mgsetup.multigrid.transfer import Transfer
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.gcr import gcr
from mgsetup.solvers.minimal_residual import minimal_residual

SMOOTHING_STEPS = 8
COARSE_TOLERANCE = 0.25
COARSE_STEPS = 16
COARSEST_STEPS = 32


@dataclass(frozen=True, eq=False)
class Hierarchy:
    operators: Sequence[Operator]
    """From the finest level to the coarsest."""
    transfers: Sequence[Transfer]
    preconditioned: bool = True
    """Whether the coarse operators stand for A⁻¹M, not M."""

    def __str__(self) -> str:
        return "\n".join(
            f"level {level}: {spell(operator.lattice.dims)}, {operator.components} components"
            for level, operator in enumerate(self.operators)
        )

    @cached_property
    def _rough(self) -> list[EvenOdd]:
        return [EvenOdd(operator.at("mixed")) for operator in self.operators]

    def cycle(self, residual: Field, level: int = 0) -> Field:
        """Approximately (1 − K)⁻¹ residual: coarse correction, then smoothing."""
        system, transfer = self._rough[level], self.transfers[level]
        weighted = residual
        if not self.preconditioned:
            weighted = like(system.lattice, residual)
            system.operator.diagonal(weighted, residual)
        coarse = self._coarse_solve(transfer.restrict(weighted), level + 1)
        correction = transfer.prolong(coarse, system.kept)
        remaining = system.iterate(correction, 1, [(1, residual), (-1, correction)])
        return minimal_residual(
            system.lattice, system.iterate, remaining, SMOOTHING_STEPS, add_to=correction
        )

    def _coarse_solve(self, source: Field, level: int) -> Field:
        system = self._rough[level]
        reduced = system.reduce(source)
        kept = reduced.part(system.kept)
        if level == len(self.transfers):
            solution = minimal_residual(
                system.lattice, system.iterate, kept, COARSEST_STEPS, COARSE_TOLERANCE
            )
        else:
            solution, _ = gcr(
                system.lattice,
                system.apply_symmetric,
                lambda residual: self.cycle(residual, level),
                kept,
                COARSE_TOLERANCE,
                COARSE_STEPS,
            )
        return system.reconstruct(reduced, solution)
