"""Solves for the fields that users give and get, which an `Embedding` must first extend."""

from typing import NamedTuple

from mgsetup.kernels.records import Field, HostArray
from mgsetup.multigrid.krylov import Krylov
from mgsetup.multigrid.solve import Solver, solve
from mgsetup.operators.protocol import Embedding

LEAST_GUESS_TOLERANCE = 1e-14


class Quarks(NamedTuple):
    layers: tuple[Field, ...]
    """See `Embedding.quark_fields`. Other operators have only the first."""
    residuals: HostArray
    counts: HostArray
    iterations: int
    coarsest_iterations: int
    """These four are those of the operator's own system: see `Solution`."""


def solve_quarks(
    solver: Solver, source: Field, tolerance: float, guess: Field | None = None
) -> Quarks:
    """As `solve`. Collective."""
    operator = solver.operator
    if isinstance(operator, Embedding):
        closely = max(tolerance / 10, LEAST_GUESS_TOLERANCE)
        guess = guess and operator.embedded_guess(
            source, guess, lambda easy, right: solve(Krylov(easy), right, closely).x
        )
        source = operator.embedded(source)
    found = solve(solver, source, tolerance, guess)
    layers = operator.quark_fields(found.x) if isinstance(operator, Embedding) else (found.x,)
    return Quarks(
        layers, found.residuals, found.counts, found.iterations, found.coarsest_iterations
    )
