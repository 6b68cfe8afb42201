"""Solves M x = b to a true residual. Every function is collective.

A solver works on the even-odd system, at its operator's precision, one pass at a time. After each
pass the true residual of the full system is taken in double precision.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from mgsetup.errors import ComputationError, NotConvergedError
from mgsetup.kernels.records import Field, HostArray, vector_site_bytes
from mgsetup.lattice.field import combine, like, ratio, squared_norms
from mgsetup.lattice.noise import noise, noise_key
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Accuracy, Operator
from mgsetup.parallel.comm import available_memory

MOST_ITERATIONS = 1000
PASS_MARGIN = 0.8
"""A pass aims at this share of the tolerance."""
SOLUTION_FIELDS = 5
"""Single-precision full-lattice vectors, beside the solver's."""

SolverName = Literal["auto", "multigrid", "krylov"]
"""`auto` is multigrid, unless the action falls back to its baseline."""
Pass = Callable[[Field, HostArray], tuple[Field, list[HostArray], HostArray]]
"""(source, tolerances) of the even-odd system in its own form. It gives a rough solution, each
vector's |r|/|b| after every step, and the steps that each needed."""
Watch = Callable[[list[float]], None]
"""It is given the largest relative residual after each iteration so far, and may raise."""


class Solver(Protocol):
    operator: Operator
    fields: int
    """The single-precision full-lattice vectors that it usually holds for a source."""
    patience: int
    """It may take so many times `MOST_ITERATIONS`."""

    @property
    def coarsest_iterations(self) -> int:
        """Of all its solves so far."""

    def passes(self, vectors: int) -> Pass:
        """For one solve, of which each pass is given the residual that the last one left."""


class Baseline(Solver, Protocol):
    """It needs no hierarchy."""

    watch: Watch | None
    """Called at each true residual of CG's first pass, which is usually the only one."""


class Guarded:
    """A `Solver` that hands over to another for good, once it has failed."""

    def __init__(self, first: Solver, instead: Callable[[str], Solver]) -> None:
        """`instead` is told what went wrong."""
        self.instead: Callable[[str], Solver] | None = instead
        self.take(first)

    def take(self, solver: Solver) -> None:
        self._solver, self.operator = solver, solver.operator
        self.fields, self.patience = solver.fields, solver.patience

    @property
    def coarsest_iterations(self) -> int:
        return self._solver.coarsest_iterations

    def passes(self, vectors: int) -> Pass:
        return self._solver.passes(vectors)


@dataclass(frozen=True, eq=False)
class Solution:
    x: Field
    residuals: HostArray
    """Each vector's true |b − Mx| / |b|."""
    counts: HostArray
    """The iterations that each vector needed."""
    history: list[float]
    """The largest relative residual after each iteration."""
    coarsest_iterations: int

    @property
    def residual(self) -> float:
        return float(self.residuals.max())

    @property
    def iterations(self) -> int:
        return len(self.history)


@runtime_checkable
class MultiShift(Solver, Protocol):
    """It can also solve at several points of its action at once."""

    def at(self, point: Mapping[str, float]) -> Solver:
        """Itself at another point, for next to nothing."""

    def shares(self, points: Sequence[Mapping[str, float]], source: Field) -> bool:
        """Whether that fits in memory, and is faster than one point after another."""

    def solutions(
        self, points: Sequence[Mapping[str, float]], source: Field, tolerance: float
    ) -> list[Solution]:
        """Each as `solve` would give it."""


def steps_needed(history: Sequence[HostArray], wanted: HostArray) -> HostArray:
    """The last result of a `Pass`, from the one before it."""
    unfinished = np.reshape(history, (-1, len(wanted))) > wanted
    needed: HostArray = np.minimum(unfinished.sum(axis=0) + 1, len(history))
    return needed


def fields_that_fit(operator: Operator) -> int:
    """Single-precision full-lattice vectors."""
    lattice = operator.lattice
    free = available_memory(lattice.backend, lattice.comm)
    site = vector_site_bytes(operator.shape.components, lattice.backend.lowest_precision == "half")
    return int(0.9 * free) // (lattice.volume * site)


def sources_that_fit(solver: Solver) -> int:
    return fields_that_fit(solver.operator) // (SOLUTION_FIELDS + solver.fields)


def solve(
    solver: Solver, source: Field, tolerance: float = 1e-10, guess: Field | None = None
) -> Solution:
    """`source` is in double precision, on all sites. Each vector may have any size.

    The solution takes the place of `guess`.
    """
    try:
        return _solve_scaled(solver, source, tolerance, guess)
    except ComputationError as error:
        if not (isinstance(solver, Guarded) and solver.instead):
            raise
        instead, solver.instead, failure = solver.instead, None, str(error)
    solver.take(instead(failure))
    return _solve_scaled(solver, source, tolerance, None)


def _solve_scaled(solver: Solver, source: Field, tolerance: float, guess: Field | None) -> Solution:
    lattice = solver.operator.lattice
    with np.errstate(all="ignore"):
        norms = squared_norms(lattice, source)
    scales = np.select([norms < 1e-200, norms < 1e200], [2.0**600, 1], 2.0**-600)
    if np.all(scales == 1):
        return _solve(solver, source, norms, tolerance, guess)
    source = combine(lattice, like(lattice, source), (scales, source))
    if guess is not None:
        # Scaled up, a guess that does not suit a tiny source would overflow.
        with np.errstate(all="ignore"):
            suits = (scales <= 1) | (squared_norms(lattice, guess) < 1e-100)
        combine(lattice, guess, (scales * suits, guess))
    solution = _solve(solver, source, squared_norms(lattice, source), tolerance, guess)
    combine(lattice, solution.x, (1 / scales, solution.x))
    return solution


def _true_residual(operator: Operator, out: Field, source: Field, x: Field) -> HostArray:
    """Sets out = source − M x, and gives its squared norms."""
    operator.at("double").apply(out, x)
    combine(operator.lattice, out, (1, source), (-1, out))
    return squared_norms(operator.lattice, out)


def _start(
    operator: Operator, source: Field, source_norms: HostArray, guess: Field | None
) -> tuple[Field, Field, HostArray]:
    """x, its residual, and that one's squared norms. A guess worse than none is set to zero."""
    lattice = operator.lattice
    if guess is None:
        lattice.backend.zero(x := like(lattice, source))
        return x, source, source_norms
    with np.errstate(all="ignore"):
        norms = _true_residual(operator, residual := like(lattice, source), source, guess)
        helps = norms < source_norms
    if not helps.all():
        combine(lattice, guess, (1.0 * helps, guess))
        norms = _true_residual(operator, residual, source, guess)
    return guess, residual, norms


def _solve(
    solver: Solver, source: Field, source_norms: HostArray, tolerance: float, guess: Field | None
) -> Solution:
    """For sources whose squares neither underflow nor overflow."""
    operator = solver.operator
    lattice, system = operator.lattice, EvenOdd(operator)
    one_pass, most_iterations = solver.passes(source.vectors), solver.patience * MOST_ITERATIONS
    x, residual, norms = _start(operator, source, source_norms, guess)
    relative = np.sqrt(ratio(norms, source_norms))
    # A guess that is good enough comes back as it is.
    open_at_first, counts = relative > tolerance, np.zeros(source.vectors, int)
    history: list[float] = []
    best, stalls, coarsest_before = np.inf, 0, solver.coarsest_iterations
    while not relative.max() <= tolerance:
        best, stalls = (relative.max(), 0) if relative.max() < 0.99 * best else (best, stalls + 1)
        if stalls == 3 or len(history) >= most_iterations or not np.isfinite(relative).all():
            raise NotConvergedError(
                f"the solve stopped at a residual of {relative.max():.1e} after {len(history)} "
                f"iterations, short of {tolerance:.1e}"
            )
        # Unit residuals stay within single precision's range whatever the source's scale.
        lengths = open_at_first * relative * np.sqrt(source_norms)
        unit = like(lattice, source, precision=operator.precision)
        combine(lattice, unit, (ratio(np.ones_like(lengths), lengths), residual))
        reduced = system.reduce(unit)
        del residual, unit
        wanted = PASS_MARGIN * tolerance / np.maximum(relative, PASS_MARGIN * tolerance)
        correction, steps, needed = one_pass(system.to_own_form(reduced.part(system.kept)), wanted)
        counts += needed * (relative > tolerance)
        history += [float((step * relative).max()) for step in steps]
        combine(lattice, x, (1, x), (lengths, system.reconstruct(reduced, correction)))
        del reduced, correction
        residual = like(lattice, source)
        relative = np.sqrt(ratio(_true_residual(operator, residual, source, x), source_norms))
    return Solution(x, relative, counts, history, solver.coarsest_iterations - coarsest_before)


def random_source(operator: Operator, seed: int = 0, vectors: int = 1) -> Field:
    """Noise on the kept parity and zero elsewhere: a random source for the even-odd system."""
    lattice, key = operator.lattice, noise_key(seed, "source")
    source = noise(lattice, lattice.all, operator.shape.components, range(vectors), "double", key)
    if eliminated := EvenOdd(operator).eliminated:
        lattice.backend.zero(source.part(eliminated))
    return source


def build_links(operator: Operator, *accuracies: Accuracy) -> None:
    """They are made on first use, which must come before a batch is sized or a solve is timed."""
    lattice, components = operator.lattice, operator.shape.components
    for each in map(operator.at, accuracies):
        lattice.backend.zero(
            probe := lattice.backend.field(lattice.all, components, 1, each.precision)
        )
        each.apply(like(lattice, probe), probe)
