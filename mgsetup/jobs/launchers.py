"""Starts workers on this machine."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from mgsetup.errors import InputError
from mgsetup.jobs.failure import Failure
from mgsetup.jobs.job import Job
from mgsetup.jobs.ranks import launched_place
from mgsetup.jobs.worker import DONE, FAILED, QUIT, worker_command
from mgsetup.workspace.progress import JobStatus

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


class Worker:
    """A child process, or ranks under mpiexec, for one job after another. It dies with us.

    If this process was itself started as a rank, the child takes its place among the others.
    """

    def __init__(
        self, ranks: int = 1, added: Mapping[str, str] | None = None, patience: float | None = None
    ) -> None:
        """`added` joins our environment. A stopped job has `patience` seconds to save its work."""
        self._ranks, self._environment, self._patience = ranks, added or {}, patience
        self._process: subprocess.Popen[bytes] | None = None
        self._held = ExitStack()

    def _start(self, job: Job) -> None:
        is_rank = launched_place().size > 1
        starts_ranks = self._ranks > 1 and not is_rank
        prefix = [*find_mpiexec(), "-n", str(self._ranks)] if starts_ranks else []
        self._output = self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # Its own session keeps Ctrl-C from mpiexec, which would kill the ranks before they save.
        self._process = subprocess.Popen(
            prefix + worker_command(job, "--orders"),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=None if is_rank or os.environ.get("MGSETUP_DEBUG") else self._output,
            env={**(mpi_environment() if starts_ranks else os.environ), **self._environment},
            close_fds=not is_rank,
            start_new_session=True,
        )

    @contextmanager
    def launch(self, job: Job) -> Iterator[Launched]:
        """Leaving the block stops a job that is not done, and the worker with it."""
        if self.is_alive():
            self.ask(job.model_dump_json())
        else:
            self.close()
            self._start(job)
        self._job, self._first_byte = job, os.fstat(self._output.fileno()).st_size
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
        return self._process is not None and self._process.poll() is None

    def _lines(self) -> list[str]:
        """Whole ones, of this job. Seeking would move the place where the worker writes."""
        output = os.pread(self._output.fileno(), 1 << 22, self._first_byte)
        return output.decode(errors="replace").split("\n")[:-1]

    def status(self) -> JobStatus | None:
        """Once the job is done, another may replace its status file."""
        told = (line.removeprefix(DONE) for line in self._lines() if line.startswith(DONE))
        last = (
            each for each in map(JobStatus.model_validate_json, told) if each.job == self._job.id
        )
        return self._job.status() or next(last, None)

    def explain_end(self) -> Failure:
        status = self._process.returncode if self._process else 0
        if -status in (0, signal.SIGTERM, signal.SIGUSR1):
            return Failure(kind="interrupted", message="stopped; run again to continue")
        lines = self._lines()
        for _, told, failure in (line.partition(FAILED) for line in lines):
            if told:
                return Failure.model_validate_json(failure)
        words = "\n".join([line for line in lines if any(map(str.isalnum, line))][-8:])
        how = f"by signal {-status}" if status < 0 else f"with status {status}"
        # SIGKILL is the kernel's answer to a set-up that is too large, and would be again.
        message, retryable = f"the worker ended {how}\n{words}".strip(), status != -signal.SIGKILL
        return Failure(kind="crash", message=message, retryable=retryable)

    def close(self) -> None:
        self.ask(QUIT)
        process, self._process = self._process, None
        with self._held:
            if process:
                # Leaving closes its input, which kills it.
                with process, suppress(subprocess.TimeoutExpired):
                    try:
                        process.wait(self._patience)
                    finally:
                        process.terminate()
