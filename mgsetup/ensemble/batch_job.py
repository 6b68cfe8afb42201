"""What an ensemble's batch job runs on its first node:

    python -m mgsetup.ensemble.batch_job JOB_AS_JSON

It takes configurations from the board until none is left or it is asked to stop, and needs no pass
for that. The ranks are a step of their own, so that their crash does not end the allocation.
"""

import os
import sys
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from mgsetup.ensemble.board import Board, Turn
from mgsetup.ensemble.order import Order, Task
from mgsetup.ensemble.runner import SAVING_SECONDS, Runner, Verdict
from mgsetup.jobs.attempts import FOLDER_POLL_SECONDS, Attempts
from mgsetup.jobs.batch_script import rank_count, rank_starter
from mgsetup.jobs.failure import Failure, describe, print_failure, printable
from mgsetup.jobs.job import Job
from mgsetup.jobs.launchers import Worker
from mgsetup.jobs.signals import stop_signals
from mgsetup.storage.documents import read_document, write_document
from mgsetup.storage.errors import DamageError, FolderBusyError
from mgsetup.storage.lock import holding
from mgsetup.workspace.progress import JobStatus

CLAIMING_SECONDS = 0.5
"""Outlasts anyone who only asks whether a configuration is taken."""
_STOPPED = Failure(kind="interrupted", message="its job was stopped")
_DIED = Failure(kind="crash", message="its job ended without a word", retryable=True)


def _say(text: str) -> None:
    print(printable(text, sys.stdout), flush=True)


@dataclass
class _Held:
    lock: ExitStack
    turn: Turn
    attempts: Attempts | None = None


class BoardDesk:
    """See `Desk`. One thread uses it, and another calls `refresh`."""

    def __init__(self, job: Job, stop: threading.Event) -> None:
        self._job, self._stop, self._board = job, stop, Board(job.folder.path.parents[1])
        self._edition: object = None
        self._refreshing = threading.Lock()
        self._eyed: Task | None = None
        self._has_begun = False
        self._held: dict[str, _Held] = {}
        self.refresh()

    def say(self, text: str) -> None:
        _say(text)

    def refresh(self) -> None:
        """Follows a new order if it has our purpose, and else stops the job."""
        with self._refreshing:
            try:
                with self._board.order_path.open("rb") as file:  # NFS would cache a mere stat.
                    found = os.fstat(file.fileno())
                if (edition := (found.st_ino, found.st_mtime_ns)) == self._edition:
                    return
                order = read_document(self._board.order_path, Order)
            except FileNotFoundError:
                order = None
            if order is None or order.purpose != self._job.purpose:
                self._stop.set()
                return
            self._tasks = {task.name: task for task in order.tasks}
            self._untouched = (task for task in order.tasks if self._board.eye(task.name))
            self._edition, self.order = edition, order

    def _is_open(self, task: Task) -> bool:
        turn = self._board.turn(task.name, task.goal)
        return not ((turn and turn.is_over) or self._board.cancel_path(task.name).exists())

    def _is_free(self, task: Task) -> bool:
        return self._is_open(task) and not self._board.is_taken(task.name)

    def upcoming(self) -> Task | None:
        self._eyed = self._eyed or next(self._untouched, None)
        return self._eyed

    def _claim(self, task: Task) -> bool:
        with ExitStack() as lock, suppress(FolderBusyError):
            lock.enter_context(holding(self._board.lock_path(task.name), "", CLAIMING_SECONDS))
            self.refresh()
            if self._is_open(task) and task == self._tasks.get(task.name):
                first = Turn(goal=task.goal, batch="", changes={"attempts": task.attempts})
                turn = self._board.turn(task.name, task.goal) or first
                self._held[task.name] = _Held(lock.pop_all(), turn)
        return task.name in self._held

    def take(self) -> Task | None:
        while not self._stop.is_set():
            order, eyed, self._eyed = self.order, self._eyed, None
            eyed = eyed and self._tasks.get(eyed.name)
            # A new job begins with the first that is free, which its forerunner may have left.
            preferred = chain(filter(None, [eyed]), self._untouched) if self._has_begun else ()
            for task in chain(preferred, order.tasks):
                if self._stop.is_set() or self.order is not order:
                    self._board.look_away(task.name)
                    break
                if task.name not in self._held and self._is_free(task) and self._claim(task):
                    self._has_begun = True
                    return task
            self.refresh()
            if self.order is order:
                break
        return None

    def _note(self, name: str, changes: Verdict | None = None, **facts: Any) -> None:
        held = self._held[name]
        facts |= {"batch": self._job.id, "changes": held.turn.changes | (changes or {})}
        if held.attempts:
            facts |= {"job": held.attempts.job.id, "spent": dict(held.attempts.budget.spent)}
        held.turn = held.turn.model_copy(update=facts)
        self._board.write(name, held.turn)

    def follow(self, task: Task, attempts: Attempts) -> None:
        name, held = task.name, self._held[task.name]
        earlier, held.attempts = held.turn, attempts

        def tell(text: str) -> None:
            _say(f"{name}: {text}")
            self._note(name, {"message": text}, news=(*held.turn.news, text))

        def count() -> None:
            self._note(name, {"attempts": held.turn.changes["attempts"] + 1})

        def must_stop() -> bool:
            # Slurm's SIGTERM may reach the ranks before us.
            if (failure := attempts.job.failure()) and failure.kind == "interrupted":
                self._stop.set()
            # Saving may outlast the job, which the next must not take for a crash.
            if self._stop.is_set() and not held.turn.failure:
                self._note(name, failure=_STOPPED)
            return self._board.cancel_path(name).exists()

        attempts.budget.spent, attempts.on_start = Counter(earlier.spent), count
        attempts.stoppers.insert(0, must_stop)
        attempts.tell(tell)
        self._note(name, {"state": "running"}, failure=None)
        if earlier.batch and not attempts.failure:
            attempts.failure = attempts.budget.spend(earlier.failure or _DIED, attempts.say)
        if not attempts.failure:
            attempts.say(f"taken by Slurm job {os.environ.get('SLURM_JOB_ID')}")

    def conclude(self, task: Task, verdict: Verdict) -> None:
        name, attempts = task.name, self._held[task.name].attempts
        facts: dict[str, Any] = {"is_over": True}
        if attempts:
            facts |= {"failure": attempts.failure, "status": attempts.status}
            if attempts.stopped and verdict["state"] != "done":
                facts["is_over"] = self._board.cancel_path(name).exists()
        self._note(name, verdict, **facts)
        self._held.pop(name).lock.close()
        _say(f"{name}: {verdict['state']}: {verdict['message']}".removesuffix(": "))

    def close(self) -> None:
        for held in self._held.values():
            held.lock.close()
        if self._eyed:
            self._board.look_away(self._eyed.name)


def _watch(job: Job, desk: BoardDesk, stop: threading.Event) -> None:
    while not stop.wait(FOLDER_POLL_SECONDS / 4):
        with suppress(OSError, DamageError):
            desk.refresh()
        with suppress(OSError):
            if job.stop_requested():
                stop.set()


def _work(job: Job, stop: threading.Event) -> None:
    slurm = job.setup.slurm
    assert slurm
    ranks, patience = rank_count(slurm, job.grid), max(SAVING_SECONDS, slurm.warning_seconds)
    worker = Worker(ranks, patience=patience, prefix=rank_starter(slurm, ranks), echo=_say)
    write_document(job.folder.status_path, JobStatus(job=job.id), durable=False)
    with closing(BoardDesk(job, stop)) as desk:
        threading.Thread(target=_watch, args=(job, desk, stop), daemon=True).start()
        Runner(job, desk, worker, stop).run()
    if not stop.is_set():
        write_document(job.folder.status_path, JobStatus(job=job.id, done=True), durable=False)


def main(job: Job) -> int:
    failure = None
    with stop_signals() as stop:
        try:
            _work(job, stop)
        except Exception as error:
            failure = describe(error)
        if not failure and stop.is_set():
            failure = Failure(kind="interrupted", message="the job was stopped")
        if failure:
            job.report_failure(failure.model_copy(update={"job": job.id}))
            print_failure(failure)
    return failure.exit_status if failure else 0


if __name__ == "__main__":
    sys.exit(main(Job.model_validate_json(sys.argv[1])))
