"""A pass's work on this machine: a runner for each worker, in a thread of its own."""

import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from math import prod

from mgsetup.ensemble.log import Log
from mgsetup.ensemble.order import Order, Task
from mgsetup.ensemble.runner import SAVING_SECONDS, Runner, Verdict
from mgsetup.ensemble.slots import local_slots, visible_gpus
from mgsetup.jobs.attempts import Attempts
from mgsetup.jobs.job import Job
from mgsetup.jobs.launchers import Worker


@dataclass
class _Pile:
    untouched: list[Task]
    """The first to be taken is last."""
    eyed: dict["_LocalDesk", Task] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)


class _LocalDesk:
    """See `Desk`."""

    def __init__(self, order: Order, pile: _Pile, log: Log) -> None:
        self.order, self._pile, self._log = order, pile, log

    def upcoming(self) -> Task | None:
        with (pile := self._pile).lock:
            if self not in pile.eyed and pile.untouched:
                pile.eyed[self] = pile.untouched.pop()
            return pile.eyed.get(self)

    def take(self) -> Task | None:
        with (pile := self._pile).lock:
            return pile.eyed.pop(self if self.upcoming() else next(iter(pile.eyed), self), None)

    def follow(self, task: Task, attempts: Attempts) -> None:
        ledger, name = self._log.ledger, task.name
        attempts.on_start = lambda: ledger.update(name, attempts=ledger.entries[name].attempts + 1)
        self._log.begin(name, attempts)

    def conclude(self, task: Task, verdict: Verdict) -> None:
        self._log.conclude(task.name, verdict)

    def say(self, text: str) -> None:
        self._log.say(text)


def work_here(model: Job, order: Order, log: Log) -> None:
    ranks, gpus = prod(model.grid or ()), [] if model.backend == "cpu" else visible_gpus()
    slots = local_slots(order.policy.at_once, ranks, gpus)[: len(order.tasks)]
    pile = _Pile(list(reversed(order.tasks)))
    desks = [_LocalDesk(order, pile, log) for _ in slots]
    for desk in desks:  # The first tasks go to different workers.
        desk.upcoming()
    runners = [
        Runner(model, desk, Worker(ranks, slot, SAVING_SECONDS, echo=log.say), log.stop)
        for desk, slot in zip(desks, slots, strict=True)
    ]
    with ThreadPoolExecutor(len(runners)) as threads:
        # The context makes a flow that a thread runs a subflow of ours.
        for each in [threads.submit(contextvars.copy_context().run, r.run) for r in runners]:
            each.result()
