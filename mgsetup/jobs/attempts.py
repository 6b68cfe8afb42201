"""Sees one set-up through as many jobs as it takes, within limits."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from math import prod
from typing import Any, Self

from mgsetup.config.levels import fitting_grid
from mgsetup.jobs.batch_script import rank_count
from mgsetup.jobs.budget import Budget
from mgsetup.jobs.failure import Failure, describe
from mgsetup.jobs.job import Job
from mgsetup.jobs.launchers import Launched, Worker
from mgsetup.jobs.place import launched_place
from mgsetup.jobs.slurm import SlurmLauncher
from mgsetup.pipeline.sources import check_setup
from mgsetup.storage.documents import new_token
from mgsetup.workspace.progress import POLL_SECONDS, JobStatus, Listener

BATCH_RETRIES = 2
"""For a single set-up. On this machine, its user is there to see a crash."""
FOLDER_POLL_SECONDS = 1.0
"""For a batch job, whose folder is on a file system that many people share."""


def check_job(job: Job, ranks: int) -> None:
    """Raises what the files' headers show to be wrong."""
    request = check_setup(job.setup)
    fitting_grid(request.dims, request.levels, ranks, job.grid)


class Attempts:
    """To those who wait, all the jobs look like one. Entering starts the first, and leaving stops
    one that is still alive.

    Any thread may ask and wait.
    """

    def __init__(
        self,
        job: Job,
        retries: int | None = None,
        timeout_seconds: float | None = None,
        worker: Worker | None = None,
    ) -> None:
        """A `worker` that is given stays alive for further set-ups, and its owner checks each."""
        self.job, self.status = job, JobStatus(job=job.id, updated=0)
        self.failure: Failure | None = None
        self.orders: list[str] = []
        self._listeners: list[Callable[[str], None]] = []
        self._news: list[str] = []
        self.stoppers: list[Callable[[], bool]] = []
        """When one turns true, the job saves its work and stops."""
        self.on_start: Callable[[], None] = lambda: None
        """Called for each new job, but not for one that is taken over."""
        self.on_status: Listener = lambda status: None
        self.stopped = False
        is_rank = launched_place().size > 1
        # The other ranks would wait for this one's check.
        self._checks = not (worker or is_rank)
        slurm = job.setup.slurm if self._checks else None
        self._batch = slurm and SlurmLauncher(slurm, self.say)
        self._whole, self._current, self._lock = ExitStack(), ExitStack(), threading.RLock()
        if worker is None:
            self._whole.callback((worker := Worker(prod(job.grid or ()))).close)
        self._launcher = self._batch or worker
        self._launched: Launched | None = None
        self._poll_seconds = min(slurm.poll_seconds, FOLDER_POLL_SECONDS) if slurm else POLL_SECONDS
        if retries is None:
            retries = BATCH_RETRIES if slurm else 0
        self.budget = Budget(retries, None if is_rank else job.setup.slurm)
        self._timeout = timeout_seconds

    def tell(self, listener: Callable[[str], None]) -> None:
        """Of submissions and retries, past and future."""
        with self._lock:
            self._listeners.append(listener)
            for text in self._news:
                listener(text)

    def say(self, text: str) -> None:
        self._news.append(text)
        for listener in self._listeners:
            listener(text)

    def _start(self, job: Job) -> None:
        live = self._batch.live_job(job) if self._batch else None
        self.job = live or job
        self._launched = self._current.enter_context(self._launcher.launch(self.job))
        self._started = time.monotonic()
        for order in self.orders:
            self._launched.ask(order)
        if not live:
            self.on_start()

    def __enter__(self) -> Self:
        """Bad input is found here, before it waits in a queue. It is raised by `wait`."""
        job = self.job
        if self.failure:
            return self
        try:
            if self._checks:
                ranks = rank_count(self._batch.slurm if self._batch else None, job.grid)
                check_job(job, ranks)
            if self._batch:
                self._whole.enter_context(self._batch.sole_follower(job))
            self._start(job)
        except Exception as error:
            self.failure = describe(error)
        return self

    def __exit__(self, *error: Any) -> None:
        # The lock goes first, so that a flow can end while the worker does.
        with self._whole, self._lock:
            if not self.is_over:
                self.failure = Failure(kind="interrupted", message="the session is closed")
            self._current.close()

    @property
    def is_over(self) -> bool:
        return self.status.done or self.failure is not None

    def ask(self, order: str) -> None:
        """For a stage, or for `EVERYTHING`. Each further job is asked the same."""
        with self._lock:
            self.orders.append(order)
            if self._launched and not self.is_over:
                self._launched.ask(order)

    def _cut_short(self) -> Failure | None:
        if any(stopper() for stopper in self.stoppers):
            self.stopped = True
            return Failure(kind="interrupted", message="stopped; run again to continue")
        if self._timeout and time.monotonic() - self._started > self._timeout:
            return Failure(kind="crash", message=f"timed out after {self._timeout / 60:g} minutes")
        return None

    def _try_again(self, failure: Failure) -> None:
        """Without reading ahead, since the next file may be what ended the worker."""
        self.failure = failure if self.stopped else self.budget.spend(failure, self.say)
        if not self.failure:
            try:
                self._start(self.job.model_copy(update={"id": new_token(), "upcoming": None}))
            except Exception as error:
                self.failure = describe(error)

    def _take(self, status: JobStatus | None) -> None:
        if status and status.stages:  # A new job lists none at first.
            self.status = status
            self.on_status(status)

    def _refresh(self, launched: Launched) -> None:
        # In this order, so that the last words of a job just ended are not missed.
        alive, failure = launched.is_alive(), self.job.failure()
        self._take(launched.status())
        if self.status.done:
            return
        cut, failure = self._cut_short(), failure or (None if alive else launched.explain_end())
        if failure := failure or cut:
            self._current.close()
            self._take(self.job.status())
            if not self.status.done:
                self._try_again((self.stopped and self.job.failure()) or failure)

    def wait(self, until: Callable[[JobStatus], bool] = lambda status: False) -> JobStatus:
        """Until that holds or all is done. Raises `JobFailedError` if the job fails first."""
        while True:
            with self._lock:
                if self._launched and not self.is_over:
                    self._refresh(self._launched)
            if self.status.done or until(self.status):
                return self.status
            if self.failure:
                raise self.failure.as_error()
            (self._launched.pause if self._launched else time.sleep)(self._poll_seconds)
