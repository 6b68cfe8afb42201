"""The fields of a set-up on the device. Each is loaded or rebuilt when it is first asked for.

Operators are held for one mass at a time. Every method is collective.
"""

import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from mgsetup.actions.protocol import Action, Point
from mgsetup.errors import ComputationError, NumericalError
from mgsetup.kernels.records import Field, Matrices
from mgsetup.lattice.fat_links import FatLinks, fat_links
from mgsetup.lattice.gauge import GaugeField, checked_gauge
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.halo import Halo
from mgsetup.lattice.noise import noise_key
from mgsetup.multigrid.cycle import Cycle
from mgsetup.multigrid.deflation import FoundModes, Modes, lowest_modes, mode_space
from mgsetup.multigrid.galerkin import coarsen
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.multigrid.probing import WaveWatch
from mgsetup.multigrid.race import Race, race
from mgsetup.multigrid.solve import Guarded, Solver, SolverName, random_source
from mgsetup.multigrid.transfer import Transfer, build_transfer
from mgsetup.operators.coarse import CoarseOperator, coarse_operator
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Coarsenable, Retunable
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.documents import fingerprint
from mgsetup.storage.errors import DroppedError
from mgsetup.storage.folder import Folder
from mgsetup.workspace.arrays import read_field, read_links, read_matrices, read_rows
from mgsetup.workspace.parities import is_split, missing_parity, read_parities
from mgsetup.workspace.record import SetupRecord, Stage, checkpoint_of
from mgsetup.workspace.stopwatch import Stopwatch


class Workspace:
    def __init__(
        self, record: SetupRecord, lattice: Lattice, folder: Folder | None, stored: Collection[str]
    ) -> None:
        """`stored` names the stages whose checkpoints may be loaded."""
        self.record, self.action, self.folder = record, record.setup.action, folder
        self.stopwatch = Stopwatch(lattice.backend)
        self.gauges: dict[str, GaugeField] = {}
        self.new_vectors: dict[int, Field] = {}
        self.transfers: dict[int, Transfer] = {}
        self.given_up: dict[str, str] = {}
        """Why stages have no fields, by name. Asking for those raises `NumericalError`."""
        self.warn: Callable[[str], None] = warnings.warn
        self._stored = stored
        self._lattice = lattice
        self._point: Point | None = None
        self._operators: dict[int, Coarsenable] = {}
        self._modes: dict[int, Modes] = {}
        self._fallbacks: dict[str, str] = {}
        """The races' verdicts, by `_operator_key`."""
        self._template: Retunable | None = None
        """A branch's latest fine operator, from which it makes the next."""
        self._preconditioned = record.setup.coarsening == "preconditioned"
        self._loading = partial(self.stopwatch.counting, "load_seconds")

    def branch(self, action: Action, gauges: dict[str, GaugeField] | None = None) -> "Workspace":
        """One with the same vectors, and by default the same links. Its changes stay its own."""
        setup = self.record.setup.model_copy(update={"action": action})
        record = self.record.model_copy(update={"setup": setup})
        other = Workspace(record, self._lattice, self.folder, ())
        if self.action.rebuilds_parity:
            self.transfer(0)  # Loading takes our own links and action, which the branch may lack.
        other.gauges, other.transfers = gauges or dict(self.gauges), dict(self.transfers)
        of_vectors = {each.name for each in record.stages if each.kind in ("null", "transfer")}
        other.given_up = {name: why for name, why in self.given_up.items() if name in of_vectors}
        with self._tolerating():
            point = self._point
            if point and action.shape == self.action.shape and (modes := self.modes(point)):
                other._modes = {0: modes}
        fine, point = self._operators.get(0), action.targets[0]
        is_alike = action.key_settings(point, []) == self.action.key_settings(point, [])
        if is_alike and not gauges and isinstance(fine, Retunable):
            other._template = fine
        # All verdicts go along, since a program may take turns among its quarks.
        for each in self.action.targets if self.action.falls_back else ():
            self._known_fallback(each)
        other._fallbacks = dict(self._fallbacks)
        return other

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        """For a hierarchy that the action can do without. The first solve tells of the error."""
        with suppress(*[NumericalError] * self.action.falls_back):
            yield

    def _require(self, kind: str, level: int, target: int = 0) -> None:
        if self.given_up and (why := self.given_up.get(self.record.find(kind, level, target).name)):
            raise NumericalError(why)

    def checkpoint(self, stage: Stage) -> Checkpoint:
        if self.folder is None:
            raise ComputationError(f"{stage.name} has left memory, and there is no output folder")
        return checkpoint_of(self.folder, stage)

    def forget(self, level: int, outdated: Collection[str] = ()) -> None:
        """Frees the transfers from this level on, and the operators below it; with −1, all."""
        self.transfers = {number: each for number, each in self.transfers.items() if number < level}
        self._operators = {n: each for n, each in self._operators.items() if n <= level}
        self._stored, self._modes = set(self._stored) - set(outdated), {}
        self.given_up = {name: why for name, why in self.given_up.items() if name not in outdated}

    def lattice(self, level: int = 0) -> Lattice:
        if level == 0:
            return self._lattice
        return self.lattice(level - 1).coarsened(self.record.levels[level - 1].block)

    def gauge(self, name: str | None = None) -> GaugeField:
        """The links of `gauge` or of a link stage; by default those that the operator uses."""
        name = name or ["gauge", *self.action.link_stages][-1]
        if name not in self.gauges:
            with self._loading():
                checkpoint, lattice = self.checkpoint(self.record.stage(name)), self.lattice()
                read = partial(read_links, checkpoint, lattice)
                if name == "fat":
                    self.gauges[name] = fat_links(lattice, read("fat"), read("long"))
                else:
                    self.gauges[name] = checked_gauge(lattice, read())
        return self.gauges[name]

    def unitary_gauge(self) -> GaugeField:
        """The operator's links, or those from which its fat links were made."""
        return self.gauge("gauge") if isinstance(last := self.gauge(), FatLinks) else last

    def stored_vectors(self, level: int, needed: range | None = None) -> Field:
        """A fresh copy from the checkpoint, which the caller may overwrite.

        If only some sites are `needed`, the others may be zero.
        """
        self._require("null", level)
        with self._loading():
            checkpoint = self.checkpoint(self.record.find("null", level))
            manifest, lattice = checkpoint.committed(), self.lattice(level)
            sites = self.record.layout(level).shape.vector_sites(lattice)
            if not is_split(manifest):
                return read_field(checkpoint, "vectors", lattice, sites=sites)
            vectors, missing = read_parities(checkpoint, lattice, sites), missing_parity(manifest)
            if missing is not None and (needed or sites) != lattice.halves[1 - missing]:
                EvenOdd(self._vectors_operator()).complete(vectors)
            return vectors

    def _vectors_operator(self) -> Coarsenable:
        """The fine one where the vectors were made. Those of another point stay as they are."""
        setup = self.record.setup
        if self._point in (None, setup.vector_point):
            return self.operator(0, setup.vector_point)
        return self.action.operator(self.gauge(), setup.vector_point, setup.links)

    def orthonormalise(self, level: int, vectors: Field, in_place: bool) -> Transfer:
        shape, block = self.record.layout(level).shape, self.record.levels[level].block
        if level in self.transfers:
            # New vectors get a new race wherever the old ones have lost.
            self._modes = {}
            self._fallbacks = {key: "" for key, why in self._fallbacks.items() if not why}
        transfer = build_transfer(self.lattice(level), shape, vectors, block, in_place)
        # No projection of links needs such a V, and it is most of the memory.
        self.transfers[level] = transfer.narrowed() if shape.is_squared else transfer
        return self.transfers[level]

    def transfer(self, level: int) -> Transfer:
        if level not in self.transfers:
            self._require("transfer", level)
            with self._loading():
                self.orthonormalise(level, self.stored_vectors(level), in_place=True)
        return self.transfers[level]

    def operator(self, level: int, point: Point) -> Coarsenable:
        if point != self._point:
            self._point, self._operators = point, {}
        if level not in self._operators:
            if level and point in self.action.targets:
                self._require("coarse", level - 1, self.action.targets.index(point))
            if level == 0 and self._template:
                self._operators[0] = self._template = self._template.retuned(point)
            elif level == 0:
                with self._loading():
                    links = self.record.setup.links
                    self._operators[0] = self.action.operator(self.gauge(), point, links)
            elif stage := self._stored_stage("coarse", level - 1, point):
                self._operators[level] = self._load_operator(stage, point)
            else:
                self.coarsen(level - 1, point)
        return self._operators[level]

    def coarsen(
        self, level: int, point: Point, watch: WaveWatch = lambda done, waves: None
    ) -> tuple[CoarseOperator, Matrices]:
        """Computes the operator below `level`, and also returns its Y."""
        finer, shift = self.operator(level, point), self._shift(level, point)
        operator, links = coarsen(finer, self.transfer(level), self._preconditioned, shift, watch)
        self._operators[level + 1] = operator
        return operator, links

    def find_modes(
        self, target: int, watch: Callable[[int], None] = lambda converged: None
    ) -> FoundModes:
        levels, key = self.record.levels, noise_key(0, "deflate")
        coarsest = self.operator(len(levels), self.action.targets[target])
        found = lowest_modes(coarsest, levels[-1].deflate, key, watch)
        self._modes[target] = found.modes
        return found

    def modes(self, point: Point) -> Modes | None:
        """A point that is no target takes those of the first target with its mass."""
        if not self.record.levels[-1].deflate:
            return None
        shared = [[each.get(name) == point[name] for name in point] for each in self.action.targets]
        self._require("deflate", 0, target := shared.index(max(shared)))
        stage = self._stored_stage("deflate", 0, self.action.targets[target])
        if stage and target not in self._modes:
            space = mode_space(self.operator(len(self.record.levels), point))
            with self._loading(), suppress(DroppedError):
                self._modes[target] = Modes(
                    space, read_rows(self.checkpoint(stage), "modes", space)
                )
        return self._modes.get(target) or self.find_modes(target).modes

    def cycle(self, target: int = 0, yardstick: bool = False) -> Cycle:
        """On the complete hierarchy of one of `Action.targets`, counted from 0."""
        return self.cycle_at(self.action.targets[target], yardstick)

    def cycle_at(self, point: Point, yardstick: bool = False) -> Cycle:
        """Also for a point that is no target. It stays whole when another is asked for.

        The `yardstick` judges the vectors alone, so it deflates nothing.
        """
        levels = range(len(self.record.levels))
        transfers = [self.transfer(level) for level in levels]
        operators = [self.operator(level, point) for level in (*levels, len(levels))]
        shifts = [self._shift(level, point) for level in levels]
        modes = None if yardstick else self.modes(point)
        preconditioned = self._preconditioned and not self.action.shape.coarsens_directly
        hierarchy = Hierarchy(operators, transfers, preconditioned, shifts, modes)
        return (self.action.cycle if yardstick else self.action.fastest_cycle)(hierarchy)

    def prepare(self, target: int = 0) -> None:
        """Loads or builds all that solves need, so that what is amiss shows now."""
        with self._tolerating():
            self.cycle(target)
        self.operator(0, self.action.targets[target])

    def solver(self, point: Point, name: SolverName, yardstick: bool = False) -> Solver:
        return self.chosen(
            point,
            "multigrid" if yardstick and name == "auto" else name,
            partial(self.cycle_at, point, yardstick),
            lambda: self.action.baseline(self.operator(0, point), point),
        )

    def chosen(
        self,
        point: Point,
        name: SolverName,
        multigrid: Callable[[], Solver],
        baseline: Callable[[], Solver],
    ) -> Solver:
        """Makes the one that `name` stands for."""
        if name != "auto" or not self.action.falls_back:
            return baseline() if name == "krylov" else multigrid()

        def instead(failure: str) -> Solver:
            self._fallbacks[self._operator_key(point)] = reason = f"multigrid fails: {failure}"
            self.warn(f"solving by CG, since {reason}")
            return baseline()

        try:
            return baseline() if self.fallback(point) else Guarded(multigrid(), instead)
        except NumericalError as error:
            return instead(str(error))

    def race(self, point: Point, objection: str = "") -> Race:
        """Settles what `auto` stands for. An objection to the hierarchy keeps it from starting."""

        def cycle() -> Cycle:
            if objection:
                raise NumericalError(objection)
            return self.cycle_at(point)

        operator = self.operator(0, point)
        baseline = self.action.baseline(operator, point)
        outcome = race(cycle, baseline, partial(random_source, operator), self.stopwatch.computed)
        self._fallbacks[self._operator_key(point)] = outcome.fallback
        return outcome

    def fallback(self, point: Point) -> str:
        """Why `auto` solves without the hierarchy, if it does. A point that is new runs a race."""
        if not self.action.falls_back:
            return ""
        if (known := self._known_fallback(point)) is not None:
            return known
        if reason := self.race(point).fallback:
            self.warn(f"solving by CG, since {reason}")
        return reason

    def _operator_key(self, point: Point) -> str:
        return fingerprint(self.action.key_settings(point, []))

    def _known_fallback(self, point: Point) -> str | None:
        key, stage = self._operator_key(point), self._stored_stage("verify", 0, point)
        if key not in self._fallbacks and stage:
            manifest = self.checkpoint(stage).manifest()
            if manifest and "solver" in (figures := manifest.diagnostics):
                self._fallbacks[key] = figures.get("fallback", "")
        return self._fallbacks.get(key)

    def _shift(self, level: int, point: Point) -> complex:
        return self.action.coarse_shift(point, self.record.levels[: level + 1])

    def _stored_stage(self, kind: str, level: int, point: Point) -> Stage | None:
        targets = self.action.targets
        stage = point in targets and self.record.find(kind, level, targets.index(point))
        return stage if stage and stage.name in self._stored else None

    def _load_operator(self, stage: Stage, point: Point) -> CoarseOperator:
        shape, stencil = (
            self.record.field_shape(stage.level + 1),
            self.record.layout(stage.level + 1).stencil,
        )
        lattice = self.lattice(stage.level + 1)
        with self._loading():
            links, site = (read_matrices(self.checkpoint(stage), array, lattice) for array in "YX")
            weight = self.operator(0, point).link_weight
            return coarse_operator(Halo(lattice, stencil), shape, weight, links, site)
