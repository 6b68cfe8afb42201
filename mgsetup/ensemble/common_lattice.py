"""Finds a file of another lattice among an ensemble's, from a few headers."""

import threading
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


class CommonLattice:
    """That of most finished set-ups or, with none, of most files. Of equals, the first's."""

    def __init__(self, ensemble: Ensemble, entries: Mapping[str, Entry]) -> None:
        self._ensemble, self._entries = ensemble, dict(entries)
        self._lattice, self._lock = "", threading.Lock()

    def _vote(self) -> str:
        votes = Counter[str]()
        for name in _some([name for name, each in self._entries.items() if each.state == "done"]):
            with suppress(InputError, DamageError, FormatError):
                votes[spell(read_record(Folder(self._ensemble.output / name)).dims)] += 1
        if not votes:
            files = (self._entries[name].gauge for name in _some(list(self._entries)))
            votes.update(filter(None, map(_lattice_of, files)))
        return max(votes, key=votes.__getitem__, default="")

    def misfit(self, file: Path) -> str:
        """With `dims` in the ensemble file, reading a file of other sizes fails anyway."""
        if self._ensemble.shared.dims or not (own := _lattice_of(file)):
            return ""
        with self._lock:
            self._lattice = self._lattice or self._vote() or own
        if own == self._lattice:
            return ""
        return f"its lattice is {own}, and the ensemble's is {self._lattice}; see the key dims"
