"""A session holds a set-up's fields on the device, and runs a stage when it is asked to."""

import platform
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from math import inf
from typing import Any

from mgsetup.errors import ComputationError, InputError, NumericalError, StoppedError
from mgsetup.kernels.records import Precision
from mgsetup.lattice.gauge import GaugeField
from mgsetup.operators.protocol import Operator
from mgsetup.pipeline import quality
from mgsetup.pipeline.committer import Committer
from mgsetup.pipeline.folder_lock import pooled_damage
from mgsetup.pipeline.memory import MemoryPlan
from mgsetup.pipeline.partials import Partials
from mgsetup.pipeline.repair import PoorVectorsError, Repair
from mgsetup.solvers.state import IterationState
from mgsetup.stages.kind import Attempt, Product, Remedy
from mgsetup.stages.registry import KINDS
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.folder import PROPAGATOR
from mgsetup.storage.manifest import Manifest, Provenance
from mgsetup.storage.shards import Slab
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.progress import Reporter
from mgsetup.workspace.record import GIVEN_UP, Stage, checkpoint_of, given_up


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("mgsetup", "numpy", "h5py", "numba", "cupy-cuda12x", "cupy-cuda13x"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


@dataclass
class Session:
    """Made by `local_session`. To its stages it is their `Context`. Every method is collective."""

    work: Workspace
    memory: MemoryPlan
    reporter: Reporter
    committer: Committer | None
    should_stop: Callable[[], bool]
    """This rank's own view: ranks must agree before they act on it."""
    given_gauge: GaugeField | None
    provenance: dict[str, Provenance]
    """Times and diagnostics of the stages that are made; a reused one's are its manifest."""

    def __post_init__(self) -> None:
        if self.work.record.setup.measure and not self.committer:
            raise InputError("measurements need an output folder for their results")
        self.stores = self.committer is not None and self.work.record.setup.checkpoints == "all"
        self.writes_behind = self.stores and not self.memory.in_place
        self._comm = self.work.lattice().comm
        self._repair = Repair(self.work, self.provenance)
        self._parts_in_writing: set[Checkpoint] = set()
        self.work.given_up |= {n: why for n, of in self.provenance.items() if (why := given_up(of))}

    @property
    def remedy(self) -> Remedy:
        return self._repair.remedy

    @property
    def remaining(self) -> list[str]:
        return [each.name for each in self.work.record.stages if each.name not in self.provenance]

    def run(self, name: str | None = None) -> None:
        """Makes what this stage still lacks, and commits it; without a name, all that is left."""
        record = self.work.record
        needed = record.steps_to(name) if name else [stage.name for stage in record.stages]
        while due := next((each for each in needed if each not in self.provenance), None):
            try:
                self.provenance[due] = self._compute(record.stage(due))
            except PoorVectorsError as poor:
                self.reporter.note(str(poor))
                for outdated in self._repair.escalate():
                    self.provenance.pop(outdated, None)
                    self.reporter.stage(outdated, status="pending", fraction=0.0, detail="")
        if name and self.committer:
            self.committer.wait()

    def _product(self, stage: Stage) -> Product:
        """An action that falls back can do without any part of its hierarchy."""
        work, kind = self.work, KINDS[stage.kind]
        try:
            return kind.compute(stage, self)
        except NumericalError as error:
            of_hierarchy = kind.sets_up and stage.name not in work.record.needed_for("ghost")
            if not (work.action.falls_back and of_hierarchy):
                raise
            reason = str(error)
        if reason in work.given_up.values():
            summary = f"given up with {reason.partition(':')[0]}"
        else:
            cause = reason.removeprefix(f"{stage.name}: ")
            reason, summary = f"{stage.name}: {cause}", f"given up: {cause}"
        work.given_up[stage.name] = reason
        remedy = {"remedy": int(self.remedy)} if self.remedy else {}
        return Product({}, {GIVEN_UP: reason, **remedy}, summary)

    def _compute(self, stage: Stage) -> Provenance:
        work, reporter, committer = self.work, self.reporter, self.committer
        kind, lattice, memory = KINDS[stage.kind], work.lattice(), self.memory
        self.stop_if_asked(f"before {stage.name}")
        reporter.stage(stage.name, status="running", detail="")
        work.stopwatch.lap()
        waits = memory.in_place or (memory.waits_to_solve and not kind.sets_up)
        if committer and self.stores and (waits or kind.is_result):
            with work.stopwatch.counting("load_seconds"):
                committer.wait()
        product = self._product(stage)
        times = work.stopwatch.lap()
        if source := work.record.sources.get(stage.name):
            product.diagnostics["source"] = source.model_dump(mode="json")
        provenance = Provenance.model_validate(times).model_copy(
            update={
                "settings": stage.settings,
                **self._circumstances(),
                "seed": product.seed,
                "peak_bytes": max(self._comm.allgather(lattice.backend.peak_bytes())),
                "diagnostics": {"summary": product.summary, **product.diagnostics},
            }
        )
        status = "writing" if committer else "computed"
        reporter.stage(stage.name, status=status, fraction=1.0, detail=product.summary, **times)

        def committed(manifest: Manifest) -> None:
            size, seconds = manifest.size, manifest.write_seconds
            reporter.stage(stage.name, status="computed", bytes=size, write_seconds=seconds)

        if committer:
            checkpoint = checkpoint_of(committer.folder, stage)
            alone = kind.is_result or not product.slabs
            committer.submit(stage, checkpoint, product.slabs, provenance, committed, alone)
        if failure := product.diagnostics.get("failure"):
            raise ComputationError(f"{stage.name}: {failure}")
        return provenance

    def stop_if_asked(self, where: str) -> None:
        if any(self._comm.allgather(self.should_stop())):
            raise StoppedError(f"stopped {where}; run again to continue")

    def stored_part(self, stage: Stage, key: str) -> Checkpoint | None:
        assert self.committer
        part = self.committer.folder.checkpoint(stage.directory, key)
        with self.work.stopwatch.counting("load_seconds"):
            if part in self._parts_in_writing:
                self.committer.wait()
                self._comm.allgather(None)
                self._parts_in_writing.clear()
            return None if pooled_damage(self._comm, part) else part

    def store_part(
        self, stage: Stage, key: str, slabs: Mapping[str, Slab], figures: dict[str, Any]
    ) -> Checkpoint:
        assert self.committer
        part = self.committer.folder.checkpoint(stage.directory, key)
        if holds_fields := key.endswith(PROPAGATOR):
            # Or a slow disk would let them pile up on the device.
            with self.work.stopwatch.counting("load_seconds"):
                self.committer.wait()
        provenance = Provenance(**self._circumstances(), diagnostics=figures)
        self.committer.submit(stage, part, slabs, provenance, alone=not holds_fields)
        self._parts_in_writing.add(part)
        return part

    def _circumstances(self) -> dict[str, Any]:
        lattice = self.work.lattice()
        device = {"backend": lattice.backend.name, "device": lattice.backend.description}
        return {"versions": _versions(), **device, "grid": lattice.grid}

    def _fresh_iterations(self, stage: Stage) -> int | None:
        """From a set-up that is not stored, and for which ours makes room if it can."""
        work, record = self.work, quality.fresh_record(self.work.record)
        self.reporter.stage(stage.name, detail="comparing with fresh vectors")
        if self.stores:
            work.forget(-1)
        fresh = Workspace(record, work.lattice(), None, ())
        fresh.gauges[record.stage("ghost").inputs[0]] = work.gauge()
        made = dict.fromkeys(record.needed_for("ghost"), Provenance())
        session = Session(fresh, self.memory, Reporter(), None, self.should_stop, None, made)
        # One of several ranks cannot leave the others, as it would for want of memory.
        failures = (ComputationError, *([MemoryError] if self._comm.size == 1 else []))
        with suppress(*failures), work.stopwatch.counting("diagnostic_seconds"):
            session.run(stage.name)
            return quality.multigrid_iterations(made[stage.name].diagnostics)
        return None

    def judged(self, stage: Stage, iterations: float) -> dict[str, int]:
        if self.committer and quality.needs_comparing(self.work.record, iterations, self.remedy):
            self.committer.wait()
            self._comm.allgather(None)
        fresh = self._repair.fresh_iterations(stage, iterations, self._fresh_iterations)
        figures = {"fresh_iterations": fresh} if fresh else {}
        if iterations < inf:
            raced = {"solver": "multigrid"} if self.work.action.falls_back else {}
            self.reporter.note(
                *quality.complaint(stage.name, {"iterations": iterations, **figures, **raced})
            )
        return figures

    def resume(
        self, stage: Stage, operator: Operator, precision: Precision
    ) -> tuple[IterationState | None, Attempt]:
        batch, found = self.memory.batches[stage.level], None
        if self.committer and self.stores:
            self._partials = Partials(stage, operator, self.committer)
            with self.work.stopwatch.counting("load_seconds"):
                found = self._partials.load(batch, precision)
        self._saved = time.monotonic()
        return found or (None, Attempt(batch, []))

    def after_step(self, stage: Stage, state: IterationState, attempt: Attempt, step: int) -> None:
        if not self.committer:
            return
        self.committer.check()
        if not self.stores:
            self.stop_if_asked(f"in {stage.name}")
            return
        due = time.monotonic() - self._saved >= self.work.record.setup.checkpoint_seconds
        stop, due = map(any, zip(*self._comm.allgather((self.should_stop(), due)), strict=True))
        if stop or due:
            with self.work.stopwatch.counting("load_seconds"):
                self._partials.save(state, attempt)
            self._saved = time.monotonic()
        if stop:
            raise StoppedError(f"stopped in {stage.name} at step {step}; run again to continue")
