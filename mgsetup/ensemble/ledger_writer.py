"""The ledger, in the hands of the one pass that may write it."""

import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from mgsetup.ensemble.ledger import (
    CHANGES_NAME,
    LEDGER_NAME,
    Change,
    Entry,
    Ledger,
    Member,
    as_member,
    read_ledger,
)
from mgsetup.ensemble.settings import Ensemble
from mgsetup.storage.documents import TEMPORARY, new_token, write_document
from mgsetup.storage.errors import DamageError
from mgsetup.storage.folder import Folder
from mgsetup.storage.lock import confirm_lock


class LedgerWriter:
    """Any thread may update it."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._output, self._shared, self._lock = ensemble.output, ensemble.shared, threading.Lock()
        self._owner = os.path.relpath(ensemble.owner, ensemble.output.resolve())
        # A damaged ledger costs only the memory of failures: the folders say what is done.
        self.earlier: Mapping[str, Entry] = {}
        with suppress(DamageError):
            self.earlier = stored.entries if (stored := read_ledger(self._output)) else {}
        self.entries: dict[str, Entry] = {}
        self._edition, self.has_changes = "", False

    def begin(self, entries: dict[str, Entry]) -> None:
        """Writes a new edition, to which no earlier change applies."""
        edition = new_token()
        ledger = Ledger(shared=self._shared, entries=entries, owner=self._owner, edition=edition)
        write_document(self._output / LEDGER_NAME, ledger)
        self.entries, self._edition, self.has_changes = entries, edition, False
        (self._output / CHANGES_NAME).unlink(missing_ok=True)

    def update(self, name: str, **changes: Any) -> None:
        # A full disk is for the checkpoints to report.
        with self._lock, suppress(OSError):
            entry = self.entries[name] = self.entries[name].model_copy(update=changes)
            change, self.has_changes = Change(edition=self._edition, name=name, entry=entry), True
            confirm_lock(self._output / CHANGES_NAME)
            with (self._output / CHANGES_NAME).open("a", encoding="utf-8") as file:
                file.write(f"\n{change.model_dump_json()}")

    def members(self) -> list[Member]:
        return [as_member(name, entry, self._output) for name, entry in self.entries.items()]


@contextmanager
def open_ledger(ensemble: Ensemble) -> Iterator[LedgerWriter]:
    """Raises `FolderBusyError` while another pass is at work."""
    with Folder(ensemble.output).locked():
        for path in ensemble.output.glob(f"{LEDGER_NAME}.*"):
            if re.fullmatch(re.escape(LEDGER_NAME) + TEMPORARY, path.name):
                path.unlink()
        writer = LedgerWriter(ensemble)
        try:
            yield writer
        finally:
            if writer.has_changes:
                with suppress(OSError):
                    writer.begin(writer.entries)
