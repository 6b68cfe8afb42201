"""How each configuration of an ensemble stands. Needs no device, and is safe beside a pass.

    mgsetup.ensemble.json   the ledger, written by the one pass that holds mgsetup.lock
    <name>/                 a set-up folder for each configuration

The set-up folders say what is done. The ledger adds attempts and failures, and spares readers the
manifests of every folder that nobody has touched since.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mgsetup.errors import InputError
from mgsetup.storage.documents import Document, read_document
from mgsetup.storage.errors import DamageError, FormatError
from mgsetup.storage.folder import Folder

if TYPE_CHECKING:
    from mgsetup.stages.record import StageState

LEDGER_NAME = "mgsetup.ensemble.json"

State = Literal["done", "failed", "running", "waiting", "partial"]


class Figures(Document):
    """Of a finished set-up. With several masses, the solve is the one of most iterations."""

    plaquette: float
    seconds: float
    """Computing, in all stages but verify."""
    iterations: int
    solve_seconds: float
    bytes: int


class Entry(Document):
    gauge: Path
    state: State = "waiting"
    message: str = ""
    attempts: int = 0
    """Jobs started with the present `inputs`."""
    inputs: str = ""
    """A fingerprint of the settings, and of the gauge file's size and time."""
    final: bool = False
    """It failed, and trying again with the same `inputs` is of no use."""
    figures: Figures | None = None
    stamp: tuple[int, ...] = ()
    """`folder_stamp` when this was written."""


class Ledger(Document):
    entries: dict[str, Entry]
    """By name, in the order of the configurations' numbers."""


@dataclass(frozen=True)
class Member:
    """One configuration. The figures are None unless it is done."""

    name: str
    folder: Path
    gauge: Path
    state: State
    attempts: int
    message: str
    """Why it failed or waits."""
    plaquette: float | None = None
    seconds: float | None = None
    iterations: int | None = None
    solve_seconds: float | None = None
    bytes: int | None = None


def is_ensemble(folder: Path) -> bool:
    return (folder / LEDGER_NAME).is_file()


def folder_stamp(folder: Folder) -> tuple[int, ...]:
    """Changes with every run or cleaning, since each opens the lock for writing."""
    try:
        return folder.path.stat().st_mtime_ns, folder.lock_path.stat().st_mtime_ns
    except OSError:
        return ()


def figures_of(states: "list[StageState]") -> Figures | None:
    """None unless every stage is done."""
    manifests = [each.manifest for each in states if each.reusable and each.manifest]
    if len(manifests) < len(states):
        return None
    solves = [each.diagnostics for each in manifests if each.stage == "verify"]
    slowest = max(solves, key=lambda solve: solve["iterations"])
    return Figures(
        plaquette=manifests[0].diagnostics["plaquette"],
        seconds=sum(each.seconds for each in manifests if each.stage != "verify"),
        iterations=slowest["iterations"],
        solve_seconds=slowest["solve_seconds"],
        bytes=sum(each.size for each in manifests),
    )


def stored_figures(folder: Folder) -> Figures | None:
    from mgsetup.stages.record import read_record, stage_states

    with suppress(InputError, DamageError, FormatError, OSError):
        return figures_of(stage_states(folder, read_record(folder)))
    return None


def _up_to_date(entry: Entry, folder: Folder, in_pass: bool) -> Entry:
    """Allows for killed passes, for batch jobs that outlive theirs, and for runs by hand."""
    change: dict[str, Any]
    if entry.state == "running":
        if in_pass:
            return entry
    elif entry.stamp == folder_stamp(folder):
        return entry
    if folder.path.is_dir() and folder.is_busy():
        change = {"state": "running", "message": ""}
    elif figures := stored_figures(folder):
        change = {"state": "done", "message": "", "figures": figures}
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
    ledger = read_document(folder / LEDGER_NAME, Ledger)
    if ledger is None:
        raise InputError(f"{folder} is not an ensemble's folder: it has no {LEDGER_NAME}")
    in_pass = Folder(folder).is_busy()
    return [
        as_member(name, _up_to_date(entry, Folder(folder / name), in_pass), folder)
        for name, entry in ledger.entries.items()
    ]
