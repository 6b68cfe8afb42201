"""The ledger, in the hands of the one pass that may write it."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mgsetup.ensemble.ledger import LEDGER_NAME, Entry, Ledger, Member, as_member, folder_stamp
from mgsetup.stages.status import read_quietly
from mgsetup.storage.documents import TEMPORARY, write_document
from mgsetup.storage.folder import Folder


class Book:
    """Any thread may update it."""

    def __init__(self, output: Path) -> None:
        self._output, self._lock = output, threading.Lock()
        # A damaged ledger costs only the memory of failures: the folders say what is done.
        stored = read_quietly(output / LEDGER_NAME, Ledger)
        self.earlier: Mapping[str, Entry] = stored.entries if stored else {}
        self.entries: dict[str, Entry] = {}

    def _stamped(self, name: str, entry: Entry, **changes: Any) -> Entry:
        stamp = folder_stamp(Folder(self._output / name))
        return entry.model_copy(update={**changes, "stamp": stamp})

    def _write(self) -> None:
        write_document(self._output / LEDGER_NAME, Ledger(entries=self.entries))

    def begin(self, found: Mapping[str, Entry]) -> None:
        """Finished set-ups stay listed after their gauge files have gone to tape."""
        self.entries = {
            name: entry
            for name, entry in self.earlier.items()
            if name not in found and entry.state == "done" and (self._output / name).is_dir()
        } | {name: self._stamped(name, entry) for name, entry in found.items()}
        self._write()

    def update(self, name: str, **changes: Any) -> None:
        # A full disk is for the checkpoints to report.
        with self._lock, suppress(OSError):
            self.entries[name] = self._stamped(name, self.entries[name], **changes)
            self._write()

    def members(self) -> list[Member]:
        return [as_member(name, entry, self._output) for name, entry in self.entries.items()]


@contextmanager
def open_book(output: Path) -> Iterator[Book]:
    """Raises `FolderBusyError` while another pass is at work."""
    with Folder(output).locked():
        for path in output.glob(f"{LEDGER_NAME}.*"):
            if re.fullmatch(re.escape(LEDGER_NAME) + TEMPORARY, path.name):
                path.unlink()
        yield Book(output)
