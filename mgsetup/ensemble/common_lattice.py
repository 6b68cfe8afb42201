"""Finds a file of another lattice among an ensemble's, from a few headers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mgsetup.ensemble.ledger import Entry
from mgsetup.ensemble.settings import Ensemble
from mgsetup.errors import InputError
from mgsetup.parallel.grid import spell
from mgsetup.storage.errors import DamageError, FormatError
from mgsetup.storage.folder import Folder
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.workspace.record import read_record

VOTERS = 15


def _some(names: Sequence[str]) -> Sequence[str]:
    return names[:: -(-len(names) // VOTERS) or 1]


def _lattice_of(file: Path) -> str:
    """Empty for a file that will fail for a cause of its own."""
    with suppress(FormatError, OSError):
        return spell(open_gauge(file, trust_links=True).dims)
    return ""


def common_lattice(ensemble: Ensemble, entries: Mapping[str, Entry]) -> str:
    """That of most finished set-ups or, with none, of most files. Of equals, the first's.

    Empty with `dims` in the ensemble file, since reading a file of other sizes then fails anyway.
    """
    if ensemble.shared.dims:
        return ""
    votes = Counter[str]()
    for name in _some([name for name, each in entries.items() if each.state == "done"]):
        with suppress(InputError, DamageError, FormatError):
            votes[spell(read_record(Folder(ensemble.output / name)).dims)] += 1
    if not votes:
        votes.update(filter(None, (_lattice_of(entries[n].gauge) for n in _some(list(entries)))))
    readable = filter(None, (_lattice_of(each.gauge) for each in entries.values()))
    return max(votes, key=votes.__getitem__) if votes else next(readable, "")


def misfit(file: Path, common: str) -> str:
    own = common and _lattice_of(file)
    if own in ("", common):
        return ""
    return f"its lattice is {own}, and the ensemble's is {common}; see the key dims"
