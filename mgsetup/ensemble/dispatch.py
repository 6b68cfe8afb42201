"""A pass under Slurm: it keeps jobs in the queue while work remains, and follows the board."""

import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from mgsetup.ensemble.board import Board, Turn
from mgsetup.ensemble.log import Log
from mgsetup.ensemble.order import Order, Task
from mgsetup.ensemble.places import MOST_COMMANDS, Place, end_jobs_in
from mgsetup.ensemble.runner import Verdict, screen, verdict_on
from mgsetup.jobs.attempts import FOLDER_POLL_SECONDS, Attempts
from mgsetup.jobs.batch_script import rank_count
from mgsetup.jobs.budget import Budget
from mgsetup.jobs.failure import Failure, describe
from mgsetup.jobs.job import Job
from mgsetup.jobs.slurm import submission_path
from mgsetup.jobs.worker import EVERYTHING
from mgsetup.storage.documents import write_document

JOBS_AT_ONCE = 4
_STOPPED = Failure(kind="interrupted", message="stopped; run again to continue")


class _Mirror(Attempts):
    """Shows a flow the attempts that batch jobs make. It is never entered."""

    _told = 0

    def reflect(self, turn: Turn) -> None:
        self.job = self.job.model_copy(update={"id": turn.job})
        self._take(turn.status if turn.is_over else self.job.status())
        for text in turn.news[self._told :]:
            self.say(text)
        self._told = len(turn.news)

    def end(self, verdict: Verdict, failure: Failure | None) -> None:
        if verdict["state"] == "done":
            self.status = self.status.model_copy(update={"done": True})
        else:
            self.stopped = verdict["state"] != "failed"
            self.failure = failure or Failure(kind="crash", message=verdict["message"])


class Dispatch:
    def __init__(self, model: Job, order: Order, log: Log) -> None:
        assert model.setup.slurm
        self._slurm, self._order, self._log = model.setup.slurm, order, log
        self._model = model.model_copy(update={"purpose": order.purpose})
        self._board, self._at_once = Board(order.output), order.policy.at_once or JOBS_AT_ONCE
        self._pause = min(self._slurm.poll_seconds, FOLDER_POLL_SECONDS)
        self._left = {task.name: task for task in order.tasks}
        self._mirrors: dict[str, _Mirror] = {}
        self._lock = threading.RLock()
        self._jobs = self._taken = 0
        """How many are in the queue, and how many configurations they hold."""
        self._have_worked: set[str] = set()
        self._last_failure = _STOPPED
        self._may_have_jobs = False

    def run(self) -> None:
        self._forget_earlier_turns()
        self._refuse_unfit()
        self._publish()
        places = self._find_places()
        with ThreadPoolExecutor(len(places) or 1) as threads:
            context = contextvars.copy_context
            kept = [threads.submit(context().run, self._keep, place) for place in places]
            try:
                while wait(kept, timeout=self._pause).not_done:
                    self._look()
            except BaseException:
                self._log.stop.set()
                raise
        for each in kept:
            each.result()
        self._look()
        for task in list(self._left.values()):
            if not self._log.stop.is_set():
                self._conclude(task, verdict_on(self._last_failure), self._last_failure)
            elif task.name in self._mirrors:
                self._leave(task)
        if not self._may_have_jobs:
            self._board.clear()

    def _publish(self) -> None:
        self._board.path.mkdir(exist_ok=True)
        order = self._order.model_copy(update={"tasks": tuple(self._left.values())})
        write_document(self._board.order_path, order)

    def _forget_earlier_turns(self) -> None:
        """Those with other goals, and those whose end the survey has seen and not let stand."""
        for name in self._board.names() & self._left.keys():
            self._board.cancel_path(name).unlink(missing_ok=True)
            turn, before = self._board.turn(name, None), self._log.ledger.earlier.get(name)
            if turn and turn.is_over:
                was_seen = before is None or before.state == turn.changes["state"]
                if was_seen or turn.goal != self._left[name].goal:
                    self._board.forget(name)

    def _refuse(self, task: Task, failure: Failure) -> None:
        if failure.kind != "busy":
            self._mirror(task)
        self._conclude(task, verdict_on(failure), failure)

    def _refuse_unfit(self) -> None:
        """No job waits in the queue for bad input, or beside one that has a configuration alone."""
        order, ranks, fit = self._order, rank_count(self._slurm, self._model.grid), 0
        alone = [task for task in order.tasks if submission_path(order.output / task.name).exists()]
        failures = end_jobs_in([order.output / task.name for task in alone], self._log.say)
        for task, failure in zip(alone, failures, strict=True):
            if failure:
                self._refuse(task, failure)
        for task in list(self._left.values()):
            if fit == self._at_once:
                break
            if failure := screen(order, order.job(self._model, task), task, ranks, self._log.stop):
                self._refuse(task, failure)
            else:
                fit += 1

    def _find_places(self) -> list[Place]:
        """Those that have a job, and as many others as there is work for."""
        board, say = self._board, self._log.say
        folders = [board.place(number + 1) for number in range(self._at_once)]
        used = [each for each in folders if submission_path(each).exists()]
        surplus = [each for each in board.places() if each not in folders]
        places = {folder: Place(self._model, folder, say) for folder in folders}
        with ThreadPoolExecutor(MOST_COMMANDS) as threads:
            asked = {folder: threads.submit(places[folder].take_over) for folder in used}
            for failure in filter(None, end_jobs_in(surplus, say)):
                say(failure.message)
        for folder, answer in asked.items():
            if error := answer.exception():
                self._give_up(describe(error))
                self._may_have_jobs = True
                del places[folder]
        self._jobs = sum(place.is_filled for place in places.values())
        filled_first = sorted(places.values(), key=lambda place: not place.is_filled)
        return filled_first[: max(self._jobs, len(self._left))]

    def _give_up(self, failure: Failure) -> None:
        """On one place. If no other does the work, this is why it has failed."""
        self._last_failure = failure
        self._log.say(f"one batch job fewer: {failure.message}")

    def _is_at_work(self) -> bool:
        return bool(self._left) and not self._log.stop.is_set()

    def _lacks_a_job(self) -> bool:
        return self._is_at_work() and max(self._jobs, self._taken) < len(self._left)

    def _await_need(self) -> bool:
        """Counts the caller's next job in, unless the work ends first."""
        while self._is_at_work():
            with self._lock:
                if self._lacks_a_job():
                    self._look()
                if self._lacks_a_job():
                    self._publish()  # A new job then need not go through what has ended.
                    self._jobs += 1
                    return True
            time.sleep(self._pause)
        return False

    def _keep(self, place: Place) -> None:
        """A job that has taken a configuration spends that one's budget, and others the place's."""
        budget = Budget(self._order.policy.retries, self._slurm)
        while place.is_filled or self._await_need():
            try:
                ending = place.see_through(self._is_at_work)
            except Exception as error:
                ending, budget = describe(error), Budget(0, None)
            with self._lock:
                self._jobs -= 1
                self._look()
            if not self._is_at_work():
                return
            if place.job.id in self._have_worked:
                budget.spent.clear()
                self._log.say(f"{place.job.folder.path.name}: {ending.message}")
            elif failure := budget.spend(ending, self._log.say):
                # No configuration is to blame, so the next pass tries again.
                self._give_up(failure.model_copy(update={"retryable": True}))
                return

    def _mirror(self, task: Task) -> _Mirror:
        if task.name not in self._mirrors:
            mirror = self._mirrors[task.name] = _Mirror(self._order.job(self._model, task))
            mirror.ask(EVERYTHING)
            self._log.begin(task.name, mirror)
        return self._mirrors[task.name]

    def _conclude(self, task: Task, verdict: Verdict, failure: Failure | None) -> None:
        if mirror := self._mirrors.pop(task.name, None):
            mirror.end(verdict, failure)
        del self._left[task.name]
        self._log.conclude(task.name, verdict)

    def _leave(self, task: Task) -> None:
        begun = self._mirrors[task.name].job.folder.record_path.exists()
        verdict = {"state": "partial" if begun else "waiting", "message": _STOPPED.message}
        self._conclude(task, verdict, _STOPPED)

    def _follow(self, task: Task, turn: Turn, is_taken: bool) -> None:
        self._have_worked.add(turn.batch)
        if turn.job:
            self._mirror(task).reflect(turn)
        if turn.is_over:
            self._conclude(task, turn.entry_changes, turn.failure)
            return
        facts = {key: turn.changes[key] for key in ("state", "attempts")}
        if facts != self._log.ledger.entries[task.name].model_dump(include=set(facts)):
            self._log.ledger.update(task.name, **facts)
        if any(stopper() for stopper in self._mirrors[task.name].stoppers):
            self._board.cancel_path(task.name).touch()
            if not is_taken:
                self._leave(task)

    def _look(self) -> None:
        # A file server that falters has ended no job.
        with self._lock, suppress(OSError):
            names, taken = self._board.names(), 0
            for task in [task for name, task in self._left.items() if name in names]:
                is_taken = self._board.is_taken(task.name)
                if turn := self._board.turn(task.name, task.goal):
                    self._follow(task, turn, is_taken)
                taken += is_taken and task.name in self._left
            self._taken = taken
