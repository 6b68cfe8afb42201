"""The hierarchy of the Python API. Every method that takes arrays is collective."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.records import Array, Field, HostArray, Precision
from mgsetup.lattice.covariant import CovariantShifts
from mgsetup.lattice.field import like
from mgsetup.lattice.gauge import checked_gauge
from mgsetup.library.agreement import agreed, public_call
from mgsetup.library.arrays import Batch, adopted, own_links
from mgsetup.library.changes import changed_action
from mgsetup.library.updating import updated
from mgsetup.multigrid.adjoint import adjoint_hierarchy
from mgsetup.multigrid.cycle import Cycle
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.multigrid.quarks import solve_quarks
from mgsetup.multigrid.solve import Solver, SolverName, fields_that_fit, sources_that_fit
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Embedding, Mirrored, Operator
from mgsetup.parallel.grid import spell
from mgsetup.workspace.fields import Workspace

MOST_AT_ONCE = 24
MAPPED_FIELDS = 24
"""Single-precision fine vectors: ample for what a cycle or an operator holds for a source."""


@dataclass(frozen=True, eq=False)
class Inversion:
    """`iterations` and `residual` have an entry for each source, or are numbers for one field."""

    field: Array
    iterations: Any
    residual: Any
    """The true |b − Dx| / |b|."""
    coarsest_iterations: int = 0
    """Of the whole call. Sources that are solved at once share theirs."""


class _Cycles:
    """Those of one target, each made when it is first needed."""

    def __init__(self, work: Workspace, target: int) -> None:
        self.work, self.point = work, work.action.targets[target]

    @cached_property
    def fine(self) -> Operator:
        return self.work.operator(0, self.point)

    @cached_property
    def plain(self) -> Cycle:
        return self.work.cycle_at(self.point)

    @cached_property
    def adjoint(self) -> Cycle:
        return self.work.action.fastest_cycle(adjoint_hierarchy(self.plain.hierarchy)[0])

    def _baseline(self, dagger: bool) -> Solver:
        fine = self.fine
        if dagger:
            fine = adjoint_hierarchy(Hierarchy([fine], [], False, []))[0].operators[0]
        return self.work.action.baseline(fine, self.point)

    def solver(self, name: SolverName, dagger: bool) -> tuple[Solver, HostArray | None]:
        """With the signs that `adjoint_hierarchy` gives."""
        if dagger and isinstance(self.fine, Embedding):
            return self.solver(name, False)[0], self.fine.quark_signs
        signs = self.fine.mirror_signs if dagger and isinstance(self.fine, Mirrored) else None
        solver = self.work.chosen(
            self.point,
            name,
            lambda: self.adjoint if dagger else self.plain,
            partial(self._baseline, dagger),
        )
        return solver, signs


def _checked_index(number: Any, count: int, name: str = "level") -> int:
    if not isinstance(number, Integral) or number not in range(count):
        raise InputError(f"{name} must be from 0 to {count - 1}, not {number}")
    return int(number)


def _checked_tolerance(tolerance: Any) -> float:
    if not isinstance(tolerance, Real) or not 1e-15 <= float(tolerance) < 1:
        raise InputError(f"tolerance must be between 1e-15 and 1, not {tolerance}")
    return float(tolerance)


class Multigrid:
    """A complete hierarchy, on one device for each rank. `build` and `load` make one.

    Fields have the shape that `shape` gives, or that with one more axis in front for a batch.
    A result is a new NumPy array, or a CuPy array if the argument was on the GPU.
    """

    def __init__(self, work: Workspace, target: int = 0) -> None:
        """Computes and loads nothing."""
        self._cycles, self._lattice = _Cycles(work, target), work.lattice()

    def __str__(self) -> str:
        """From the record, so that one rank may print it alone."""
        record = self._cycles.work.record
        sizes = [(record.layout(n).dims, record.field_shape(n)) for n in range(self.levels)]
        return "\n".join(
            f"level {level}: {spell(dims)}, {shape.components} components"
            for level, (dims, shape) in enumerate(sizes)
        )

    @property
    def levels(self) -> int:
        """The number of lattices, the finest included."""
        return len(self._cycles.work.record.levels) + 1

    @property
    def kappa(self) -> float | None:
        return self._cycles.point.get("kappa")

    @property
    def box(self) -> tuple[slice, ...]:
        """This rank's part of the lattice, as slices of (T, Z, Y, X)."""
        sides = zip(self._lattice.origin, self._lattice.local, strict=True)
        return tuple(slice(start, start + extent) for start, extent in sides)[::-1]

    def shape(self, level: int = 0) -> tuple[int, ...]:
        """(T, Z, Y, X, spin, colour) on level 0, and (T, Z, Y, X, chirality, vector) below."""
        work, level = self._cycles.work, _checked_index(level, self.levels)
        shape = work.record.field_shape(level) if level else work.action.quark_shape
        return (*work.lattice(level).shape, *shape.axes)

    def apply(self, field: Array, level: int = 0, *, dagger: bool = False) -> Array:
        """M or M† of a level. Level 0 computes in double precision."""
        with self._call():
            batch = self._received("apply", field, level, self.levels, dagger=dagger)
            operator = self._cycles.plain.hierarchy.operators[level] if level else self._cycles.fine
            operator = operator.at("double")

            def applied(source: Field) -> Field:
                out = like(operator.lattice, source)
                operator.apply(out, source, bool(dagger))
                return (
                    out if level else self._cycles.work.action.boundary.impose(self._lattice, out)
                )

            return self._map(applied, batch, level, operator.precision)

    def restrict(self, field: Array, level: int = 0) -> Array:
        """P†, from `level` to the next coarser one."""
        with self._call():
            batch = self._received("restrict", field, level, self.levels - 1)
            transfer = self._cycles.plain.hierarchy.transfers[level]
            return self._map(transfer.restrict, batch, level + 1)

    def prolong(self, field: Array, level: int = 0) -> Array:
        """P, from the next coarser level to `level`."""
        with self._call():
            batch = self._received("prolong", field, level, self.levels - 1, below=1)
            return self._map(self._cycles.plain.hierarchy.transfers[level].prolong, batch, level)

    def cycle(self, field: Array) -> Array:
        """One K-cycle, approximating M⁻¹ field. It is not linear, so use a flexible solver."""
        with self._call():
            batch, cycle = self._received("cycle", field, 0, 1), self._cycles.plain
            system = EvenOdd(cycle.hierarchy.operators[0])

            def cycled(source: Field) -> Field:
                reduced = system.reduce(source)
                return system.reconstruct(reduced, cycle(reduced.part(system.kept)))

            return self._map(cycled, batch, 0)

    def solve(self, field: Array, *, tolerance: float = 1e-10) -> Array:
        """M⁻¹ field, to this true relative residual. `invert` solves D = M / 2κ."""
        return self._solved("solve", field, tolerance).field

    def invert(
        self,
        b: Array,
        *,
        tolerance: float = 1e-10,
        guess: Array | None = None,
        dagger: bool = False,
        solver: SolverName = "auto",
    ) -> Inversion:
        """Solves D x = b or D† x = b, to this true relative residual."""
        normalisation = self._cycles.work.action.normalisation(self._cycles.point)
        return self._solved("invert", b, tolerance, guess, dagger, normalisation, solver)

    def covariant_shift(self, field: Array, direction: int) -> Array:
        """Uμ(x) ψ(x+μ) for directions 0 to 3, and Uμ(x−μ)† ψ(x−μ) for 4 to 7, in double precision.

        It takes the operator's links, but never fat ones, and its boundary phases. Fields have
        four spins or one.
        """
        work = self._cycles.work
        with self._call():
            with agreed(self._lattice.comm, "covariant_shift") as same:
                direction = _checked_index(direction, 8, "direction")
                shapes = dict.fromkeys([self.shape()[4:], (4, 3), (1, 3), (3,)])
                batch = Batch(field, "the field", self._lattice, *shapes)
                same.update(direction=direction, shape=batch.shape)
            shifts = CovariantShifts(work.unitary_gauge(), work.action.boundary)
            shifted = partial(shifts.shift, direction=direction)
            return self._map(shifted, batch, 0, "double", batch.axes)

    def update(
        self,
        links: Array | None = None,
        *,
        action: Mapping[str, Any] | None = None,
        refresh_steps: int = 0,
    ) -> None:
        """Takes new links, or new values for some keys of `[action]`. Nothing stored changes.

        The vectors are kept, or relaxed for so many steps. After an error, all is as it was.
        """
        lattice, work = self._lattice, self._cycles.work
        with self._call():
            with agreed(lattice.comm, "update") as same:
                if not isinstance(refresh_steps, Integral) or refresh_steps < 0:
                    raise InputError(f"refresh_steps must be 0, 1, 2, …, not {refresh_steps!r}")
                changes = {} if action is None else action
                new = changed_action(work.record.setup, self._cycles.point, changes)
                if links is not None:
                    links = self._own_links(links)
                same.update(action=new.effective_settings(), refresh_steps=int(refresh_steps))
                same.update(links="none" if links is None else "some")
            gauge = None if links is None else checked_gauge(lattice, links)
            cycles = _Cycles(updated(work, new, gauge, int(refresh_steps)), 0)
            cycles.work.prepare()
        self._cycles = cycles

    def _own_links(self, given: Array) -> Array:
        lattice = self._lattice
        links, shape = adopted(given, lattice.backend, "links"), (*lattice.shape, 4, 3, 3)
        if links.shape != shape:
            raise InputError(f"links must have the shape {shape}, not {links.shape}")
        return own_links(links, lattice.backend)

    def _call(self) -> AbstractContextManager[None]:
        return public_call(self._lattice.comm, self._lattice.backend)

    def _batch(self, field: Array, level: int, name: str = "") -> Batch:
        lattice, name = self._cycles.work.lattice(level), name or f"a field on level {level}"
        return Batch(field, name, lattice, self.shape(level)[4:])

    def _received(
        self, call: str, field: Array, level: int, levels: int, below: int = 0, dagger: bool = False
    ) -> Batch:
        with agreed(self._lattice.comm, call) as same:
            action, level = self._cycles.work.action, _checked_index(level, levels)
            if not level and action.quark_shape != action.shape:
                raise InputError(
                    f"level 0 of the kind {action.kind!r} has a fifth dimension, which your "
                    f"fields lack, so there is no {call} on it; use invert"
                )
            batch = self._batch(field, level + below)
            same.update(level=level, dagger=bool(dagger), shape=batch.shape)
        return batch

    def _parts(self, batch: Batch, room: int) -> Iterator[slice]:
        return batch.parts(max(1, min(MOST_AT_ONCE, room)))

    def _map(
        self,
        work: Callable[[Field], Field],
        batch: Batch,
        out_level: int,
        precision: Precision = "single",
        axes: tuple[int, ...] = (),
    ) -> Array:
        lattice = self._cycles.work.lattice(out_level)
        results = batch.results(lattice, axes or self.shape(out_level)[4:], precision)
        scales = batch.single_scales() if precision != "double" else None
        for part in self._parts(batch, fields_that_fit(self._cycles.fine) // MAPPED_FIELDS):
            scale = None if scales is None else scales[part, None]
            source = batch.field(part, precision, None if scale is None else 1 / scale)
            results.put(part, work(source), scale)
        return results.array

    def _solved(
        self,
        call: str,
        b: Array,
        tolerance: float,
        guess: Array | None = None,
        dagger: bool = False,
        normalisation: float | None = None,
        name: SolverName = "auto",
    ) -> Inversion:
        with self._call():
            with agreed(self._lattice.comm, call) as same:
                tolerance, sources = _checked_tolerance(tolerance), self._batch(b, 0)
                guesses = None if guess is None else self._batch(guess, 0, "the guess")
                if guesses is not None and guesses.shape != sources.shape:
                    raise InputError(f"guess has the shape {sources.shape}, not {guesses.shape}")
                same.update(tolerance=tolerance, dagger=bool(dagger), shape=sources.shape)
                if name not in get_args(SolverName):
                    raise InputError(
                        f'solver must be "auto", "multigrid" or "krylov", not {name!r:.60}'
                    )
                same.update(guess="none" if guess is None else "one", solver=name)
            solver, signs = self._cycles.solver(name, dagger)
            weights, boundary = signs, self._cycles.work.action.boundary
            if normalisation is not None:
                weights = normalisation * (np.ones(1) if signs is None else signs)
            results = sources.results(self._lattice, sources.axes, "double")
            iterations, residuals = np.zeros(len(sources), int), np.zeros(len(sources))
            coarsest = 0
            for part in self._parts(sources, sources_that_fit(solver)):
                start = None if guesses is None else guesses.field(part, "double", signs)
                source = sources.field(part, "double", weights)
                boundary.check_source(self._lattice, source, "the source")
                start = start and boundary.impose(self._lattice, start)
                solution = solve_quarks(solver, source, tolerance, start)
                results.put(part, boundary.impose(self._lattice, solution.layers[0]), signs)
                iterations[part], residuals[part] = solution.counts, solution.residuals
                coarsest += solution.coarsest_iterations
                del start, source, solution
            if sources.leading:
                return Inversion(results.array, iterations, residuals, coarsest)
            return Inversion(results.array, iterations.item(), residuals.item(), coarsest)
