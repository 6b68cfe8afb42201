"""Frees disk space in an ensemble's folder."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from mgsetup.config.file import is_ensemble_file, load_setup
from mgsetup.config.setup import Setup
from mgsetup.ensemble.discovery import Signature
from mgsetup.ensemble.finished import complaints, figures_of, folder_stamp
from mgsetup.ensemble.ledger import is_ensemble, read_ensemble
from mgsetup.ensemble.settings import check_droppable, load_ensemble
from mgsetup.errors import InputError
from mgsetup.pipeline.cleaning import Freed, clean_folder
from mgsetup.pipeline.reuse import StageState, finished_states
from mgsetup.storage.errors import DamageError, FolderBusyError
from mgsetup.storage.folder import VERIFIED, Folder
from mgsetup.workspace.record import read_record

Say = Callable[[str], None]
Clean = Callable[[Folder, Collection[str]], list[Freed]]
_LINKED = "its folder is a symbolic link, so it may be another ensemble's"


def _retain(folder: Folder, states: list[StageState], drop: Collection[str], say: Say) -> bool:
    """Drops the chosen fields of a verified set-up, and returns whether any went."""
    whole = [each.stage for each in states if each.state == "done"]
    due = {stage.directory for stage in whole if stage.kind in drop or stage.directory in drop}
    if due and folder.path.is_symlink():
        raise InputError(_LINKED)
    return bool(due and clean_folder(folder, due, keep_earlier=True, say=say))


def as_done(
    shared: Setup, folder: Folder, gauge: Signature | None, drop: Collection[str], say: Say
) -> dict[str, Any] | None:
    """The ledger's words for a finished set-up, once its fields have been dropped."""
    # Taken first, so that it never vouches for a change that we did not see.
    stamp = folder_stamp(folder)
    states = finished_states(shared, folder, gauge)
    if states is None:
        return None
    done = {
        "state": "done",
        "message": complaints(states),
        "final": False,
        "figures": figures_of(states),
    }
    try:
        if _retain(folder, states, drop, say):
            return as_done(shared, folder, gauge, drop, say)
    except (FolderBusyError, InputError, OSError) as error:
        say(f"{folder.path.name}: no fields dropped: {error}")
        done["goal"] = ""  # So that the next pass looks again.
    return {**done, "stamp": stamp}


def _clean_ensemble(ensemble: Path, drop: Collection[str], clean: Clean, say: Say) -> list[Freed]:
    check_droppable(drop)
    freed: list[Freed] = []
    for member in read_ensemble(ensemble):
        folder = Folder(member.folder)
        if member.state == "running":
            say(f"left out {member.name}: it is running")
        elif folder.path.is_symlink():
            say(f"left out {member.name}: {_LINKED}")
        elif folder.record_path.exists():
            try:
                stages = read_record(folder).stages if member.state == "done" else ()
                present = {name for stage in stages for name in (stage.kind, stage.directory)}
                freed += clean(folder, present.intersection(drop))
            except (DamageError, FolderBusyError, InputError) as error:
                say(f"left out {member.name}: {error}")
    return freed


def clean_path(
    path: Path, drop: Collection[str], dry_run: bool, force: bool, say: Say
) -> list[Freed]:
    """`clean_folder` on a set-up, or on those configurations of an ensemble that are at rest."""
    clean = partial(clean_folder, dry_run=dry_run, force=force, say=say)
    if path.name == VERIFIED:
        raise InputError(f"clean takes the folder, {path.parent}, with its present settings")
    if path.is_file() and is_ensemble_file(path):
        ensemble = load_ensemble(path)
        return _clean_ensemble(ensemble.output, drop or ensemble.policy.drop, clean, say)
    if path.is_file():
        path = load_setup(path).output or path
    if is_ensemble(path):
        return _clean_ensemble(path, drop, clean, say)
    return clean(Folder(path), drop)
