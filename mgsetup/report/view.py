"""A set-up folder as it stands now, read from its manifests. Safe beside a run."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from mgsetup.errors import InputError
from mgsetup.jobs.failure import Failure
from mgsetup.pipeline.quality import complaint
from mgsetup.pipeline.reuse import StageState, stage_states
from mgsetup.stages.registry import KINDS
from mgsetup.storage.documents import read_quietly
from mgsetup.storage.folder import Folder
from mgsetup.storage.manifest import Manifest
from mgsetup.workspace.progress import JobStatus, StageStatus
from mgsetup.workspace.record import SetupRecord, Stage, read_record


@dataclass(frozen=True)
class StageView:
    stage: Stage
    state: str
    """That of a `StageState`, or "running". Any stage can have failed."""
    reason: str
    manifest: Manifest | None
    sites: int
    """Those of the stage's level."""

    @property
    def figures(self) -> dict[str, Any]:
        """What the stage measured, unless that belongs to inputs that have since changed."""
        found = self.manifest.diagnostics if self.manifest else {}
        own_failure = self.state == "failed" and "failure" in found
        return found if self.state in ("done", "dropped") or own_failure else {}

    @property
    def sites_per_second(self) -> float | None:
        """Counting each site once for every vector and iteration that passes over it."""
        if not (self.manifest and self.manifest.seconds) or self.stage.label:
            return None
        figures = self.manifest.diagnostics
        passes = self.stage.settings.get("vectors", 1) * figures.get("iterations", 1)
        return float(self.sites * passes / figures.get("solve_seconds", self.manifest.seconds))

    @property
    def write_bytes_per_second(self) -> float | None:
        stored = self.manifest
        if not (stored and stored.write_seconds):
            return None
        return (stored.size - stored.part_bytes) / stored.write_seconds

    def facts(self) -> dict[str, Any]:
        return {
            "name": self.stage.name,
            "state": self.state,
            "reason": self.reason,
            "key": self.stage.key,
            "seconds": self.manifest and self.manifest.seconds,
            "sites_per_second": self.sites_per_second,
            "bytes": self.manifest and self.manifest.size,
            "write_bytes_per_second": self.write_bytes_per_second,
            "summary": self.figures.get("summary", ""),
        }


@dataclass(frozen=True)
class SetupView:
    folder: Folder
    record: SetupRecord
    stages: list[StageView]
    running: bool
    failure: Failure | None
    notes: list[str]

    def stage(self, name: str) -> StageView:
        for each in self.stages:
            if each.stage.name == name:
                return each
        names = ", ".join(each.stage.name for each in self.stages)
        raise InputError(f"{self.folder.path} has no stage {name!r}; there are {names}")

    def of_kind(self, kind: str) -> list[StageView]:
        return [each for each in self.stages if each.stage.kind == kind]

    @property
    def state(self) -> str:
        states = {each.state for each in self.stages}
        if self.running:
            return "running"
        if states <= {"done", "dropped"}:
            return "verified"
        if "damaged" in states:
            return "damaged"
        if "failed" in states or (self.failure and self.failure.kind != "interrupted"):
            return "failed"
        return "unfinished"

    @property
    def problem(self) -> str:
        """Why the set-up is not verified, if anything went wrong."""
        if self.state in ("running", "verified"):
            return ""
        causes = [
            f"{each.stage.name}: {each.reason.removeprefix(f'{each.stage.name}: ')}"
            for each in self.stages
            if each.state in ("damaged", "failed")
        ]
        return "; ".join(causes) or (self.failure.message if self.failure else "")

    @property
    def setup_seconds(self) -> float:
        """Computing the hierarchy, whichever run did it. Verifying is no part of that."""
        return sum(
            s.manifest.seconds for s in self.stages if s.manifest and KINDS[s.stage.kind].sets_up
        )

    @property
    def size(self) -> int:
        return sum(each.manifest.size for each in self.stages if each.manifest)

    @property
    def devices(self) -> str:
        return "; ".join(dict.fromkeys(s.manifest.device for s in self.stages if s.manifest))

    @property
    def slowest_solve(self) -> dict[str, Any]:
        """The figures of the verify stage with the most iterations; empty until all have solved."""
        solves = [each.figures for each in self.of_kind("verify")]
        if not all("iterations" in solve for solve in solves):
            return {}
        return max(solves, key=lambda solve: solve["iterations"])

    def facts(self) -> dict[str, Any]:
        return {
            "kind": "setup",
            "path": self.folder.path,
            "state": self.state,
            "problem": self.problem,
            "notes": self.notes,
            "dims": self.record.dims,
            "plaquette": self.stage("gauge").figures.get("plaquette"),
            "levels": [level.model_dump(exclude={"effort"}) for level in self.record.levels],
            "setup_seconds": self.setup_seconds,
            "bytes": self.size,
            "iterations": self.slowest_solve.get("iterations"),
            "stages": [each.facts() for each in self.stages],
        }


def _stage_view(
    found: StageState, record: SetupRecord, job: StageStatus | None, failure: Failure | None
) -> StageView:
    """`job` is the stage as a live job has it, or as the job that ended in `failure` left it."""
    state, reason = str(found.state), found.reason
    if job and job.status in ("running", "writing") and not found.reusable:
        if failure:
            state, reason = "failed", failure.message
        elif job.status == "writing":
            state, reason = "running", "writing its checkpoint"
        else:
            state, reason = "running", f"{job.fraction:.0%}, {job.detail}".removesuffix(", ")
    sites = prod(record.layout(found.stage.level).dims)
    return StageView(found.stage, state, reason, found.manifest, sites)


def _latest_job(folder: Folder, running: bool) -> tuple[dict[str, StageStatus], Failure | None]:
    """What it says of its stages counts only while it lives, or if it failed."""
    status = read_quietly(folder.status_path, JobStatus)
    failure = None if running else read_quietly(folder.error_path, Failure)
    if failure and failure.kind == "busy":
        failure = None
    if status and (
        running or (failure and failure.kind != "interrupted" and failure.job == status.job)
    ):
        return {each.name: each for each in status.stages}, failure
    return {}, failure


def read_view(path: Path, record: SetupRecord | None = None) -> SetupView:
    """Judges the folder against `record`; by default, against the settings of its latest run."""
    folder, is_latest = Folder(path), record is None
    record = record or read_record(folder)
    running = folder.is_busy()
    job, failure = _latest_job(folder, running) if is_latest else ({}, None)
    stages = [
        _stage_view(each, record, job.get(each.stage.name), failure)
        for each in stage_states(folder, record)
    ]
    notes = [
        f"{source.path} has been modified since it was read; if its content is new, "
        f"a run starts again from {name}"
        for name, source in record.sources.items()
        if source.size and source.path.is_file() and not source.is_unchanged()
    ]
    for each in stages:
        notes += complaint(each.stage.name, each.figures) if each.stage.kind == "verify" else []
    return SetupView(folder, record, stages, running, failure, notes)
