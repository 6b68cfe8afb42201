"""A job, and how others follow and stop it through its folder alone.

A job that does not finish leaves `mgsetup.error.json`, unless it was killed. That and the status
file name their job, so a follower ignores those of others.
"""

from contextlib import suppress
from pathlib import Path

from pydantic import Field

from mgsetup.config.setup import Setup
from mgsetup.errors import InputError
from mgsetup.jobs.failure import Failure
from mgsetup.kernels import BackendName
from mgsetup.storage.documents import Document, new_token, read_quietly, write_document
from mgsetup.storage.errors import FormatError
from mgsetup.storage.folder import Folder
from mgsetup.storage.tables import Extents
from mgsetup.workspace.progress import JobStatus


class StopRequest(Document):
    job: str


class Job(Document):
    """One attempt at a set-up. A retry is a new job, with a new `id`."""

    setup: Setup
    backend: BackendName = "auto"
    grid: Extents | None = None
    """Chosen from the ranks found, if left out."""
    restore: bool = False
    upcoming: Path | None = None
    """The gauge file that its worker will probably get next, and may read meanwhile."""
    purpose: str = ""
    """Set in a batch job that works through an ensemble: a fingerprint of what it is to make."""
    id: str = Field(default_factory=new_token)

    @property
    def folder(self) -> Folder:
        if self.setup.output is None:
            raise InputError("the set-up names no output folder")
        return Folder(self.setup.output)

    def status(self) -> JobStatus | None:
        status = read_quietly(self.folder.status_path, JobStatus)
        return status if status and status.job == self.id else None

    def failure(self) -> Failure | None:
        failure = read_quietly(self.folder.error_path, Failure)
        return failure if failure and failure.job == self.id else None

    def report_failure(self, failure: Failure) -> None:
        """Does nothing where there is no folder yet, or no room in it, or it is another's."""
        with suppress(OSError, FormatError):
            self.folder.require_ours()
            write_document(self.folder.error_path, failure)

    def request_stop(self) -> None:
        """Asks the worker to save its work and exit. Unlike a signal, this reaches any node."""
        write_document(self.folder.stop_path, StopRequest(job=self.id), durable=False)

    def stop_requested(self) -> bool:
        return read_quietly(self.folder.stop_path, StopRequest) == StopRequest(job=self.id)
