"""Runs a job under Slurm. Success is judged from the folder; squeue only says whether it lives."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mgsetup.config.slurm import Slurm
from mgsetup.jobs.batch_script import (
    job_name,
    job_script,
    log_path,
    requested_clusters,
    sbatch_options,
)
from mgsetup.jobs.failure import Failure
from mgsetup.jobs.job import Job
from mgsetup.jobs.launchers import Launched
from mgsetup.jobs.slurm_commands import (
    ENDED,
    STOPPED,
    SlurmError,
    Standing,
    Ticket,
    cancel,
    queue,
    submit,
)
from mgsetup.storage.documents import read_quietly, write_document
from mgsetup.storage.lock import confirm_lock, holding
from mgsetup.workspace.progress import JobStatus

SAVING_SECONDS = 20.0
"""Between asking a job to stop and scancel. Prefect kills a cancelled flow after 30 s."""
COMPLETING_SECONDS = 180.0
"""A job that takes longer to clear its nodes is stuck on a dead one."""
CANCEL_TRIES = 3


class _Submission(Job):
    """A folder's latest job, and where to look for it whatever the environment says by then."""

    clusters: tuple[str, ...] = ()
    number: str = ""
    """Empty until sbatch has answered."""

    @property
    def job(self) -> Job:
        return Job(**{name: getattr(self, name) for name in Job.model_fields})


def submission_path(folder: Path) -> Path:
    return folder / "mgsetup.slurm.json"


def _live_tickets(job: Job, clusters: Iterable[str]) -> list[Ticket]:
    listed = queue(job_name(job), clusters)
    return [ticket for ticket, standing in listed.items() if standing.state not in ENDED]


@dataclass
class _BatchJob:
    """See `Launched`."""

    job: Job
    ticket: Ticket
    poll_seconds: float
    say: Callable[[str], None]
    state: str = ""
    reason: str = ""
    asked: float = -math.inf
    changed: float = 0.0

    def ask(self, order: str) -> None:
        """A batch job runs ahead: an allocation never idles for the login node."""

    def status(self) -> JobStatus | None:
        return self.job.status()

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def _look(self) -> None:
        # A controller that does not answer has not ended the job.
        with suppress(SlurmError):
            listed = queue(job_name(self.job), [self.ticket.cluster])
            state, reason = listed.get(self.ticket, Standing("COMPLETED"))
            if state != self.state:
                self.changed = time.monotonic()
            if state == "PENDING" and reason not in ("None", self.reason):
                self.say(f"{self.ticket} is pending: {reason}")
            self.state, self.reason = state, reason
        self.asked = time.monotonic()

    def is_alive(self, patience: float | None = None) -> bool:
        due = self.asked + (self.poll_seconds if patience is None else patience)
        if self.state not in ENDED and time.monotonic() >= due:
            self._look()
        stuck = self.state == "COMPLETING" and self.asked - self.changed > COMPLETING_SECONDS
        return self.state not in ENDED and not stuck

    def explain_end(self) -> Failure:
        if self.state in STOPPED:
            return Failure(kind="interrupted", message=f"{self.ticket}: {self.state}")
        log = log_path(self.job, self.ticket.number)
        words = "It left no log. Can the compute nodes write to this folder?"
        with suppress(OSError):
            words = "\n".join(log.read_text(errors="replace").splitlines()[-6:])
        message = f"{self.ticket} ended unfinished ({self.state}); see {log}\n{words}"
        retryable = self.state != "OUT_OF_MEMORY"
        return Failure(kind="crash", message=message.strip(), retryable=retryable)

    def _outlasts(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.is_alive(min(self.poll_seconds, 2.0)):
            if time.monotonic() > deadline:
                return True
            time.sleep(0.1)
        return False

    def cancel(self) -> None:
        """Raises if the job may live on. One who has taken over from us keeps it."""
        confirm_lock(submission_path(self.job.folder.path))
        for tries_left in reversed(range(CANCEL_TRIES)):
            try:
                return cancel(job_name(self.job), self.ticket)
            except SlurmError as error:
                if not self._outlasts(min(self.poll_seconds, 1.0)):
                    return
                if not tries_left:
                    raise SlurmError(f"could not cancel {self.ticket}: {error}") from None

    def end(self, patience: float) -> None:
        """A job that has begun may save its work first. One that has not is cancelled at once."""
        began = bool(self.job.status() or self.job.failure())
        if began and not self.job.failure() and self.is_alive(0):
            with suppress(OSError):
                self.job.request_stop()
        if self._outlasts(patience * began):
            self.cancel()
            self._outlasts(patience / 4)


@dataclass
class SlurmLauncher:
    """A job outlives a killed orchestrator, and the next one takes it over."""

    slurm: Slurm
    say: Callable[[str], None]
    _taken_over: _BatchJob | None = None

    def sole_follower(self, job: Job) -> AbstractContextManager[None]:
        """Keeps two orchestrators from submitting for one folder, or cancelling each other."""
        folder = job.folder.path
        return holding(folder / "mgsetup.slurm.lock", f"another run is following {folder}")

    def _earlier_tickets(self, wanted: Job, stored: _Submission | None) -> list[Ticket]:
        """The live jobs of this folder, with the one that `stored` describes last."""
        requested = requested_clusters(self.slurm)
        if not stored or job_name(stored) != job_name(wanted):
            return _live_tickets(wanted, requested)
        clusters = stored.clusters or requested_clusters(stored.setup.slurm or self.slurm)
        try:
            tickets = _live_tickets(wanted, clusters)
        except SlurmError as error:
            if set(clusters) <= set(requested):
                raise
            file = submission_path(wanted.folder.path)
            raise SlurmError(f"{error}; if the last job's cluster is gone, delete {file}") from None
        return sorted(tickets, key=lambda each: (each.number == stored.number, int(each.number)))

    def live_job(self, wanted: Job, keep: bool = True) -> Job | None:
        """The queued or running job that does the same, if one may stay. Any other is ended."""
        stored = read_quietly(submission_path(wanted.folder.path), _Submission)
        job = stored.job if stored else wanted
        batches = [self._handle(job, each) for each in self._earlier_tickets(wanted, stored)]
        for surplus in batches[:-1]:
            self.say(f"ending {surplus.ticket}, which is one too many")
            surplus.cancel()
        for batch in batches[-1:]:
            is_stored = stored and stored.number in ("", batch.ticket.number)
            same = job.model_copy(update={"id": wanted.id}) == wanted
            if keep and is_stored and same and not job.failure():
                self._taken_over = batch
                return job
            why = "has stopped or has other settings" if keep else "is no longer wanted"
            self.say(f"ending {batch.ticket}, which {why}")
            batch.end(self.slurm.warning_seconds)
        return None

    def _handle(self, job: Job, ticket: Ticket) -> _BatchJob:
        return _BatchJob(job, ticket, self.slurm.poll_seconds, self.say)

    def _submit(self, job: Job) -> Ticket:
        options, clusters = sbatch_options(self.slurm, job), requested_clusters(self.slurm)
        # Stored first, so that no kill leaves a job which nobody can follow.
        stored = submission_path(job.folder.path)
        write_document(stored, _Submission(**dict(job), clusters=clusters))
        script = job.folder.path / "mgsetup.slurm.sh"
        script.unlink(missing_ok=True)  # A link would lead the writing out of the folder.
        script.write_text(job_script(self.slurm, job), encoding="utf-8")
        try:
            ticket = submit(*options, str(script))
        except SlurmError as refusal:
            # A busy controller may take the job and fail to say so.
            tickets = []
            with suppress(SlurmError):
                tickets = _live_tickets(job, clusters)
            if not tickets:
                raise refusal
            ticket = max(tickets, key=lambda each: int(each.number))
        with suppress(OSError):
            placed = _Submission(**dict(job), clusters=(ticket.cluster,), number=ticket.number)
            write_document(stored, placed)
        return ticket

    @contextmanager
    def launch(self, job: Job) -> Iterator[Launched]:
        """Submits the job, unless `live_job` has returned it."""
        batch, self._taken_over = self._taken_over, None
        news = "re-attached to" if batch else "submitted as"
        batch = batch or self._handle(job, self._submit(job))
        try:
            self.say(f"{news} {batch.ticket}")
            yield batch
        finally:
            if not ((status := job.status()) and status.done):
                try:
                    batch.end(SAVING_SECONDS)
                except (SlurmError, OSError) as error:
                    self.say(str(error))
