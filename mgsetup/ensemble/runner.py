"""Gives a worker one configuration after another, on this machine or in a batch job.

The worker gets its next job as soon as it has ended the last. Judging that one, and looking at the
one to follow, happen while it computes.
"""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, Protocol

from mgsetup.ensemble.common_lattice import misfit
from mgsetup.ensemble.discovery import signature_of
from mgsetup.ensemble.order import Order, Task
from mgsetup.ensemble.retention import as_done
from mgsetup.jobs.attempts import Attempts, check_job
from mgsetup.jobs.failure import Failure, describe
from mgsetup.jobs.job import Job
from mgsetup.jobs.launchers import Worker
from mgsetup.jobs.worker import EVERYTHING

SAVING_SECONDS = 120.0
GROWING_SECONDS = 3600.0
"""How long a file that ends too early may lie untouched and still count as being written."""
_BEING_WRITTEN = Failure(kind="busy", message="its file is still being written")
_CHANGED = Failure(kind="crash", message="its folder changed as it was finished", retryable=True)

Verdict = dict[str, Any]
"""Changes to a configuration's entry in the ledger."""


class Desk(Protocol):
    """Where a runner gets its tasks, and reports on them."""

    order: Order

    def take(self) -> Task | None:
        """One that no other runner has, or None if none is left."""

    def upcoming(self) -> Task | None:
        """The one that `take` will give, unless a runner with nothing else to do comes first."""

    def follow(self, task: Task, attempts: Attempts) -> None:
        """Precedes the first attempt."""

    def conclude(self, task: Task, verdict: Verdict) -> None: ...

    def say(self, text: str) -> None: ...


def _unsettled_seconds(order: Order, task: Task) -> float:
    # A file server's clock may be ahead of ours.
    touched = min(task.signature[1] / 1e9, order.seen)
    return max(0.0, touched + order.policy.settle_seconds - time.time())


def screen(order: Order, job: Job, task: Task, ranks: int, stop: threading.Event) -> Failure | None:
    """Why a task is not worth a worker. Waits for its file to settle."""
    if stop.wait(_unsettled_seconds(order, task)):
        return None
    if signature_of(task.gauge) != task.signature:
        return _BEING_WRITTEN
    if other_lattice := misfit(task.gauge, order.lattice):
        return Failure(kind="input", message=other_lattice, retryable=True)
    try:
        check_job(job, ranks)
    except Exception as error:
        failure, age = describe(error), time.time() - task.signature[1] / 1e9
        may_grow = failure.kind == "truncated" and task.is_new and age < GROWING_SECONDS
        return _BEING_WRITTEN if may_grow else failure
    return None


def verdict_on(failure: Failure) -> Verdict:
    if failure.kind == "busy":
        return {"state": "waiting", "message": failure.message}
    return {"state": "failed", "message": failure.message, "final": not failure.retryable}


class Runner:
    def __init__(self, model: Job, desk: Desk, worker: Worker, stop: threading.Event) -> None:
        self._model, self._desk, self._worker, self._stop = model, desk, worker, stop
        self._beside = ThreadPoolExecutor(2)
        self._screened: dict[Task, Future[Failure | None]] = {}
        self._unconcluded: list[tuple[Task, Attempts]] = []

    def run(self) -> None:
        with self._beside, closing(self._worker):
            try:
                while not self._stop.is_set() and (task := self._desk.take()):
                    self._take_turn(task)
            except BaseException:
                self._stop.set()
                raise
            finally:
                self._conclude_last()

    def _screen(self, task: Task) -> Future[Failure | None]:
        order = self._desk.order
        job = order.job(self._model, task)
        return self._beside.submit(screen, order, job, task, self._worker.ranks, self._stop)

    def _objection(self, task: Task) -> Failure | None:
        screened = self._screened.pop(task, None) or self._screen(task)
        self._screened.clear()
        if not screened.done():
            self._conclude_last()
        objection = screened.result()
        return objection if signature_of(task.gauge) == task.signature else _BEING_WRITTEN

    def _take_turn(self, task: Task) -> None:
        desk, objection = self._desk, self._objection(task)
        if self._stop.is_set():
            return
        if objection and objection.kind == "busy":
            desk.conclude(task, verdict_on(objection))
            return
        order, upcoming = desk.order, desk.upcoming()
        job, minutes = order.job(self._model, task), order.policy.timeout_minutes
        if upcoming and not _unsettled_seconds(order, upcoming):
            job = job.model_copy(update={"upcoming": upcoming.gauge})
        attempts = Attempts(job, order.policy.retries, minutes and 60 * minutes, self._worker)
        attempts.failure = objection
        attempts.ask(EVERYTHING)
        attempts.stoppers.append(self._stop.is_set)
        desk.follow(task, attempts)
        with attempts:
            self._conclude_last()
            if upcoming:
                self._screened[upcoming] = self._screen(upcoming)
            try:
                attempts.wait()
            except Exception as error:
                attempts.failure = describe(error)
        self._unconcluded.append((task, attempts))

    def _conclude_last(self) -> None:
        while self._unconcluded:
            task, attempts = self._unconcluded.pop()
            self._desk.conclude(task, self._verdict(task, attempts))

    def _verdict(self, task: Task, attempts: Attempts) -> Verdict:
        folder, drop = attempts.job.folder, self._desk.order.policy.drop
        if done := as_done(self._model.setup, folder, task.signature, drop, self._desk.say):
            return done
        failure = attempts.failure or _CHANGED
        if signature_of(task.gauge) != task.signature:
            return verdict_on(_BEING_WRITTEN)
        if attempts.stopped:
            begun = folder.record_path.exists()
            return {"state": "partial" if begun else "waiting", "message": failure.message}
        return verdict_on(failure)
