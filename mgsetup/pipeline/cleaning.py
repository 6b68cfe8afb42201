"""Frees disk space in a set-up folder. Only files that we wrote are deleted."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from mgsetup.errors import InputError
from mgsetup.pipeline.guard import Guard
from mgsetup.stages.registry import directory_pattern, hierarchy_stages, part_keys
from mgsetup.storage.checkpoint import PARTIAL, Checkpoint
from mgsetup.storage.errors import NO_ROOM
from mgsetup.storage.folder import Folder
from mgsetup.workspace.rebuilding import bytes_to_complete, store_both_parities
from mgsetup.workspace.record import SetupRecord, Stage, checkpoint_of, read_record


@dataclass(frozen=True)
class Freed:
    path: Path
    bytes: int
    reason: str


def _to_free(
    checkpoint: Checkpoint, stage: Stage | None, drop: Collection[str], keep_earlier: bool
) -> Freed | None:
    """`stage` is the checkpoint's, if that belongs to the present settings."""
    if stage is None:
        if keep_earlier or not checkpoint.own_files():
            return None
        return Freed(checkpoint.directory, checkpoint.size(), "earlier settings")
    if checkpoint.is_partial or {stage.kind, stage.directory}.isdisjoint(drop):
        return None
    manifest = checkpoint.manifest()
    if manifest and manifest.dropped:
        return None
    return Freed(checkpoint.directory, manifest.size if manifest else 0, "fields dropped")


def _detach_vectors(folder: Folder, record: SetupRecord, dry_run: bool) -> tuple[str, int]:
    """Makes them do without the links. Gives why it cannot, or else the bytes that this takes."""
    if not (added := bytes_to_complete(folder, record)):
        return "", 0
    need = "the vectors' other parity is rebuilt from these links, and cannot be stored"
    if checkpoint_of(folder, record.find("null")).is_linked:
        return f"{need} behind a symbolic link", 0
    try:
        if not dry_run:
            store_both_parities(folder, record)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        return f"{need} on this full disk", 0
    return "", added


def clean_folder(
    folder: Folder,
    drop: Collection[str] = (),
    dry_run: bool = False,
    *,
    keep_earlier: bool = False,
    force: bool = False,
    say: Callable[[str], None] = lambda text: None,
) -> list[Freed]:
    """Deletes the checkpoints of earlier settings, and says what the `Guard` keeps.

    `drop` names stages (`null-0`) or kinds (`null`) of a verified set-up whose fields go too. Their
    manifests stay, so the set-up still counts as done.
    """
    read_record(folder)  # Taking the lock would create a folder that is not there.
    with nullcontext() if dry_run else folder.locked():
        record = read_record(folder)
        names = {name for s in hierarchy_stages(record.stages) for name in (s.kind, s.directory)}
        if unknown := sorted(set(drop) - names):
            if any(unknown[0] in (each.kind, each.directory) for each in record.stages):
                raise InputError(f"{unknown[0]} holds results, which are never dropped")
            raise InputError(f"no stage {unknown[0]!r}; there are {', '.join(sorted(names))}")
        guard = Guard(folder, record, force)
        if drop and not guard.is_verified:
            raise InputError(f"{folder.path} is not verified yet, so no field is dropped")
        current = {(s.directory, key): s for s in record.stages for key in (s.key, *part_keys(s))}
        freed, kept = list[Freed](), defaultdict[str, list[str]](list)
        links, vectors = record.stage("ghost").inputs[0], checkpoint_of(folder, record.find("null"))
        # The links come last: whether the vectors need them depends on what else has gone.
        checkpoints = sorted(
            folder.checkpoints(directory_pattern()), key=lambda c: c.stage == links
        )
        for checkpoint in checkpoints:
            stage = current.get((checkpoint.stage, checkpoint.key.partition(PARTIAL)[0]))
            if not (found := _to_free(checkpoint, stage, drop, keep_earlier)):
                continue
            objection = guard.objection(checkpoint, stage is not None)
            have_gone = vectors.directory in (each.path for each in freed)
            if stage and stage.name == links and not (objection or have_gone):
                objection, added = _detach_vectors(folder, record, dry_run)
                freed += [Freed(vectors.directory, -added, "other parity added")] * bool(added)
            if objection:
                kept[objection].append(checkpoint.stage)
                continue
            freed.append(found)
            if not dry_run:
                delete = checkpoint.drop_fields if stage else checkpoint.remove
                delete()
        if not dry_run:
            folder.sweep(directory_pattern())
    for objection, stages in kept.items():
        say(f"kept {', '.join(dict.fromkeys(stages))} in {folder.path}: {objection}")
    return freed
