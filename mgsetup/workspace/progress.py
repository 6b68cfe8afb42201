"""How far a session has come. Whoever holds the folder's lock publishes this as its status file."""

import os
import socket
import threading
import time
from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field

from mgsetup.storage.documents import Document

POLL_SECONDS = 0.1
WARNING = "warning: "
"""Starts a note that must reach the user, however the set-up is run."""


class StageStatus(Document):
    name: str
    key: str = ""
    status: Literal["pending", "running", "writing", "computed", "reused"]
    detail: str = ""
    """Why it is to be computed, then how far it is, then what came out."""
    fraction: float = 0.0
    seconds: float = 0.0
    compile_seconds: float = 0.0
    load_seconds: float = 0.0
    diagnostic_seconds: float = 0.0
    write_seconds: float = 0.0
    bytes: int = 0

    @property
    def finished(self) -> bool:
        return self.status in ("computed", "reused")


class JobStatus(Document):
    job: str = ""
    host: str = Field(default_factory=socket.gethostname)
    pid: int = Field(default_factory=os.getpid)
    updated: float = Field(default_factory=time.time)
    done: bool = False
    backend: str = ""
    device: str = ""
    grid: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    stages: tuple[StageStatus, ...] = ()

    @property
    def warnings(self) -> list[str]:
        return [note.removeprefix(WARNING) for note in self.notes if note.startswith(WARNING)]


def backend_notes(asked: object, found: str) -> list[str]:
    fell_back = asked == "auto" and found == "cpu"
    return ["no usable GPU found; using the CPU back end"] * fell_back


Listener = Callable[[JobStatus], None]


class Reporter:
    """Keeps a job's status and tells listeners of changes. The writer thread may call it too."""

    def __init__(self, job: str = "", *listeners: Listener) -> None:
        self.status = JobStatus(job=job)
        self._listeners = listeners
        self._lock = threading.RLock()

    def update(self, **changes: Any) -> None:
        with self._lock:
            self.status = self.status.model_copy(update={**changes, "updated": time.time()})
            for listener in self._listeners:
                listener(self.status)

    def note(self, *texts: str) -> None:
        with self._lock:
            self.update(notes=(*self.status.notes, *texts))

    def stage(self, name: str, **changes: Any) -> None:
        with self._lock:
            stages = self.status.stages
            self.update(
                stages=tuple(s.model_copy(update=changes) if s.name == name else s for s in stages)
            )

    def progress(self, name: str, fraction: float, detail: str) -> None:
        """Cheap enough for every iteration: most calls are dropped."""
        if time.time() - self.status.updated > POLL_SECONDS:
            self.stage(name, fraction=min(max(fraction, 0.0), 1.0), detail=detail)
