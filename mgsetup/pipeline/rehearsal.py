"""Runs a set-up's stages on a back end that computes nothing, to learn which kernels they launch.

It reads no file, writes none, and calls no function of the user's.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Dims, Field, HostArray, Packer, Precision
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.geometry import Lattice
from mgsetup.measure.settings import Measure
from mgsetup.operators.protocol import Operator
from mgsetup.parallel.route import Arrival, Parcel, Route
from mgsetup.pipeline.memory import MemoryPlan
from mgsetup.solvers.state import IterationState
from mgsetup.stages.kind import Attempt, Remedy
from mgsetup.stages.registry import KINDS, stage_graph
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.shards import Slab
from mgsetup.workspace.arrays import LINK_AXES
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.progress import Reporter
from mgsetup.workspace.record import SetupRecord, Stage
from mgsetup.workspace.stopwatch import Stopwatch

T = TypeVar("T")


class _Echo:
    """The first of several ranks, of which the others do as it does."""

    rank = local_rank = 0
    local_size = 1

    def __init__(self, size: int, has_peers: bool) -> None:
        self.size, self._has_peers = size, has_peers

    def allgather(self, value: T) -> list[T]:
        return [value] * self.size

    def sum(self, values: HostArray) -> HostArray:
        return values

    def exchange(self, backend: Backend, sent: Parcel, received: Parcel) -> Callable[[], None]:
        return lambda: None

    def deliver(self, route: Route, packer: Packer, lasting: bool) -> Arrival:
        arrival = route.post(packer, self.exchange)
        return Arrival(arrival.ghost) if self._has_peers else arrival

    def after_failure(self) -> None:
        return None

    def together(self) -> AbstractContextManager[object]:
        return nullcontext()


class _StillStopwatch(Stopwatch):
    """No solver of a race is stopped before it has met all its kernels."""

    def computed(self) -> float:
        return 0.0


class _BlankWorkspace(Workspace):
    """Blank fields take the place of checkpoints, so a stage that fails does not stop the next."""

    link_defect = 0.0

    def blank_gauge(self) -> GaugeField:
        lattice, defect = self.lattice(), self.link_defect
        links = lattice.backend.empty((*lattice.shape, *LINK_AXES.values()), np.complex128)
        return GaugeField(lattice, links, defect, defect, is_open=self.action.boundary.is_open)

    def gauge(self, name: str | None = None) -> GaugeField:
        self.gauges.setdefault("gauge", self.blank_gauge())
        return super().gauge(name)

    def stored_vectors(self, level: int, needed: range | None = None) -> Field:
        lattice, components = self.lattice(level), self.record.layout(level).shape.components
        count = self.record.levels[level].vectors
        return lattice.backend.field(lattice.all, components, count, "single")


def _begin_writing(slabs: Mapping[str, Slab]) -> None:
    for slab in slabs.values():
        next(iter(slab.chunks), None)


class _Rehearsal:
    """The stages' `Context`."""

    remedy = Remedy.AS_TOLD

    def __init__(self, work: Workspace, gauge: GaugeField, memory: MemoryPlan) -> None:
        self.work, self.reporter, self._batches = work, Reporter(), memory.batches
        self.given_gauge: GaugeField | None = gauge
        self.stores = work.record.setup.checkpoints == "all"
        self.writes_behind = self.stores and not memory.in_place

    def resume(
        self, stage: Stage, operator: Operator, precision: Precision
    ) -> tuple[IterationState | None, Attempt]:
        return None, Attempt(self._batches[stage.level], [])

    def after_step(self, stage: Stage, state: IterationState, attempt: Attempt, step: int) -> None:
        pass

    def stop_if_asked(self, where: str) -> None:
        pass

    def stored_part(self, stage: Stage, key: str) -> Checkpoint | None:
        return None

    def store_part(
        self, stage: Stage, key: str, slabs: Mapping[str, Slab], figures: dict[str, Any]
    ) -> Checkpoint:
        _begin_writing(slabs)
        return Checkpoint(Path(), stage.directory, key)

    def judged(self, stage: Stage, iterations: float) -> dict[str, int]:
        return {}


def _plain_tables(table: Measure, is_raced: bool) -> Iterator[Measure]:
    """One source, from no file. Either solver may win a race."""
    source = "point" if table.file else table.source
    plain = {"source": source, "positions": None, "count": 1, "file": None, "function": None}
    solvers = ("multigrid", "krylov") if is_raced and table.solver == "auto" else (table.solver,)
    for solver in solvers:
        yield table.model_copy(update={**plain, "solver": solver, "name": f"{table.name}-{solver}"})


def _self_contained(record: SetupRecord) -> SetupRecord:
    """With every input made on the spot, which takes much the same kernels."""
    setup, is_raced = record.setup, record.setup.action.falls_back
    tables = tuple(plain for table in setup.measure for plain in _plain_tables(table, is_raced))
    setup = setup.model_copy(update={"measure": tables})
    levels = tuple(level.model_copy(update={"quda_file": None}) for level in record.levels)
    stages = tuple(stage_graph(setup, record.dims, levels, {"gauge": ""}))
    return SetupRecord.model_construct(
        setup=setup, dims=record.dims, levels=levels, sources={}, stages=stages
    )


def rehearse(
    record: SetupRecord, grid: Dims, memory: MemoryPlan, stand_in: Backend
) -> dict[str, str]:
    """Gives the stages that did not get to their end, each with the reason."""
    record, cut_short = _self_contained(record), dict[str, str]()
    # Halos that travel as messages take other kernels, and only the run finds out which it has.
    for has_peers in (True, False)[: prod(grid)]:
        ranks, forced = _Echo(prod(grid), has_peers), record.setup.forced_partition
        cut_short |= _rehearse_on(
            Lattice(record.dims, stand_in, ranks, grid, forced), record, memory
        )
    return cut_short


def _rehearse_on(lattice: Lattice, record: SetupRecord, memory: MemoryPlan) -> dict[str, str]:
    stand_in, cut_short = lattice.backend, {}
    work = _BlankWorkspace(record, lattice, None, ())
    work.stopwatch = _StillStopwatch(stand_in)
    work.link_defect = max(stand_in.link_defects(work.blank_gauge().links))
    context = _Rehearsal(work, work.blank_gauge(), memory)
    with warnings.catch_warnings(action="ignore"):
        for stage in record.stages:
            kind = KINDS[stage.kind]
            try:
                product = kind.compute(stage, context)
                if context.stores and not kind.is_result:
                    _begin_writing(product.slabs)
                if failure := product.diagnostics.get("failure"):
                    cut_short[stage.name] = failure
            except Exception as error:
                cut_short[stage.name] = f"{type(error).__name__}: {error}"
    return cut_short
