"""How each stage of a folder stands, and so what a run may reuse. Needs no device."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mgsetup.config.levels import full_levels
from mgsetup.config.setup import Setup
from mgsetup.errors import ComputationError, InputError
from mgsetup.stages.registry import KINDS, hierarchy_stages, part_keys, stage_graph
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.errors import DamageError, FormatError
from mgsetup.storage.folder import SOURCE, Folder
from mgsetup.storage.manifest import Manifest
from mgsetup.workspace.record import SetupRecord, Stage, checkpoint_of, read_record


@dataclass(frozen=True)
class StageState:
    stage: Stage
    state: Literal["done", "dropped", "missing", "partial", "stale", "damaged", "failed"]
    reason: str = ""
    manifest: Manifest | None = None

    @property
    def reusable(self) -> bool:
        return self.state in ("done", "dropped")


def _earlier_manifests(folder: Folder, stage: Stage) -> Iterator[Manifest]:
    for checkpoint in folder.checkpoints(stage.directory):
        if "-" not in checkpoint.key:  # Neither part-way nor a part.
            with suppress(DamageError):
                if manifest := checkpoint.manifest():
                    yield manifest


def _absent(folder: Folder, stage: Stage, record: SetupRecord) -> StageState:
    if folder.partials(stage.directory, stage.key):
        return StageState(stage, "partial", "saved part-way")
    parts = [folder.checkpoint(stage.directory, key) for key in part_keys(stage)]
    results = [part for part in parts if part.key.endswith(SOURCE)]
    if stored := sum(bool(part.own_files()) for part in results):
        return StageState(stage, "partial", f"{stored} of {len(results)} sources are stored")
    current = {each.key for each in record.stages}
    others = [each for each in _earlier_manifests(folder, stage) if each.key not in current]
    if not others:
        return StageState(stage, "missing", "not computed yet")
    old = max(others, key=lambda manifest: manifest.created).settings
    changes = [
        f"{name} changed from {old.get(name)!s:.200} to {stage.settings.get(name)!s:.200}"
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
    for key in part_keys(stage):
        if findings := damage(folder.checkpoint(stage.directory, key)):
            return StageState(stage, "damaged", "; ".join(findings), manifest)
    if KINDS[stage.kind].is_result:
        return StageState(stage, "done", "", manifest)
    if objection := KINDS[stage.kind].objection(record.setup, manifest.diagnostics):
        return StageState(stage, "stale", objection, manifest)
    for name in stage.inputs:
        source = before[name]
        if not (source.reusable and source.manifest):
            return StageState(stage, "stale", f"{name} must be computed first", manifest)
        if manifest.inputs[source.stage.directory].content != source.manifest.content:
            return StageState(stage, "stale", f"{name} has been computed anew since", manifest)
    if broken := hierarchy_stages(s.stage for s in before.values() if s.state == "damaged"):
        return StageState(stage, "stale", f"{broken[0].name} is damaged", manifest)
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


def work_to_do(states: list[StageState], restore: bool = False) -> dict[str, str]:
    """The stages that a run computes, each with the reason.

    Any further work may need any earlier field, so it brings back the dropped ones.
    """
    work, changed = dict[str, str](), set[str]()
    if restore or not all(each.reusable for each in states):
        for each in states:
            name, redone = each.stage.name, [name for name in each.stage.inputs if name in changed]
            if each.state != "done":
                work[name] = each.reason or "its fields were dropped"
            elif redone:
                work[name] = f"{redone[0]} must be computed first"
            comes_back = each.state == "dropped" and KINDS[each.stage.kind].repeatable
            if redone or (name in work and not comes_back):
                changed.add(name)
    return work


def dropped_notes(record: SetupRecord, states: list[StageState]) -> list[str]:
    """For the dropped fields that a solve cannot rebuild as it starts."""
    links = record.stage("ghost").inputs
    dropped = [each.stage for each in states if each.state == "dropped"]
    names = ", ".join(
        stage.name for stage in dropped if stage.kind == "null" or stage.name in links
    )
    return [
        f"solving needs the dropped fields of {names}; `run --restore` brings them back"
    ] * bool(names)


def require_reusable(folder: Folder, states: list[StageState]) -> None:
    for each in states:
        if not each.reusable:
            raise ComputationError(
                f"{each.stage.name} is {each.state} ({each.reason}); "
                f"`mgsetup run` completes the set-up in {folder.path}"
            )


def _is_same(record: SetupRecord, name: str, path: Path) -> bool:
    """Whether this is the file that was read, as far as sizes and times tell."""
    source = record.sources.get(name)
    if source and not path.exists():
        return source.path.name == path.name
    return bool(source and source.model_copy(update={"path": path}).is_unchanged())


def finished_states(
    setup: Setup, folder: Folder, gauge: tuple[int, int] | None = None
) -> list[StageState] | None:
    """The stages, if the folder holds this very set-up, verified. `gauge` is a size and time."""
    with suppress(InputError, DamageError, FormatError, OSError):
        record = read_record(folder)
        source = record.sources["gauge"]
        digests = {name: each.digest for name, each in record.sources.items()}
        wanted = stage_graph(setup, record.dims, full_levels(setup, record.dims), digests)
        if (
            gauge in (None, (source.size, source.mtime_ns))
            and all(_is_same(record, *named) for named in setup.measure_files.items())
            and setup.dims in (None, record.dims)
            and setup.vectors.start_from == record.setup.vectors.start_from
            and [(s.name, s.key) for s in wanted] == [(s.name, s.key) for s in record.stages]
        ):
            states = stage_states(folder, record.model_copy(update={"setup": setup}))
            return states if all(each.reusable for each in states) else None
    return None
