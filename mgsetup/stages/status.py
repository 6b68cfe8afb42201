"""A job, and how others follow and stop it through its folder alone.

The worker that holds the lock keeps `mgsetup.status.json` current. A job that does not finish
leaves `mgsetup.error.json`, unless it was killed. Both name their job, so a follower ignores
those of others.
"""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field

from mgsetup.config import Extents, Setup
from mgsetup.stages.failure import Failure
from mgsetup.storage.documents import Document, new_token, read_document, write_document
from mgsetup.storage.errors import DamageError
from mgsetup.storage.folder import Folder

POLL_SECONDS = 0.1

D = TypeVar("D", bound=Document)


class StageStatus(Document):
    name: str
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


class StopRequest(Document):
    job: str


def read_quietly(path: Path, kind: type[D]) -> D | None:
    """For files that are not synced, which a power cut may leave empty."""
    with suppress(DamageError):
        return read_document(path, kind)
    return None


class Job(Document):
    """One attempt at a set-up. A retry is a new job, with a new `id`."""

    setup: Setup
    backend: Literal["auto", "cpu", "cuda"] = "auto"
    grid: Extents | None = None
    """Chosen from the ranks found, if left out."""
    id: str = Field(default_factory=new_token)

    @property
    def folder(self) -> Folder:
        if self.setup.output is None:
            raise ValueError("a job needs an output folder")
        return Folder(self.setup.output)

    def status(self) -> JobStatus | None:
        status = read_quietly(self.folder.status_path, JobStatus)
        return status if status and status.job == self.id else None

    def failure(self) -> Failure | None:
        failure = read_quietly(self.folder.error_path, Failure)
        return failure if failure and failure.job == self.id else None

    def report_failure(self, failure: Failure) -> None:
        """Does nothing where there is no folder yet, or no room in it."""
        with suppress(OSError):
            write_document(self.folder.error_path, failure.model_copy(update={"job": self.id}))

    def request_stop(self) -> None:
        """Asks the worker to save its work and exit. Unlike a signal, this reaches any node."""
        write_document(self.folder.stop_path, StopRequest(job=self.id), durable=False)

    def stop_requested(self) -> bool:
        return read_quietly(self.folder.stop_path, StopRequest) == StopRequest(job=self.id)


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
