"""One pass over an ensemble: finds what is left to do, and does it in threads. Needs no Prefect."""

import contextvars
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import version
from math import prod
from pathlib import Path
from typing import Any, Literal

from mgsetup.config import Extents, Setup
from mgsetup.ensemble.book import Book, open_book
from mgsetup.ensemble.discovery import (
    Configuration,
    Signature,
    discover,
    numbers_in_order,
    signature_of,
)
from mgsetup.ensemble.finished import figures_of, finished_states, folder_stamp
from mgsetup.ensemble.ledger import Entry, Member, is_ensemble
from mgsetup.ensemble.retention import retain
from mgsetup.ensemble.settings import Ensemble
from mgsetup.ensemble.settling import may_still_grow, seconds_to_settle
from mgsetup.ensemble.slots import Environment, local_slots, visible_gpus
from mgsetup.errors import InputError
from mgsetup.flows.attempts import Attempts
from mgsetup.stages.failure import REQUEUE, Failure, describe
from mgsetup.stages.sources import check_setup
from mgsetup.stages.status import Job
from mgsetup.storage.documents import fingerprint
from mgsetup.storage.errors import FolderBusyError
from mgsetup.storage.folder import Folder

BATCH_JOBS_AT_ONCE = 4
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


def follow_plainly(attempts: Attempts) -> None:
    with attempts:
        attempts.wait()


@dataclass
class Pass:
    ensemble: Ensemble
    backend: Literal["auto", "cpu", "cuda"] = "auto"
    grid: Extents | None = None
    retry_failed: bool = False
    say: Callable[[str], None] = lambda text: None
    progress: Callable[[int, int], None] = lambda ended, total: None
    follow: Callable[[Attempts], None] = follow_plainly
    """Enters the attempts and waits for their end."""
    should_stop: Callable[[], bool] = lambda: False

    def check(self) -> None:
        """A pattern that has never matched is a mistake, and earns no output folder."""
        if not (is_ensemble(self.ensemble.output) or self.ensemble.pattern.matches()):
            raise InputError(f"no file matches {self.ensemble.pattern}")

    def run(self) -> Outcome:
        """Raises `InputError` only for what concerns the whole ensemble."""
        self._stop, self._seen = threading.Event(), time.time()
        self.check()
        with ExitStack() as leaving:
            try:
                book = leaving.enter_context(open_book(self.ensemble))
            except FolderBusyError:
                return Outcome(skipped=True)
            due = self._survey(book)
            self.say(f"{len(due)} of {len(book.entries)} configurations to set up")
            self._work_through(due, book)
            computed = [each.name for each in due if book.entries[each.name].state == "done"]
            return Outcome(book.members(), computed, self._stop.is_set())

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
        done = {"state": "done", "message": "", "final": False, "figures": figures_of(states)}
        try:
            if retain(folder, states, self.ensemble.policy.drop):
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

    def _survey(self, book: Book) -> list[Configuration]:
        """Begins the ledger, and returns the configurations to set up."""
        ensemble = self.ensemble
        names = {entry.gauge: name for name, entry in book.earlier.items()}
        found = {c.name: c for c in discover(ensemble.pattern, ensemble.output, names, self.say)}
        if not (found or book.earlier):
            raise InputError(f"no file matches {ensemble.pattern}")
        policy, shared = ensemble.policy, ensemble.shared.model_dump(mode="json")
        how = [shared.pop("slurm"), self.backend, self.grid, policy.retries, policy.timeout_minutes]
        what = fingerprint([version("mgsetup"), shared, policy.drop])

        def blank(gauge: Path, signature: Signature | None, **more: Any) -> Entry:
            goal = fingerprint([what, signature])
            return Entry(gauge=gauge, goal=goal, inputs=fingerprint([goal, how]), **more)

        entries = {}
        # Finished set-ups stay listed after their gauge files have gone to tape.
        for name, old in book.earlier.items():
            if name not in found and old.figures and (ensemble.output / name).is_dir():
                new = blank(old.gauge, None, figures=old.figures, message=_OUTDATED)
                entries[name] = self._judge(name, None, new, old)
        for name, each in found.items():
            new = blank(each.path, each.signature)
            entries[name] = self._judge(name, each.signature, new, book.earlier.get(name, new))
        book.begin({name: entries[name] for name in sorted(entries, key=numbers_in_order)})
        due = [each for name, each in found.items() if entries[name].state == "waiting"]
        # The batch jobs of a killed pass hold their places, so they are taken over first.
        running = {name for name, entry in book.earlier.items() if entry.state == "running"}
        return sorted(due, key=lambda each: each.name not in running)

    def _slots(self) -> list[Environment]:
        at_once = self.ensemble.policy.at_once
        if self.ensemble.shared.slurm:
            return [{} for _ in range(at_once or BATCH_JOBS_AT_ONCE)]
        gpus = [] if self.backend == "cpu" else visible_gpus()
        return local_slots(at_once, prod(self.grid or ()), gpus)

    def _work_through(self, due: list[Configuration], book: Book) -> None:
        free: queue.SimpleQueue[Environment] = queue.SimpleQueue()
        for slot in self._slots() if due else ():
            free.put(slot)

        def in_a_slot(configuration: Configuration) -> None:
            slot = free.get()
            try:
                self._take_turn(configuration, book, slot)
            finally:
                free.put(slot)

        with ThreadPoolExecutor(max(1, free.qsize())) as threads:
            # The context makes a flow that a thread runs a subflow of ours.
            turns = {threads.submit(contextvars.copy_context().run, in_a_slot, c) for c in due}
            try:
                while turns:
                    ended, turns = wait(turns, timeout=0.1)
                    for turn in ended:
                        turn.result()
                    if turns and self.should_stop():
                        self._stop.set()
                    if not self._stop.is_set():
                        self.progress(len(due) - len(turns), len(due))
            except BaseException:
                self._stop.set()
                raise

    def _take_turn(self, configuration: Configuration, book: Book, slot: Environment) -> None:
        name, policy = configuration.name, self.ensemble.policy
        settling = seconds_to_settle(configuration, self._seen, policy.settle_seconds)
        if self._stop.wait(settling):
            return
        if self._is_growing(configuration, book):
            verdict: dict[str, Any] = _BEING_WRITTEN
        else:
            verdict = self._set_up(configuration, book, slot)
        book.update(name, **verdict)
        if figures := book.entries[name].figures:
            self.say(
                f"{name}: done in {figures.seconds:.2f} s, plaquette {figures.plaquette:.7f}, "
                f"solve in {figures.iterations} iterations"
            )
        else:
            self.say(f"{name}: {verdict['state']}: {verdict['message']}")

    def _is_growing(self, configuration: Configuration, book: Book) -> bool:
        if signature_of(configuration.path) != configuration.signature:
            return True
        try:
            check_setup(self._setup(configuration))
        except Exception as error:
            name = configuration.name
            return describe(error).kind == "truncated" and may_still_grow(
                configuration, book.entries[name], book.earlier.get(name)
            )
        return False

    def _set_up(
        self, configuration: Configuration, book: Book, slot: Environment
    ) -> dict[str, Any]:
        name, policy = configuration.name, self.ensemble.policy
        job = Job(setup=self._setup(configuration), backend=self.backend, grid=self.grid)
        timeout = policy.timeout_minutes and 60 * policy.timeout_minutes
        attempts = Attempts(job, policy.retries, timeout, slot)
        attempts.listeners.append(lambda text: self.say(f"{name}: {text}"))
        attempts.listeners.append(lambda text: book.update(name, message=text))
        attempts.stoppers.append(self._stop.is_set)
        attempts.on_start = lambda: book.update(name, attempts=book.entries[name].attempts + 1)
        book.update(name, state="running")
        mishap = Failure(kind="crash", message="its folder changed as it was finished")
        try:
            self.follow(attempts)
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
        final = attempts.failure is not None and not attempts.blameless
        return {"state": "failed", "message": failure.message, "final": final}
