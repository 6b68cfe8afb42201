"""What a set-up folder holds, and how each of its stages stands. Needs no device.

The record has all that later commands need, so a folder works without its set-up file or sources.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mgsetup.config import Setup
from mgsetup.config_levels import FullLevel, level_dims
from mgsetup.errors import InputError
from mgsetup.kernels.records import SPINOR, Dims
from mgsetup.stages.graph import Stage
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.documents import Document, read_document
from mgsetup.storage.errors import DamageError
from mgsetup.storage.folder import Folder
from mgsetup.storage.manifest import Manifest


class Source(Document):
    """Content from outside the folder, as it was when it was hashed."""

    path: Path
    digest: str
    size: int = 0
    mtime_ns: int = 0

    def is_unchanged(self) -> bool:
        """Judged by size and time alone."""
        try:
            now = self.path.stat()
        except OSError:
            return False
        return (now.st_size, now.st_mtime_ns) == (self.size, self.mtime_ns)


class SetupRecord(Document):
    """`mgsetup.json`: the settings of the latest run."""

    setup: Setup
    """Without its `output`, which is wherever the record lies."""
    dims: Dims
    levels: tuple[FullLevel, ...]
    sources: dict[str, Source]
    """By the name of the stage that reads each."""
    stages: tuple[Stage, ...]

    def stage(self, name: str) -> Stage:
        return next(stage for stage in self.stages if stage.name == name)

    def field_shape(self, level: int) -> tuple[Dims, int]:
        """A level's lattice, and the components of a vector at each of its sites."""
        components = 2 * self.levels[level - 1].vectors if level else SPINOR
        return level_dims(self.dims, self.levels)[level], components

    def target_index(self, number: int) -> int:
        """From the number that users give, which counts from 1."""
        if not 1 <= number <= len(self.setup.targets):
            raise InputError(f"target {number} is not among 1 to {len(self.setup.targets)}")
        return number - 1


def checkpoint_of(folder: Folder, stage: Stage) -> Checkpoint:
    return folder.checkpoint(stage.directory, stage.key)


def read_record(folder: Folder) -> SetupRecord:
    if folder.path.is_file():
        raise InputError(f"{folder.path} is a file; name the set-up's output folder")
    record = read_document(folder.record_path, SetupRecord)
    if record is None:
        problem = (
            f"it has no {folder.record_path.name}" if folder.path.is_dir() else "no such folder"
        )
        raise InputError(f"{folder.path} is not a set-up folder: {problem}")
    return record


def earlier_record(folder: Folder | None) -> SetupRecord | None:
    """The record if there is a sound one. A run needs none, since keys find the checkpoints."""
    with suppress(DamageError):
        return read_document(folder.record_path, SetupRecord) if folder else None
    return None


State = Literal["done", "dropped", "missing", "partial", "stale", "damaged", "failed"]


@dataclass(frozen=True)
class StageState:
    stage: Stage
    state: State
    reason: str = ""
    manifest: Manifest | None = None

    @property
    def reusable(self) -> bool:
        return self.state in ("done", "dropped")


def _earlier_manifests(folder: Folder, stage: Stage) -> Iterator[Manifest]:
    for checkpoint in folder.checkpoints():
        if checkpoint.stage == stage.directory and not checkpoint.is_partial:
            with suppress(DamageError):
                if manifest := checkpoint.manifest():
                    yield manifest


def _absent(folder: Folder, stage: Stage, record: SetupRecord) -> StageState:
    if folder.partials(stage.directory, stage.key):
        return StageState(stage, "partial", "saved part-way")
    current = {each.key for each in record.stages}
    others = [each for each in _earlier_manifests(folder, stage) if each.key not in current]
    if not others:
        return StageState(stage, "missing", "not computed yet")
    old = max(others, key=lambda manifest: manifest.created).settings
    changes = [
        f"{name} changed from {old.get(name)} to {stage.settings.get(name)}"
        for name in {**stage.settings, **old}
        if old.get(name) != stage.settings.get(name)
    ]
    return StageState(stage, "stale", "; ".join(changes) or f"{' or '.join(stage.inputs)} changed")


def _state(
    folder: Folder,
    stage: Stage,
    record: SetupRecord,
    before: dict[str, StageState],
    damage: Callable[[Checkpoint], list[str]],
) -> StageState:
    checkpoint = checkpoint_of(folder, stage)
    try:
        manifest = checkpoint.manifest()
    except DamageError as error:
        return StageState(stage, "damaged", str(error))
    if manifest is None:
        return _absent(folder, stage, record)
    if not manifest.dropped and (findings := damage(checkpoint)):
        return StageState(stage, "damaged", "; ".join(findings), manifest)
    for name in stage.inputs:
        source = before[name]
        if not (source.reusable and source.manifest):
            return StageState(stage, "stale", f"{name} must be computed first", manifest)
        if manifest.inputs[source.stage.directory].content != source.manifest.content:
            return StageState(stage, "stale", f"{name} has been computed anew since", manifest)
    if broken := [name for name, earlier in before.items() if earlier.state == "damaged"]:
        return StageState(stage, "stale", f"{broken[0]} is damaged", manifest)
    if failure := manifest.diagnostics.get("failure"):
        return StageState(stage, "failed", failure, manifest)
    return StageState(stage, "dropped" if manifest.dropped else "done", "", manifest)


def stage_states(
    folder: Folder,
    record: SetupRecord,
    damage: Callable[[Checkpoint], list[str]] = lambda checkpoint: checkpoint.damage(deep=False),
) -> list[StageState]:
    """Each stage in running order. Safe beside a run. By default no field is read."""
    states: dict[str, StageState] = {}
    for stage in record.stages:
        states[stage.name] = _state(folder, stage, record, states, damage)
    return list(states.values())


def work_to_do(states: list[StageState]) -> dict[str, str]:
    """The stages that a run computes, each with the reason.

    Any further work may need any earlier field, so it brings back the dropped ones.
    """
    work: dict[str, str] = {}
    if not all(each.reusable for each in states):
        for each in states:
            if each.state != "done":
                work[each.stage.name] = each.reason or "its fields were dropped"
            elif redone := [name for name in each.stage.inputs if name in work]:
                work[each.stage.name] = f"{redone[0]} must be computed first"
    return work
