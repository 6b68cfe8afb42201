"""How each configuration of an ensemble stands. Needs no device, and is safe beside a pass.

    mgsetup.ensemble.json   the ledger, written by the one pass that holds mgsetup.lock
    mgsetup.ensemble.diff   what that pass has changed since, a line for each entry
    mgsetup.jobs/           what batch jobs share; see `board`
    <name>/                 a set-up folder for each configuration

The set-up folders say what is done. The ledger adds attempts and failures, and remembers the
verdict on each folder for as long as its stamp stays the same.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from mgsetup.config.setup import Setup
from mgsetup.ensemble.board import Board
from mgsetup.ensemble.discovery import signature_of
from mgsetup.ensemble.finished import Figures, complaints, figures_of, folder_stamp
from mgsetup.errors import InputError
from mgsetup.pipeline.reuse import finished_states
from mgsetup.storage.documents import FORMAT_VERSION, Document, read_document
from mgsetup.storage.folder import Folder

LEDGER_NAME = "mgsetup.ensemble.json"
CHANGES_NAME = "mgsetup.ensemble.diff"

Standing = Literal["done", "failed", "running", "waiting", "partial"]


class Entry(Document):
    gauge: Path
    state: Standing = "waiting"
    message: str = ""
    attempts: int = 0
    """Jobs started with the present `inputs`."""
    inputs: str = ""
    """A fingerprint of the settings, and of the gauge file's size and time."""
    goal: str = ""
    """Like `inputs`, without the settings that only say how and where jobs run."""
    final: bool = False
    """It failed, and trying again with the same `inputs` is of no use."""
    figures: Figures | None = None
    stamp: str = ""
    """`folder_stamp` when this was written."""


class Ledger(Document):
    shared: Setup
    """The settings of the latest pass. Only a set-up of these counts as done."""
    entries: dict[str, Entry]
    """By name, in the order of the configurations' numbers."""
    owner: str = ""
    """The ensemble file whose folder this is. Relative to the folder, so both may move."""
    edition: str = ""


class Change(Document):
    """Writing the whole ledger for each would cost in proportion to the ensemble."""

    format_version: int = FORMAT_VERSION
    edition: str
    """Of the ledger that it applies to."""
    name: str
    entry: Entry


def _add_turns(entries: dict[str, Entry], board: Board) -> None:
    for name in board.names() & entries.keys():
        entry = entries[name]
        if entry.state != "done" and (turn := board.turn(name, entry.goal)):
            entries[name] = entry.model_copy(update=turn.entry_changes)


def read_ledger(folder: Path) -> Ledger | None:
    """With the changes of a pass that is at work or was killed, and of its batch jobs.

    Raises `DamageError`.
    """
    ledger = read_document(folder / LEDGER_NAME, Ledger)
    with suppress(OSError), (folder / CHANGES_NAME).open("rb") as lines:
        for line in lines:
            with suppress(ValidationError):  # Cut short by a crash or a full disk.
                change = Change.model_validate_json(line)
                if ledger and (change.edition, change.format_version) == (
                    ledger.edition,
                    FORMAT_VERSION,
                ):
                    ledger.entries[change.name] = change.entry
    if ledger:
        _add_turns(ledger.entries, Board(folder))
    return ledger


@dataclass(frozen=True)
class Member:
    """One configuration. The figures are None unless it is done."""

    name: str
    folder: Path
    gauge: Path
    state: Standing
    attempts: int
    message: str
    """Why it failed or waits, or the latest news of its job."""
    plaquette: float | None = None
    seconds: float | None = None
    iterations: int | None = None
    solve_seconds: float | None = None
    bytes: int | None = None


def is_ensemble(folder: Path) -> bool:
    return (folder / LEDGER_NAME).is_file()


def _up_to_date(entry: Entry, shared: Setup, folder: Folder, in_pass: bool) -> Entry:
    """Allows for killed passes, for batch jobs that outlive theirs, and for runs by hand."""
    change: dict[str, Any]
    if entry.state == "running" and in_pass:
        return entry
    if folder.path.is_dir() and folder.is_busy():
        change = {"state": "running", "message": ""}
    elif entry.state != "running" and entry.stamp == folder_stamp(folder):
        return entry
    elif states := finished_states(shared, folder, signature_of(entry.gauge)):
        change = {"state": "done", "message": complaints(states), "figures": figures_of(states)}
    elif entry.state not in ("done", "running"):
        return entry
    else:
        state = "partial" if folder.record_path.exists() else "waiting"
        change = {"state": state, "message": "the next pass continues it"}
    return entry.model_copy(update=change)


def as_member(name: str, entry: Entry, ensemble: Path) -> Member:
    figures = dict(entry.figures) if entry.figures and entry.state == "done" else {}
    return Member(
        name, ensemble / name, entry.gauge, entry.state, entry.attempts, entry.message, **figures
    )


def read_ensemble(folder: Path) -> list[Member]:
    """Every configuration that a pass has seen. Raises `InputError` or `DamageError`."""
    ledger = read_ledger(folder)
    if ledger is None:
        raise InputError(f"no pass has run in {folder}: it has no {LEDGER_NAME}")
    in_pass = Folder(folder).is_busy()
    return [
        as_member(name, _up_to_date(entry, ledger.shared, Folder(folder / name), in_pass), folder)
        for name, entry in ledger.entries.items()
    ]
