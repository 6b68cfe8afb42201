"""Runs a job under Slurm. Success is judged from the folder; squeue only says whether it lives."""

import math
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from mgsetup.config.slurm import Slurm
from mgsetup.errors import InputError
from mgsetup.jobs.batch_script import job_name, job_script, log_path, sbatch_options
from mgsetup.jobs.failure import Failure
from mgsetup.jobs.job import Job
from mgsetup.jobs.launchers import Launched
from mgsetup.storage.documents import read_quietly, write_document
from mgsetup.storage.errors import FolderBusyError
from mgsetup.workspace.progress import JobStatus

COMMAND_SECONDS = 120.0
SAVING_SECONDS = 20.0
"""Between asking a job to stop and scancel. Prefect kills a cancelled flow after 30 s."""
COMPLETING_SECONDS = 180.0
"""A job that takes longer to clear its nodes is stuck on a dead one."""

_STOPPED = {"CANCELLED", "DEADLINE", "PREEMPTED", "TIMEOUT"}
_ENDED = _STOPPED | {"BOOT_FAIL", "COMPLETED", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "REVOKED"}


class SlurmError(InputError):
    """A Slurm command is missing or has refused. No configuration is to blame."""


def _slurm(*command: str) -> str:
    # A job needs no key to Prefect, and must not inherit the shape of a job that we run in.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("SLURM_CONF", "SLURM_CLUSTERS"))
        or not name.startswith(("PREFECT_", "SLURM_", "PMI_", "PMIX_"))
    }
    try:
        answer = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=environment,
            timeout=COMMAND_SECONDS,
            start_new_session=True,
            check=False,
        )
    except FileNotFoundError:
        raise SlurmError(f"the slurm table needs {command[0]}, which is not on PATH") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} gave no answer in {COMMAND_SECONDS:.0f} s") from None
    if answer.returncode:
        raise SlurmError("; ".join(answer.stderr.splitlines()) or f"{command[0]} failed")
    return answer.stdout


def _queue(job: Job) -> dict[str, tuple[str, str]]:
    """State and reason by number, for the jobs of this folder that Slurm remembers."""
    selection = "--all", "--states=all", f"--user={os.getuid()}", f"--name={job_name(job)}"
    lines = _slurm("squeue", "--noheader", *selection, "--format=%i|%T|%r").splitlines()
    rows = (line.split("|", 2) for line in lines if line.count("|") >= 2)
    return {number: (state, reason) for number, state, reason in rows}


def _live_numbers(job: Job) -> list[str]:
    return [number for number, (state, _) in _queue(job).items() if state not in _ENDED]


def _submitted_path(job: Job) -> Path:
    return job.folder.path / "mgsetup.slurm.json"


@dataclass
class _BatchJob:
    """See `Launched`."""

    job: Job
    number: str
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

    def _look(self) -> None:
        # A controller that does not answer has not ended the job.
        with suppress(SlurmError):
            state, reason = _queue(self.job).get(self.number, ("COMPLETED", ""))
            if state != self.state:
                self.changed = time.monotonic()
            if state == "PENDING" and reason not in ("None", self.reason):
                self.say(f"Slurm job {self.number} is pending: {reason}")
            self.state, self.reason = state, reason
        self.asked = time.monotonic()

    def is_alive(self, patience: float | None = None) -> bool:
        due = self.asked + (self.poll_seconds if patience is None else patience)
        if self.state not in _ENDED and time.monotonic() >= due:
            self._look()
        stuck = self.state == "COMPLETING" and self.asked - self.changed > COMPLETING_SECONDS
        return self.state not in _ENDED and not stuck

    def explain_end(self) -> Failure:
        if self.state in _STOPPED:
            return Failure(kind="interrupted", message=f"Slurm job {self.number}: {self.state}")
        log = log_path(self.job, self.number)
        words = "It left no log. Can the compute nodes write to this folder?"
        with suppress(OSError):
            words = "\n".join(log.read_text(errors="replace").splitlines()[-6:])
        message = f"Slurm job {self.number} ended unfinished ({self.state}); see {log}\n{words}"
        return Failure(kind="crash", message=message.strip())

    def _outlasts(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.is_alive(min(self.poll_seconds, 2.0)):
            if time.monotonic() > deadline:
                return True
            time.sleep(0.1)
        return False

    def end(self, patience: float) -> None:
        """A job that has begun may save its work first. One that has not is cancelled at once."""
        began = bool(self.job.status() or self.job.failure())
        if began and not self.job.failure() and self.is_alive(0):
            with suppress(OSError):
                self.job.request_stop()
        if self._outlasts(patience * began):
            try:
                _slurm("scancel", self.number)
            except SlurmError as error:
                self.say(f"could not cancel Slurm job {self.number}: {error}")
            self._outlasts(patience / 4)


@dataclass(frozen=True)
class SlurmLauncher:
    """A job outlives a killed orchestrator, and the next one takes it over."""

    slurm: Slurm
    say: Callable[[str], None]

    @contextmanager
    def sole_follower(self, job: Job) -> Iterator[None]:
        """Keeps two orchestrators from submitting for one folder, or cancelling each other."""
        job.folder.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(job.folder.path / "mgsetup.slurm.lock").acquire(2)
        except Timeout:
            raise FolderBusyError(f"another run is following {job.folder.path}") from None
        with held:
            yield

    def live_job(self, wanted: Job) -> Job | None:
        """The queued or running job that does the same. One with other settings is ended."""
        stored = read_quietly(_submitted_path(wanted), Job)
        numbers = _live_numbers(wanted)
        same = stored and stored.model_copy(update={"id": wanted.id}) == wanted
        if numbers and stored and same and not stored.failure():
            return stored
        for number in numbers:
            self.say(f"ending Slurm job {number}, which has stopped or has other settings")
            self._handle(stored or wanted, number).end(self.slurm.warning_seconds)
        return None

    def _handle(self, job: Job, number: str) -> _BatchJob:
        return _BatchJob(job, number, self.slurm.poll_seconds, self.say)

    def _submit(self, job: Job) -> str:
        script = job.folder.path / "mgsetup.slurm.sh"
        script.write_text(job_script(self.slurm, job), encoding="utf-8")
        # Stored first, so that no kill leaves a job which nobody can follow.
        write_document(_submitted_path(job), job)
        try:
            answer = _slurm("sbatch", *sbatch_options(self.slurm, job), str(script))
        except SlurmError:
            # A busy controller may take the job and fail to say so.
            if numbers := _live_numbers(job):
                return numbers[-1]
            raise
        return answer.strip().rpartition("\n")[2].partition(";")[0]

    @contextmanager
    def launch(self, job: Job) -> Iterator[Launched]:
        """Submits the job, unless `live_job` has returned it."""
        if read_quietly(_submitted_path(job), Job) == job:
            number = max(_queue(job), key=int, default="")
            self.say(f"re-attached to Slurm job {number}")
        else:
            number = self._submit(job)
            self.say(f"submitted as Slurm job {number}")
        batch = self._handle(job, number)
        try:
            yield batch
        finally:
            status = job.status()
            if not (status and status.done):
                batch.end(SAVING_SECONDS)
