"""One pass over an ensemble: finds what is left to do, and has workers or batch jobs do it."""

import contextvars
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field

from mgsetup.ensemble.common_lattice import common_lattice
from mgsetup.ensemble.dispatch import Dispatch
from mgsetup.ensemble.ledger import Member, is_ensemble
from mgsetup.ensemble.ledger_writer import open_ledger
from mgsetup.ensemble.local import work_here
from mgsetup.ensemble.log import Log
from mgsetup.ensemble.order import Order
from mgsetup.ensemble.places import dismiss_jobs
from mgsetup.ensemble.settings import Ensemble
from mgsetup.ensemble.survey import Survey
from mgsetup.errors import InputError
from mgsetup.jobs.attempts import Attempts
from mgsetup.jobs.failure import REQUEUE
from mgsetup.jobs.job import Job
from mgsetup.kernels import BackendName
from mgsetup.storage.errors import FolderBusyError
from mgsetup.storage.tables import Extents


@dataclass(frozen=True)
class Outcome:
    members: list[Member] = field(default_factory=list)
    computed: list[str] = field(default_factory=list)
    """The names of those that this pass finished."""
    stopped: bool = False
    skipped: bool = False
    """Another pass was at work."""

    @property
    def failed(self) -> list[Member]:
        return [member for member in self.members if member.state == "failed"]

    @property
    def exit_status(self) -> int:
        return REQUEUE if self.stopped else int(bool(self.failed))

    @property
    def summary(self) -> str:
        if self.skipped:
            return "another pass is at work on this ensemble; nothing was started"
        counts = Counter(member.state for member in self.members)
        parts = [f"{counts.pop('done', 0)} of {len(self.members)} done ({len(self.computed)} new)"]
        parts += [f"{count} {state}" for state, count in counts.items() if state != "failed"]
        if names := [member.name for member in self.failed]:
            more = ", ..." if len(names) > 10 else ""
            parts.append(f"{len(names)} failed: {', '.join(names[:10])}{more}")
        return "stopped; " * self.stopped + ", ".join(parts)


@dataclass
class Pass:
    ensemble: Ensemble
    backend: BackendName = "auto"
    grid: Extents | None = None
    retry_failed: bool = False
    say: Callable[[str], None] = lambda text: None
    progress: Callable[[int, int], None] = lambda ended, total: None
    on_begun: Callable[[Attempts], None] = lambda attempts: None
    should_stop: Callable[[], bool] = lambda: False

    def check(self) -> None:
        """A pattern that has never matched is a mistake, and earns no output folder."""
        if not (is_ensemble(self.ensemble.output) or self.ensemble.pattern.matches()):
            raise InputError(f"no file matches {self.ensemble.pattern}")

    def run(self) -> Outcome:
        """Raises `InputError` only for what concerns the whole ensemble."""
        outcome = self._run(may_work=True)
        assert outcome
        return outcome

    def run_if_idle(self) -> Outcome | None:
        """None, and the ledger as it was, unless every configuration is done."""
        return self._run(may_work=False)

    def _run(self, may_work: bool) -> Outcome | None:
        ensemble, seen = self.ensemble, time.time()
        self.check()
        with ExitStack() as leaving:
            try:
                ledger = leaving.enter_context(open_ledger(ensemble))
            except FolderBusyError:
                return Outcome(skipped=True)
            model = Job(setup=ensemble.shared, backend=self.backend, grid=self.grid)
            survey = Survey(ensemble, model, self.retry_failed, self.say)
            entries, due = survey.run(ledger.earlier)
            if not may_work and any(entry.state != "done" for entry in entries.values()):
                return None
            ledger.begin(entries)
            log = Log(ledger, self.say, self.on_begun)
            self.say(f"{len(due)} of {len(entries)} configurations to set up")
            if not (due and ensemble.shared.slurm):
                dismiss_jobs(ensemble.output, self.say)
            if due:
                order = Order(
                    output=ensemble.output,
                    policy=ensemble.policy,
                    purpose=survey.purpose,
                    lattice=common_lattice(ensemble, entries),
                    seen=seen,
                    tasks=due,
                )
                self._work_through(model, order, log)
            computed = [each.name for each in due if ledger.entries[each.name].state == "done"]
            return Outcome(ledger.members(), computed, log.stop.is_set())

    def _work_through(self, model: Job, order: Order, log: Log) -> None:
        def work() -> None:
            Dispatch(model, order, log).run() if model.setup.slurm else work_here(model, order, log)

        with ThreadPoolExecutor(1) as thread:
            working, total = thread.submit(contextvars.copy_context().run, work), len(order.tasks)
            try:
                while not working.done():
                    wait([working], timeout=0.1)
                    if len(log.ended) < total and self.should_stop():
                        log.stop.set()
                    if not log.stop.is_set():
                        self.progress(len(log.ended), total)
                working.result()
            except BaseException:
                log.stop.set()
                raise
