"""Starts workers on this machine."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from mgsetup.errors import InputError
from mgsetup.jobs.failure import Failure
from mgsetup.jobs.job import Job
from mgsetup.jobs.place import launched_place
from mgsetup.jobs.spawning import spawn, take_spare
from mgsetup.jobs.worker import BRIEFEST_PAUSE, DONE, FAILED, QUIT, worker_command
from mgsetup.workspace.progress import JobStatus

LAST_WORDS_SECONDS = 2.0
"""A process that a worker has left behind may hold its output open."""

_OPEN_MPI_DEFAULTS = {
    # Containers run as root, and ranks may outnumber cores. The ranks divide the cores themselves.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


class Launched(Protocol):
    """A job that has been started or queued."""

    def ask(self, order: str) -> None:
        """For a stage, or for `EVERYTHING`."""

    def is_alive(self) -> bool: ...

    def status(self) -> JobStatus | None: ...

    def pause(self, seconds: float) -> None:
        """Returns sooner if the job is heard to end."""

    def explain_end(self) -> Failure:
        """Why it is gone, for a job that left no word in its folder."""


def mpi_environment() -> dict[str, str]:
    """Our environment, with defaults that make Open MPI behave as MPICH does."""
    return {**_OPEN_MPI_DEFAULTS, **os.environ}


def find_mpiexec() -> list[str]:
    """MGSETUP_MPIEXEC; else the one beside Python, which matches the mpich wheel; else PATH's."""
    command = shlex.split(os.environ.get("MGSETUP_MPIEXEC", "")) or ["mpiexec"]
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if found := shutil.which(command[0], path=path):
        return [found, *command[1:]]
    raise InputError(
        f"several ranks need {command[0]}, which was not found; load an MPI module, "
        "set MGSETUP_MPIEXEC, or install mgsetup's mpich extra"
    )


class _Output:
    """What a worker prints, heard by a thread as it comes."""

    def __init__(self, descriptor: int, echo: Callable[[str], None]) -> None:
        self.last_words = deque[str](maxlen=8)
        self.status: JobStatus | None = None
        self.failure: Failure | None = None
        self._has_ended, self._news, self._echo = False, threading.Condition(), echo
        threading.Thread(target=self._listen, args=[descriptor], daemon=True).start()

    def _hear(self, line: str) -> None:
        # A user's function may have left its own line open.
        if DONE in line:
            self.status = JobStatus.model_validate_json(line.partition(DONE)[2])
        elif FAILED in line:
            self.failure = self.failure or Failure.model_validate_json(line.partition(FAILED)[2])
        elif any(map(str.isalnum, line)):
            self.last_words.append(line)
            self._echo(line)

    def _listen(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as pipe:
            while not self._has_ended:
                line = pipe.readline(1 << 22)
                with self._news, suppress(ValueError, OSError):
                    self._has_ended = not line
                    self._news.notify_all()
                    self._hear(line.rstrip("\n"))

    def status_of(self, job: Job) -> JobStatus | None:
        status = self.status
        return status if status and status.job == job.id else None

    def wait(self, seconds: float, job: Job | None = None) -> None:
        """For the end of the output, or of this job."""
        with self._news:
            self._news.wait_for(lambda: self._has_ended or (job and self.status_of(job)), seconds)


class Worker:
    """A child process, or ranks under mpiexec, for one job after another. It dies with us.

    If this process was itself started as a rank, the child takes its place among the others.
    """

    def __init__(
        self,
        ranks: int = 1,
        added: Mapping[str, str] | None = None,
        patience: float | None = None,
        prefix: Sequence[str] = (),
        echo: Callable[[str], None] = lambda line: None,
    ) -> None:
        """`added` joins our environment. A stopped job has `patience` seconds to save its work.

        `prefix` starts the ranks in place of our own mpiexec, and `echo` gets what they print.
        """
        self.ranks, self._environment, self._patience = ranks, added or {}, patience
        self._prefix, self._echo = prefix, echo
        self._process: subprocess.Popen[bytes] | None = None

    def _start(self, job: Job) -> None:
        is_rank = launched_place().size > 1
        starts_ranks = self.ranks > 1 and not (is_rank or self._prefix)
        prefix = [*find_mpiexec(), "-n", str(self.ranks)] if starts_ranks else self._prefix
        environment = {**(mpi_environment() if starts_ranks else os.environ), **self._environment}
        spare = None if prefix or self._environment else take_spare()
        command = [*prefix, *worker_command(job, "--orders")]
        self._process, heard = spare or spawn(command, environment)
        self._output = _Output(heard, self._echo)
        if spare:
            self.ask(job.model_dump_json())

    @contextmanager
    def launch(self, job: Job) -> Iterator[Launched]:
        """Leaving the block stops a job that is not done, and the worker with it."""
        if self.is_alive():
            self._output.last_words.clear()
            self.ask(job.model_dump_json())
        else:
            self.close()
            self._start(job)
        self._job = job
        try:
            yield self
        finally:
            if not ((status := self.status()) and status.done):
                self.close()

    def ask(self, order: str) -> None:
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.write(f"{order}\n".encode())

    def is_alive(self) -> bool:
        if self._process is None:
            return False
        if self._process.poll() is None:
            return True
        self._output.wait(LAST_WORDS_SECONDS)
        return False

    def status(self) -> JobStatus | None:
        """Once the job is done, another may replace its status file."""
        return self._output.status_of(self._job) or self._job.status()

    def pause(self, seconds: float) -> None:
        time.sleep(BRIEFEST_PAUSE)  # Its output ends a moment before it does.
        self._output.wait(seconds, self._job)

    def explain_end(self) -> Failure:
        status = self._process.returncode if self._process else 0
        if -status in (0, signal.SIGTERM, signal.SIGUSR1):
            return Failure(kind="interrupted", message="stopped; run again to continue")
        if self._output.failure:
            return self._output.failure
        words = "\n".join(tuple(self._output.last_words))
        how = f"by signal {-status}" if status < 0 else f"with status {status}"
        # SIGKILL is the kernel's answer to a set-up that is too large, and would be again.
        too_large = status == -signal.SIGKILL or "Out Of Memory" in words  # As srun says it.
        message = f"the worker ended {how}\n{words}".strip()
        return Failure(kind="crash", message=message, retryable=not too_large)

    def close(self) -> None:
        self.ask(QUIT)
        process, self._process = self._process, None
        if process:
            # Leaving closes its input, which kills it.
            with process, suppress(subprocess.TimeoutExpired):
                try:
                    process.wait(self._patience)
                finally:
                    process.terminate()
