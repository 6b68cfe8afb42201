"""One pass over an ensemble: finds what is left to do, and does it in threads."""

import contextvars
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from importlib.metadata import version
from math import prod
from pathlib import Path
from typing import Any

from mgsetup.config.setup import Setup
from mgsetup.ensemble.common_lattice import CommonLattice
from mgsetup.ensemble.discovery import (
    Configuration,
    Signature,
    discover,
    numbers_in_order,
    signature_of,
)
from mgsetup.ensemble.finished import complaints, figures_of, folder_stamp
from mgsetup.ensemble.ledger import Entry, Member, is_ensemble
from mgsetup.ensemble.ledger_writer import LedgerWriter, open_ledger
from mgsetup.ensemble.retention import retain
from mgsetup.ensemble.settings import Ensemble
from mgsetup.ensemble.slots import Environment, local_slots, visible_gpus
from mgsetup.errors import InputError
from mgsetup.jobs.attempts import Attempts
from mgsetup.jobs.failure import REQUEUE, Failure, describe
from mgsetup.jobs.job import Job
from mgsetup.jobs.launchers import Worker
from mgsetup.jobs.worker import EVERYTHING
from mgsetup.kernels import BackendName
from mgsetup.pipeline.guard import ever_verified
from mgsetup.pipeline.reuse import finished_states
from mgsetup.pipeline.sources import check_setup
from mgsetup.storage.documents import fingerprint
from mgsetup.storage.errors import FolderBusyError
from mgsetup.storage.folder import Folder
from mgsetup.storage.tables import Extents

BATCH_JOBS_AT_ONCE = 4
SAVING_SECONDS = 120.0
GROWING_SECONDS = 3600.0
"""How long a file that ends too early may lie untouched and still count as being written."""
_BEING_WRITTEN = {"state": "waiting", "message": "its file is still being written"}
_OUTDATED = "not done with these settings, and its gauge file is gone or no longer matched"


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
        self._stop, self._seen = threading.Event(), time.time()
        self.check()
        with ExitStack() as leaving:
            try:
                ledger = leaving.enter_context(open_ledger(self.ensemble))
            except FolderBusyError:
                return Outcome(skipped=True)
            entries, due = self._survey(ledger)
            if not may_work and any(entry.state != "done" for entry in entries.values()):
                return None
            ledger.begin(entries)
            self._lattice = CommonLattice(self.ensemble, entries)
            self.say(f"{len(due)} of {len(ledger.entries)} configurations to set up")
            if due:
                self._work_through(due, ledger)
            computed = [each.name for each in due if ledger.entries[each.name].state == "done"]
            return Outcome(ledger.members(), computed, self._stop.is_set())

    def _setup(self, configuration: Configuration) -> Setup:
        return self.ensemble.setup(configuration.name, configuration.path)

    def _as_done(self, name: str, gauge: Signature | None) -> dict[str, Any] | None:
        """The ledger's words for a finished set-up, once retention has been applied."""
        folder = Folder(self.ensemble.output / name)
        # Taken first, so that it never vouches for a change that we did not see.
        stamp = folder_stamp(folder)
        states = finished_states(self.ensemble.shared, folder, gauge)
        if states is None:
            return None
        done = {
            "state": "done",
            "message": complaints(states),
            "final": False,
            "figures": figures_of(states),
        }
        try:
            if retain(folder, states, self.ensemble.policy.drop, self.say):
                return self._as_done(name, gauge)
        except (FolderBusyError, InputError, OSError) as error:
            self.say(f"{name}: no fields dropped: {error}")
            done["goal"] = ""  # So that the next pass looks again.
        return {**done, "stamp": stamp}

    def _judge(self, name: str, gauge: Signature | None, new: Entry, before: Entry) -> Entry:
        """What needs work comes back as waiting."""
        stamp, same = folder_stamp(Folder(self.ensemble.output / name)), before.inputs == new.inputs
        if stamp and (before.state, before.goal, before.stamp) == ("done", new.goal, stamp):
            return before.model_copy(update={"gauge": new.gauge, "inputs": new.inputs})
        if done := self._as_done(name, gauge):
            return new.model_copy(update={**done, "attempts": before.attempts})
        if same and before.final and not self.retry_failed:
            return before.model_copy(update={"gauge": new.gauge, "stamp": stamp})
        attempts = before.attempts * (same and before.state != "done")
        return new.model_copy(update={"attempts": attempts, "stamp": stamp})

    def _survey(self, ledger: LedgerWriter) -> tuple[dict[str, Entry], list[Configuration]]:
        """How each configuration stands, and those to set up."""
        ensemble = self.ensemble
        names = {entry.gauge: name for name, entry in ledger.earlier.items()}
        found = {c.name: c for c in discover(ensemble.pattern, ensemble.output, names, self.say)}
        if not (found or ledger.earlier):
            raise InputError(f"no file matches {ensemble.pattern}")
        policy, shared = ensemble.policy, ensemble.shared.model_dump(mode="json")
        how = [shared.pop("slurm"), self.backend, self.grid, policy.retries, policy.timeout_minutes]
        what = fingerprint([version("mgsetup"), shared, policy.drop])

        def blank(gauge: Path, signature: Signature | None, **more: Any) -> Entry:
            goal = fingerprint([what, signature])
            return Entry(gauge=gauge, goal=goal, inputs=fingerprint([goal, how]), **more)

        entries = {}
        # Finished set-ups stay listed after their gauge files have gone to tape.
        for name, old in ledger.earlier.items():
            folder = Folder(ensemble.output / name)
            if (
                name not in found
                and folder.path.is_dir()
                and (old.figures or ever_verified(folder))
            ):
                new = blank(old.gauge, None, figures=old.figures, message=_OUTDATED)
                entries[name] = self._judge(name, None, new, old)
        for name, each in found.items():
            new = blank(each.path, each.signature)
            entries[name] = self._judge(name, each.signature, new, ledger.earlier.get(name, new))
        entries = {name: entries[name] for name in sorted(entries, key=numbers_in_order)}
        due = [each for name, each in found.items() if entries[name].state == "waiting"]
        # The batch jobs of a killed pass hold their places, so they are taken over first.
        running = {name for name, entry in ledger.earlier.items() if entry.state == "running"}
        return entries, sorted(due, key=lambda each: each.name not in running)

    def _slots(self) -> list[Environment]:
        at_once = self.ensemble.policy.at_once
        if self.ensemble.shared.slurm:
            return [{} for _ in range(at_once or BATCH_JOBS_AT_ONCE)]
        gpus = [] if self.backend == "cpu" else visible_gpus()
        return local_slots(at_once, prod(self.grid or ()), gpus)

    def _work_through(self, due: list[Configuration], ledger: LedgerWriter) -> None:
        waiting, ended = deque(due), list[str]()

        def work(slot: Environment) -> None:
            with closing(Worker(prod(self.grid or ()), slot, SAVING_SECONDS)) as worker:
                while not self._stop.is_set():
                    try:
                        configuration = waiting.popleft()
                    except IndexError:
                        return
                    self._take_turn(configuration, ledger, worker)
                    ended.append(configuration.name)

        slots = self._slots()[: len(due)]
        with ThreadPoolExecutor(len(slots)) as threads:
            # The context makes a flow that a thread runs a subflow of ours.
            busy = {threads.submit(contextvars.copy_context().run, work, slot) for slot in slots}
            try:
                while busy:
                    idle, busy = wait(busy, timeout=0.1)
                    for thread in idle:
                        thread.result()
                    if len(ended) < len(due) and self.should_stop():
                        self._stop.set()
                    if not self._stop.is_set():
                        self.progress(len(ended), len(due))
            except BaseException:
                self._stop.set()
                raise

    def _take_turn(
        self, configuration: Configuration, ledger: LedgerWriter, worker: Worker
    ) -> None:
        name, policy = configuration.name, self.ensemble.policy
        # A file server's clock may be ahead of ours.
        touched = min(configuration.signature[1] / 1e9, self._seen)
        if self._stop.wait(max(0.0, touched + policy.settle_seconds - time.time())):
            return
        if self._is_growing(configuration, ledger):
            verdict: dict[str, Any] = _BEING_WRITTEN
        elif misfit := self._lattice.misfit(configuration.path):
            verdict = {"state": "failed", "message": misfit, "final": False}
        else:
            verdict = self._set_up(configuration, ledger, worker)
        ledger.update(name, **verdict)
        if figures := ledger.entries[name].figures:
            self.say(
                f"{name}: done in {figures.seconds:.2f} s, plaquette {figures.plaquette:.7f}, "
                f"solve in {figures.iterations} iterations; {verdict['message']}".removesuffix("; ")
            )
        else:
            self.say(f"{name}: {verdict['state']}: {verdict['message']}")

    def _is_growing(self, configuration: Configuration, ledger: LedgerWriter) -> bool:
        if signature_of(configuration.path) != configuration.signature:
            return True
        try:
            check_setup(self._setup(configuration))
        except Exception as error:
            before = ledger.earlier.get(name := configuration.name)
            seen_like_this = before and before.inputs == ledger.entries[name].inputs
            recent = time.time() - configuration.signature[1] / 1e9 < GROWING_SECONDS
            return describe(error).kind == "truncated" and recent and not seen_like_this
        return False

    def _set_up(
        self, configuration: Configuration, ledger: LedgerWriter, worker: Worker
    ) -> dict[str, Any]:
        name, policy = configuration.name, self.ensemble.policy
        job = Job(setup=self._setup(configuration), backend=self.backend, grid=self.grid)
        timeout = policy.timeout_minutes and 60 * policy.timeout_minutes
        attempts = Attempts(job, policy.retries, timeout, worker)
        attempts.ask(EVERYTHING)
        attempts.tell(lambda text: self.say(f"{name}: {text}"))
        attempts.tell(lambda text: ledger.update(name, message=text))
        attempts.stoppers.append(self._stop.is_set)
        attempts.on_start = lambda: ledger.update(name, attempts=ledger.entries[name].attempts + 1)
        ledger.update(name, state="running")
        mishap = Failure(kind="crash", message="its folder changed as it was finished")
        try:
            with attempts:
                self.on_begun(attempts)
                attempts.wait()
        except Exception as error:
            mishap = describe(error)
        if attempts.status.done and (done := self._as_done(name, configuration.signature)):
            return done
        failure = attempts.failure or mishap
        if signature_of(configuration.path) != configuration.signature:
            return _BEING_WRITTEN
        if attempts.stopped or failure.kind == "busy":
            begun = attempts.stopped and job.folder.record_path.exists()
            return {"state": "partial" if begun else "waiting", "message": failure.message}
        final = attempts.failure is not None and not failure.retryable
        return {"state": "failed", "message": failure.message, "final": final}
