"""Watches a launched job through its folder."""

import threading
import time
from collections.abc import Callable

from mgsetup.flows.launchers import Launched
from mgsetup.stages.failure import Failure, JobFailedError
from mgsetup.stages.status import POLL_SECONDS, Job, JobStatus, Listener


class Follower:
    """Remembers the job's last word, which a later job in the same folder overwrites."""

    def __init__(self, job: Job, launched: Launched, poll_seconds: float = POLL_SECONDS) -> None:
        self.job = job
        self.status = JobStatus(job=job.id, updated=0)
        self.failure: Failure | None = None
        self._launched = launched
        self._poll_seconds = poll_seconds
        self._lock = threading.Lock()

    def refresh(self) -> bool:
        """Whether the job is over."""
        with self._lock:
            if not (self.status.done or self.failure):
                # In this order, so that the last words of a job just ended are not missed.
                alive, failure = self._launched.is_alive(), self.job.failure()
                self.status = self.job.status() or self.status
                if not self.status.done:
                    self.failure = failure or (None if alive else self._launched.explain_end())
            return self.status.done or self.failure is not None

    def wait(
        self,
        until: Callable[[JobStatus], bool] = lambda status: status.done,
        listener: Listener = lambda status: None,
    ) -> JobStatus:
        """Calls `listener` at every poll. Raises `JobFailedError` if the job fails first."""
        while True:
            self.refresh()
            listener(self.status)
            if until(self.status):
                return self.status
            if self.failure:
                raise JobFailedError(self.failure)
            time.sleep(self._poll_seconds)
