"""Frees disk space in an ensemble's folder."""

from collections.abc import Callable, Collection
from pathlib import Path

from mgsetup.config.file import is_ensemble_file, load_setup
from mgsetup.ensemble.ledger import is_ensemble, read_ensemble
from mgsetup.ensemble.settings import check_droppable, load_ensemble
from mgsetup.errors import InputError
from mgsetup.pipeline.cleaning import Freed, clean_folder
from mgsetup.pipeline.reuse import StageState
from mgsetup.storage.errors import DamageError, FolderBusyError
from mgsetup.storage.folder import Folder
from mgsetup.workspace.record import read_record


def retain(folder: Folder, states: list[StageState], drop: Collection[str]) -> bool:
    """Drops the chosen fields of a verified set-up, and returns whether it had any."""
    whole = [each.stage for each in states if each.state == "done"]
    due = {stage.directory for stage in whole if stage.kind in drop or stage.directory in drop}
    return bool(due and clean_folder(folder, due, keep_earlier=True))


def _clean_ensemble(
    ensemble: Path, drop: Collection[str], dry_run: bool, warn: Callable[[str], None]
) -> list[Freed]:
    check_droppable(drop)
    freed: list[Freed] = []
    for member in read_ensemble(ensemble):
        folder = Folder(member.folder)
        if member.state == "running":
            warn(f"left out {member.name}: it is running")
        elif folder.record_path.exists():
            try:
                stages = read_record(folder).stages if member.state == "done" else ()
                present = {name for stage in stages for name in (stage.kind, stage.directory)}
                freed += clean_folder(folder, present.intersection(drop), dry_run)
            except (DamageError, FolderBusyError, InputError) as error:
                warn(f"left out {member.name}: {error}")
    return freed


def clean_path(
    path: Path, drop: Collection[str], dry_run: bool, warn: Callable[[str], None]
) -> list[Freed]:
    """`clean_folder` on a set-up, or on those configurations of an ensemble that are at rest."""
    if path.is_file() and is_ensemble_file(path):
        ensemble = load_ensemble(path)
        return _clean_ensemble(ensemble.output, drop or ensemble.policy.drop, dry_run, warn)
    if path.is_file():
        path = load_setup(path).output or path
    if is_ensemble(path):
        return _clean_ensemble(path, drop, dry_run, warn)
    return clean_folder(Folder(path), drop, dry_run)
