"""Frees disk space in a set-up folder. Only files that we wrote are deleted."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from mgsetup.errors import InputError
from mgsetup.pipeline.reuse import stage_states
from mgsetup.stages.registry import directory_pattern
from mgsetup.storage.checkpoint import PARTIAL
from mgsetup.storage.folder import Folder
from mgsetup.workspace.record import checkpoint_of, read_record


@dataclass(frozen=True)
class Freed:
    path: Path
    bytes: int
    reason: str


def clean_folder(
    folder: Folder, drop: Collection[str] = (), dry_run: bool = False, keep_earlier: bool = False
) -> list[Freed]:
    """Deletes the checkpoints of earlier settings.

    `drop` names stages (`null-0`) or kinds (`null`) of a verified set-up whose fields go too. Their
    manifests stay, so the set-up still counts as done.
    """
    read_record(folder)
    with nullcontext() if dry_run else folder.locked():
        record = read_record(folder)
        names = {name for each in record.stages for name in (each.kind, each.directory)}
        if unknown := sorted(set(drop) - names):
            raise InputError(f"no stage {unknown[0]!r}; there are {', '.join(sorted(names))}")
        states = stage_states(folder, record)
        if drop and not all(each.reusable for each in states):
            raise InputError(f"{folder.path} is not verified yet, so no field is dropped")
        current = {(stage.directory, stage.key) for stage in record.stages}
        freed = []
        for checkpoint in folder.checkpoints(directory_pattern()):
            is_old = (checkpoint.stage, checkpoint.key.partition(PARTIAL)[0]) not in current
            if is_old and not keep_earlier and checkpoint.own_files():
                freed.append(Freed(checkpoint.directory, checkpoint.size(), "earlier settings"))
                if not dry_run:
                    checkpoint.remove()
        for each in states:
            chosen = each.stage.kind in drop or each.stage.directory in drop
            if chosen and each.manifest and not each.manifest.dropped:
                checkpoint = checkpoint_of(folder, each.stage)
                freed.append(Freed(checkpoint.directory, each.manifest.size, "fields dropped"))
                if not dry_run:
                    checkpoint.drop_fields()
        if not dry_run:
            folder.sweep(directory_pattern())
    return freed
