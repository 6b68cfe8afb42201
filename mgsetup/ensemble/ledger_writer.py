"""The ledger, in the hands of the one pass that may write it."""

import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from mgsetup.ensemble.ledger import LEDGER_NAME, Entry, Ledger, Member, as_member
from mgsetup.ensemble.settings import Ensemble
from mgsetup.storage.documents import TEMPORARY, read_quietly, write_document
from mgsetup.storage.folder import Folder


class LedgerWriter:
    """Any thread may update it."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._output, self._shared, self._lock = ensemble.output, ensemble.shared, threading.Lock()
        self._owner = os.path.relpath(ensemble.owner, ensemble.output.resolve())
        # A damaged ledger costs only the memory of failures: the folders say what is done.
        stored = read_quietly(self._output / LEDGER_NAME, Ledger)
        self.earlier: Mapping[str, Entry] = stored.entries if stored else {}
        self.entries: dict[str, Entry] = {}

    def _write(self) -> None:
        ledger = Ledger(shared=self._shared, entries=self.entries, owner=self._owner)
        write_document(self._output / LEDGER_NAME, ledger)

    def begin(self, entries: dict[str, Entry]) -> None:
        self.entries = entries
        self._write()

    def update(self, name: str, **changes: Any) -> None:
        # A full disk is for the checkpoints to report.
        with self._lock, suppress(OSError):
            self.entries[name] = self.entries[name].model_copy(update=changes)
            self._write()

    def members(self) -> list[Member]:
        return [as_member(name, entry, self._output) for name, entry in self.entries.items()]


@contextmanager
def open_ledger(ensemble: Ensemble) -> Iterator[LedgerWriter]:
    """Raises `FolderBusyError` while another pass is at work."""
    with Folder(ensemble.output).locked():
        for path in ensemble.output.glob(f"{LEDGER_NAME}.*"):
            if re.fullmatch(re.escape(LEDGER_NAME) + TEMPORARY, path.name):
                path.unlink()
        yield LedgerWriter(ensemble)
