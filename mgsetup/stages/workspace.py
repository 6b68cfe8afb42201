"""The fields of a set-up on the device. Each is loaded or rebuilt when it is first asked for.

Operators are held for one mass at a time. Every method is collective.
"""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from mgsetup.actions.wilson import WilsonAction, wilson_operator
from mgsetup.comm import Communicator, SingleRank
from mgsetup.config import Point
from mgsetup.config_levels import fitting_grid
from mgsetup.errors import ComputationError, InputError
from mgsetup.gauge import GaugeField, checked_gauge
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Dims, Field, Matrices
from mgsetup.lattice import Lattice
from mgsetup.multigrid.galerkin import coarsen
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.multigrid.transfer import Transfer, build_transfer
from mgsetup.operators.coarse import CoarseOperator, coarse_operator
from mgsetup.operators.protocol import Operator
from mgsetup.stages.arrays import read_field, read_links, read_matrices
from mgsetup.stages.graph import stage_name
from mgsetup.stages.record import SetupRecord, checkpoint_of, read_record, stage_states
from mgsetup.stages.stopwatch import Stopwatch
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.folder import Folder


def fine_lattice(record: SetupRecord, backend: Backend, comm: Communicator, grid: Dims) -> Lattice:
    """Collective."""
    names = comm.allgather(backend.name)
    if len(set(names)) > 1:
        raise InputError(
            f"rank {names.index('cuda')} has a GPU and rank {names.index('cpu')} has none; "
            "give every rank a GPU, or use --backend cpu"
        )
    return Lattice(record.dims, backend, comm, grid, record.setup.forced_partition)


class Workspace:
    def __init__(
        self, record: SetupRecord, lattice: Lattice, folder: Folder | None, stored: Collection[str]
    ) -> None:
        """`stored` names the stages whose checkpoints may be loaded."""
        self.record = record
        self.folder = folder
        self.stopwatch = Stopwatch(lattice.backend)
        self.gauges: dict[str, GaugeField] = {}
        self.new_vectors: dict[int, Field] = {}
        self.transfers: dict[int, Transfer] = {}
        self._stored = stored
        self._lattices = [lattice]
        self._point: Point | None = None
        self._operators: dict[int, Operator] = {}
        self._loading = partial(self.stopwatch.counting, "load_seconds")

    def checkpoint(self, name: str) -> Checkpoint:
        if self.folder is None:
            raise ComputationError(f"{name} is no longer in memory, and there is no output folder")
        return checkpoint_of(self.folder, self.record.stage(name))

    def lattice(self, level: int = 0) -> Lattice:
        if level - 1 in self.transfers:
            return self.transfers[level - 1].coarse
        while len(self._lattices) <= level:
            block = self.record.levels[len(self._lattices) - 1].block
            self._lattices.append(self._lattices[-1].coarsened(block))
        return self._lattices[level]

    def gauge(self, name: str | None = None) -> GaugeField:
        """The links of the stage `gauge` or `smear`; by default those that the operator uses."""
        name = name or self.record.stage("ghost").inputs[0]
        if name not in self.gauges:
            with self._loading():
                links = read_links(self.checkpoint(name), self.lattice())
                self.gauges[name] = checked_gauge(self.lattice(), links)
        return self.gauges[name]

    def stored_vectors(self, level: int) -> Field:
        """A fresh copy from the checkpoint, which the caller may overwrite."""
        with self._loading():
            checkpoint = self.checkpoint(stage_name("null", level))
            return read_field(checkpoint, "vectors", self.lattice(level))

    def transfer(self, level: int) -> Transfer:
        if level not in self.transfers:
            with self._loading():
                vectors, block = self.stored_vectors(level), self.record.levels[level].block
                self.transfers[level] = build_transfer(self.lattice(level), vectors, block, True)
        return self.transfers[level]

    def operator(self, level: int, point: Point) -> Operator:
        if point != self._point:
            self._point, self._operators = point, {}
        if level not in self._operators:
            if level == 0:
                self._operators[0] = self._fine_operator(point)
            elif name := self._stored_coarse_stage(level - 1, point):
                self._operators[level] = self._load_operator(level, point, name)
            else:
                self.coarsen(level - 1, point)
        return self._operators[level]

    def coarsen(self, level: int, point: Point) -> tuple[CoarseOperator, Matrices]:
        """Computes the operator below `level`, and also returns its Y."""
        finer, mu_factor = self.operator(level, point), self.record.levels[level].mu_factor
        operator, links = coarsen(finer, self.transfer(level), self._preconditioned, mu_factor)
        self._operators[level + 1] = operator
        return operator, links

    def hierarchy(self, target: int = 0) -> Hierarchy:
        """The complete hierarchy of one of `Setup.targets`, counted from 0."""
        point, levels = self.record.setup.targets[target], len(self.record.levels)
        transfers = [self.transfer(level) for level in range(levels)]
        operators = [self.operator(level, point) for level in range(levels + 1)]
        return Hierarchy(operators, transfers, self._preconditioned)

    @property
    def _preconditioned(self) -> bool:
        return self.record.setup.coarsening == "preconditioned"

    def _fine_operator(self, point: Point) -> Operator:
        setup = self.record.setup
        with self._loading():
            action = WilsonAction(**setup.action.at(point), links=setup.links)
            return wilson_operator(self.gauge(), action)

    def _stored_coarse_stage(self, level: int, point: Point) -> str | None:
        targets = self.record.setup.targets
        name = stage_name("coarse", level, targets.index(point)) if point in targets else None
        return name if name in self._stored else None

    def _load_operator(self, level: int, point: Point, name: str) -> Operator:
        lattice, mu_factor = self.lattice(level), self.record.levels[level - 1].mu_factor
        with self._loading():
            links, site = (read_matrices(self.checkpoint(name), array, lattice) for array in "YX")
            return coarse_operator(self.operator(0, point), lattice, links, site, mu_factor)


def open_workspace(
    path: Path,
    backend: Backend,
    comm: Communicator | None = None,
    grid: Dims | None = None,
    target: int = 0,
) -> Workspace:
    """A folder whose hierarchy for this target is complete. Fields are checked as they load."""
    folder, comm = Folder(path), comm or SingleRank()
    record = read_record(folder)
    states = stage_states(folder, record)
    for each in states:
        kind = each.stage.kind
        needed = each.stage.target == target if kind == "coarse" else kind != "verify"
        if needed and not each.reusable:
            raise ComputationError(
                f"{each.stage.name} is {each.state} ({each.reason}); "
                f"`mgsetup run` completes the set-up in {path}"
            )
    grid = fitting_grid(record.dims, record.levels, comm.size, grid)
    stored = [each.stage.name for each in states if each.state == "done"]
    return Workspace(record, fine_lattice(record, backend, comm, grid), folder, stored)
