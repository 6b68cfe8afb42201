"""Sees one set-up through as many jobs as it takes, within limits. Needs no Prefect."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from math import prod
from typing import Self

from mgsetup.config_levels import fitting_grid
from mgsetup.flows.follower import Follower
from mgsetup.flows.job_script import rank_count
from mgsetup.flows.launchers import Launcher, launcher_for
from mgsetup.flows.slurm import SlurmError, SlurmLauncher
from mgsetup.stages.failure import Failure, JobFailedError, describe
from mgsetup.stages.sources import check_setup
from mgsetup.stages.status import POLL_SECONDS, Job, JobStatus, Listener
from mgsetup.storage.documents import new_token

BATCH_RETRIES = 2
"""For a single set-up. On this machine, its user is there to see a crash."""
FOLDER_POLL_SECONDS = 1.0
"""For a batch job, whose folder is on a file system that many people share."""


class Attempts(Follower):
    """To those who wait, all the jobs look like one. Entering starts the first, and leaving stops
    one that is still alive.

    A crash or time-out spends a retry. A batch job that was stopped from outside, as at its time
    limit, spends a resubmission. Bad input and failed checks would only fail again.
    """

    def __init__(
        self,
        job: Job,
        retries: int | None = None,
        timeout_seconds: float | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.job, self.status, self.failure = job, JobStatus(job=job.id, updated=0), None
        self.listeners: list[Callable[[str], None]] = []
        """Each is told of submissions and retries."""
        self.stoppers: list[Callable[[], bool]] = []
        """When one turns true, the job saves its work and stops."""
        self.on_start: Callable[[], None] = lambda: None
        """Called for each new job, but not for one that is taken over."""
        self.on_status: Listener = lambda status: None
        self.stopped = False
        self.blameless = False
        """It failed for want of Slurm, so a later try may do better."""
        slurm = job.setup.slurm
        self._batch = slurm and SlurmLauncher(slurm, self.say)
        self._launcher: Launcher = self._batch or launcher_for(job, environment)
        self._poll_seconds = min(slurm.poll_seconds, FOLDER_POLL_SECONDS) if slurm else POLL_SECONDS
        if retries is None:
            retries = BATCH_RETRIES if slurm else 0
        self._limits = {"retry": retries, "resubmission": slurm.resubmissions if slurm else 0}
        self._spent = dict.fromkeys(self._limits, 0)
        self._timeout = timeout_seconds
        self._whole, self._current = ExitStack(), ExitStack()

    def say(self, text: str) -> None:
        for listener in self.listeners:
            listener(text)

    def _fail(self, error: Exception) -> Failure:
        self.failure, self.blameless = describe(error), isinstance(error, SlurmError)
        return self.failure

    def _start(self, job: Job) -> None:
        live = self._batch.live_job(job) if self._batch else None
        self.job = live or job
        launched = self._current.enter_context(self._launcher.launch(self.job))
        self._follower, self._started = Follower(self.job, launched), time.monotonic()
        if not live:
            self.on_start()

    def __enter__(self) -> Self:
        """Raises `JobFailedError`. Bad input is found here, before it waits in a queue."""
        job = self.job
        try:
            request = check_setup(job.setup)
            ranks = rank_count(self._batch.slurm, job) if self._batch else prod(job.grid or ())
            fitting_grid(request.dims, request.levels, ranks, job.grid)
            if self._batch:
                self._whole.enter_context(self._batch.sole_follower(job))
            self._start(job)
        except Exception as error:
            self.__exit__()
            raise JobFailedError(self._fail(error)) from None
        return self

    def __exit__(self, *_: object) -> None:
        with self._whole:
            self._current.close()

    def _cut_short(self) -> Failure | None:
        if any(stopper() for stopper in self.stoppers):
            self.stopped = True
            return Failure(kind="interrupted", message="stopped; run again to continue")
        if self._timeout and time.monotonic() - self._started > self._timeout:
            return Failure(kind="crash", message=f"timed out after {self._timeout / 60:g} minutes")
        return None

    def _try_again(self, failure: Failure) -> None:
        budget = "resubmission" if self._batch and failure.kind == "interrupted" else "retry"
        spent, limit = self._spent[budget], self._limits[budget]
        message = failure.message.removesuffix("; run again to continue")
        if self.stopped or failure.kind not in ("crash", "interrupted"):
            self.failure = failure
        elif spent >= limit:
            jobs = sum(self._spent.values()) + 1
            message = f"gave up after {jobs} attempts: {message}" if jobs > 1 else message
            self.failure = failure.model_copy(update={"message": message})
        else:
            self._spent[budget] += 1
            self.say(f"{budget} {spent + 1} of {limit}: {message}")
            try:
                self._start(self.job.model_copy(update={"id": new_token()}))
            except Exception as error:
                self._fail(error)

    def refresh(self) -> bool:
        if not (self.status.done or self.failure):
            follower = self._follower
            over = follower.refresh()
            if not follower.status.done and ((cut := self._cut_short()) or over):
                self._current.close()
                follower.refresh()
                failure = follower.failure if over and not self.stopped else cut
                if failure and not follower.status.done:
                    self._try_again(failure)
            # A new job lists no stages at first.
            if follower.status.stages:
                self.status = follower.status
                self.on_status(self.status)
        return self.status.done or self.failure is not None
