"""Measures the sources of one table at one mass, on the device. Every method is collective."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from mgsetup.actions.protocol import Point
from mgsetup.errors import ComputationError, InputError, NumericalError
from mgsetup.kernels.records import Array, Dims, Field, HostArray
from mgsetup.lattice.covariant import CovariantShifts, spatially_smeared
from mgsetup.lattice.field import copy_of, from_slabs, squared_norms, to_array
from mgsetup.lattice.noise import noise_key
from mgsetup.library.multigrid import Multigrid
from mgsetup.measure.contraction import contract
from mgsetup.measure.correlators import Contraction, quotients
from mgsetup.measure.function import SolvedSource, UserFunction, on_host
from mgsetup.measure.keys import propagator_key
from mgsetup.measure.places import Place
from mgsetup.measure.propagator import LAYER_ARRAYS, Propagator, propagator_of, shared_propagators
from mgsetup.measure.settings import AT_REST, Measure
from mgsetup.measure.sources import extended_source, point_source, source_indices
from mgsetup.multigrid.solve import MultiShift, Solver
from mgsetup.stages.kind import Context
from mgsetup.storage.errors import TruncatedError
from mgsetup.storage.formats.slab import Box
from mgsetup.storage.formats.source_file import source_slabs, source_vectors
from mgsetup.workspace.arrays import field_slab, read_field, slice_slab
from mgsetup.workspace.record import Stage

Layers = tuple[Field, ...]
Momentum = tuple[int, int, int]
Line = tuple[tuple[str, float], ...]
"""A quark's point of the action, as a key."""


def _line(point: Point) -> Line:
    return tuple(point.items())


@dataclass
class SharedSolve:
    """Of one source, for a table at several masses. The first that needs it makes it."""

    points: list[Point]
    solver: Solver | None = None
    found: dict[Line, Propagator] | None = None
    """Empty if they are better solved apart."""


class Measuring:
    def __init__(self, stage: Stage, table: Measure, context: Context) -> None:
        self._stage, self._table, self._context = stage, table, context
        self._work, self._action = context.work, context.work.action
        self._lattice, self._components = (
            context.work.lattice(),
            self._action.quark_shape.components,
        )
        self._quark = self._action.targets[stage.target]
        self._antiquark = self._action.targets[
            table.antiquark - 1 if table.antiquark else stage.target
        ]
        self._solver: dict[Line, Solver] = {}
        """The latest alone, as memory holds the operators of one mass."""
        self._shared = SharedSolve([])
        self._solves: list[tuple[int, float]] = []
        self.seconds = dict.fromkeys(("solve_seconds", "contraction_seconds"), 0.0)

    @contextmanager
    def _timing(self, account: str) -> Iterator[None]:
        before = self._work.stopwatch.seconds()
        yield
        self.seconds[account] += self._work.stopwatch.seconds() - before

    @cached_property
    def _shifts(self) -> CovariantShifts:
        stout = self._table.stout_steps or 0, self._table.stout_weight or 0
        return CovariantShifts(spatially_smeared(self._work.gauge(), *stout), self._action.boundary)

    def _smeared(self, field: Field, end: Literal["source", "sink"], keep: bool = False) -> Field:
        if not (smearing := self._table.smearing(end)):
            return field
        field = copy_of(self._lattice, field) if keep else field
        return self._shifts.smear(field, smearing["smear_steps"], smearing["smear_weight"])

    def _at_sink(self, layers: Layers, keep: bool = False) -> Layers:
        return self._smeared(layers[0], "sink", keep), *layers[1:]

    def _require_unchanged(self, name: str) -> None:
        source = self._work.record.sources[name]
        if not source.path.exists():
            raise InputError(f"{source.path} does not exist, and {self._stage.name} needs it")
        if not self._lattice.comm.allgather(source.is_unchanged())[0]:
            raise TruncatedError(f"{source.path} changed while this set-up was running")

    def _from_file(self) -> Field:
        lattice, axes, path = self._lattice, self._action.quark_shape.axes, self._table.file
        assert path
        self._require_unchanged(self._table.stage_name)
        with self._work.stopwatch.counting("load_seconds"):
            slabs = source_slabs(path, Box(lattice.origin, lattice.local), axes)
            vectors = source_vectors(path, lattice.dims, axes)
            field = from_slabs(lattice, slabs, self._components, vectors, "double")
        self._require_unchanged(self._table.stage_name)
        norms = squared_norms(lattice, field)
        if not (np.isfinite(norms).all() and norms.all()):
            raise InputError(f"{path} holds a source vector that is zero or not finite")
        self._action.boundary.check_source(lattice, field, str(path))
        return field

    def _source(
        self, place: Place, momentum: Momentum = AT_REST, alternating: Dims = (0, 0, 0, 0)
    ) -> Field:
        table, shared = self._table, (self._lattice, self._components, place.position)
        if table.source == "file":
            field = self._from_file()
        elif table.source == "point":
            field = point_source(*shared, range(self._components))
        else:
            stream = f"source/{self._work.record.stage('gauge').key}/{list(place.position)}"
            random = table.noise or "z4", noise_key(table.seed, stream, place.hit)
            drawn = random if table.source == "noise" else None
            field = extended_source(*shared, table.diluted, momentum, drawn, alternating)
            self._action.boundary.impose(self._lattice, field)
        return self._smeared(field, "source")

    def _solver_at(self, point: Point) -> Solver:
        if isinstance(self._shared.solver, MultiShift):
            return self._shared.solver.at(point)
        if _line(point) not in self._solver:
            self._solver.clear()
            with self._work.stopwatch.counting("load_seconds"):
                self._solver[_line(point)] = self._work.solver(point, self._table.solver)
        return self._solver[_line(point)]

    def _solved_together(self, point: Point, source: Field) -> Propagator | None:
        shared, tolerance = self._shared, self._table.tolerance
        if shared.points and shared.found is None:
            points = {_line(each): each for each in (*shared.points, self._antiquark)}
            scales = [self._action.normalisation(each) for each in points.values()]
            shared.solver, shared.found = (solver := self._solver_at(self._quark)), {}
            # Solved apart, a mass that fails is named, and the others are kept.
            with self._timing("solve_seconds"), suppress(NumericalError):
                solved = shared_propagators(solver, [*points.values()], scales, source, tolerance)
                shared.found = dict(zip(points, solved, strict=False))
        found = shared.found.get(_line(point)) if shared.found else None
        # Smearing would overwrite what another mass takes for its antiquark.
        return found and found._replace(layers=(copy_of(self._lattice, found.layers[0]),))

    def _solved(self, point: Point, source: Field) -> Propagator:
        solver = self._solver_at(point)
        with self._timing("solve_seconds"):
            try:
                scale = self._action.normalisation(point)
                found = propagator_of(solver, scale, source, self._table.tolerance)
            except ComputationError as error:
                at = ", ".join(f"{name} = {value:g}" for name, value in point.items())
                raise ComputationError(f"{self._stage.name}: at {at}, {error}") from error
        self._action.boundary.impose(self._lattice, found.layers[0])
        return found

    def _key(self, place: Place, point: Point) -> str:
        return propagator_key(self._stage.settings, place, self._action.key_settings(point, []))

    def _save(self, place: Place, point: Point, source: Field, found: Propagator) -> None:
        lattice, on_one_slice = self._lattice, "time" in self._table.diluted
        first = place.position[3] * on_one_slice
        slabs = {
            **{n: field_slab(lattice, f) for n, f in zip(LAYER_ARRAYS, found.layers, strict=False)},
            "source": slice_slab(lattice, source, first)
            if on_one_slice
            else field_slab(lattice, source),
        }
        figures = {
            "iterations": found.iterations,
            "residual": found.residual,
            "position": place.position,
            "first_slice": first,
        }
        self._context.store_part(self._stage, self._key(place, point), slabs, figures)

    def _propagator(self, place: Place, point: Point, source: Field) -> Layers:
        """A saved one, if any table has it. If wanted, it is saved for whichever target it is."""
        key, own, stages = self._key(place, point), self._stage, self._work.record.stages
        others = (s for s in stages if s.directory != own.directory and s.settings.get("save"))
        ours = self._context.stored_part(own, key)
        elsewhere = (self._context.stored_part(each, key) for each in others)
        if saved := ours or next(filter(None, elsewhere), None):
            figures, arrays = (manifest := saved.committed()).diagnostics, manifest.arrays
            with self._work.stopwatch.counting("load_seconds"):
                stored = [name for name in LAYER_ARRAYS if name in arrays]
                layers = tuple(read_field(saved, name, self._lattice, "double") for name in stored)
            found = Propagator(layers, figures["iterations"], figures["residual"])
        else:
            found = self._solved_together(point, source) or self._solved(point, source)
        if self._table.save and not ours and point in self._action.targets:
            self._save(place, point, source, found)
        self._solves.append((found.iterations, found.residual))
        return found.layers

    def save(self, place: Place) -> None:
        """The propagator alone, for a source whose results are stored."""
        if not self._context.stored_part(self._stage, self._key(place, self._quark)):
            self._propagator(place, self._quark, self._source(place))

    @cached_property
    def _function(self) -> UserFunction:
        assert self._table.function
        self._require_unchanged(self._table.function_source)
        return UserFunction(self._table.function, self._lattice)

    def _as_batch(self, field: Field) -> Array:
        batch = to_array(self._lattice, field).transpose(4, 0, 1, 2, 3, 5)
        return batch.reshape(*batch.shape[:5], *self._action.quark_shape.axes)

    def _called(self, place: Place, fields: Mapping[Line, Layers]) -> dict[str, HostArray]:
        lattice, own, other = self._lattice, _line(self._quark), _line(self._antiquark)
        quark, antiquark = self._as_batch(fields[own][0]), partial(self._as_batch, fields[other][0])

        def summed(values: Any) -> HostArray:
            return np.asarray(sum(lattice.comm.allgather(on_host(lattice, values))))

        solved = SolvedSource(
            quark, place.position, lattice.dims, self._table.tolerance, summed, antiquark
        )
        with self._work.stopwatch.counting("load_seconds"):
            solver = Multigrid(self._work, self._stage.target)
        return self._function(solved, solver)

    def _contracted(
        self, place: Place, each: Contraction, fields: list[Field], momenta: list[Momentum]
    ) -> dict[str, HostArray]:
        with self._timing("contraction_seconds"):
            boundary = self._action.boundary
            values = contract(self._lattice, each, fields, place.position, momenta, boundary)
        return dict(zip(each.names, values, strict=True))

    def _correlators(
        self, place: Place, contractions: list[Contraction], fields: Mapping[Line, Layers]
    ) -> dict[str, HostArray]:
        """A source that fills a slice must give each momentum and sign to one quark, by a solve."""
        momenta, is_extended = list(self._table.momenta), self._table.source in ("wall", "noise")
        found: dict[str, list[HostArray]] = {}
        for together in [[momentum] for momentum in momenta] if is_extended else [momenta]:
            moving = {} if is_extended and together != [AT_REST] else dict(fields)
            for each in contractions:
                first, *others = map(_line, each.quarks)
                known = {} if is_extended and any(each.alternating) else moving
                if first not in known:
                    source = self._source(place, together[0], each.alternating)
                    solved = self._solved(each.quarks[0], source)
                    self._solves.append((solved.iterations, solved.residual))
                    del source
                    known[first] = self._at_sink(solved.layers)
                    del solved
                factors = [known[first][each.layer], *(fields[line][each.layer] for line in others)]
                for name, values in self._contracted(place, each, factors, together).items():
                    found.setdefault(name, []).append(values)
                del factors, known
        joined = {name: np.concatenate(values) for name, values in found.items()}
        names = self._stage.settings["correlators"]
        joined |= quotients(names, self._action.correlators, joined)
        return {name: joined[name] for name in names}

    def results(self, place: Place, shared: SharedSolve) -> dict[str, HostArray]:
        """The arrays to store. `seconds` then holds this source's times."""
        self._shared = shared
        table, source = self._table, self._source(place)
        self._solves, self.seconds = [], dict.fromkeys(self.seconds, 0.0)
        indices = source_indices(self._components, table.diluted)
        if source.vectors != indices[0] * indices[1]:
            indices = 1, source.vectors
        names = list(self._stage.settings["correlators"])
        contractions = self._action.contractions(
            table, names, self._quark, self._antiquark, indices
        )
        points = [point for each in contractions for point in each.quarks]
        points += [self._antiquark] * bool(table.function)
        # The table's own mass comes last, and so stays in memory.
        others = dict.fromkeys(_line(point) for point in points if point != self._quark)
        lines = [*others, _line(self._quark)]
        fields = {line: self._propagator(place, dict(line), source) for line in lines}
        del source
        own = self._called(place, fields) if table.function else {}
        for line in lines if contractions else ():
            fields[line] = self._at_sink(fields[line], table.save)
        correlators = self._correlators(place, contractions, fields)
        self._shared = SharedSolve([])
        iterations, residual = map(max, zip(*self._solves, strict=True))
        return {
            **correlators,
            **{f"function_{name}": values for name, values in own.items()},
            "position": np.array(place.position),
            "iterations": np.array(iterations),
            "residual": np.array(residual),
        }
