"""Ways to start a job's worker: here, under mpiexec, or wherever another `Launcher` sends it."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import IO, Protocol

from mgsetup.errors import InputError
from mgsetup.stages.failure import Failure
from mgsetup.stages.status import Job
from mgsetup.stages.worker import worker_command

SAVING_SECONDS = 120.0
"""How long an abandoned job may take to save its work before it is killed."""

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

    def is_alive(self) -> bool: ...

    def explain_end(self) -> Failure:
        """Why it is gone, for a job that left no word in its folder."""


class Launcher(Protocol):
    def launch(self, job: Job) -> AbstractContextManager[Launched]:
        """Runs `worker_command(job)` on every rank. Leaving the block stops a job still alive."""


@dataclass(frozen=True)
class _Process:
    process: subprocess.Popen[bytes]
    output: IO[bytes]

    def is_alive(self) -> bool:
        return self.process.poll() is None

    def explain_end(self) -> Failure:
        status = self.process.returncode
        if -status in (signal.SIGTERM, signal.SIGUSR1):
            return Failure(kind="interrupted", message="stopped before any work; run again")
        self.output.seek(0)
        lines = self.output.read().decode(errors="replace").splitlines()
        words = "\n".join([line for line in lines if any(map(str.isalnum, line))][-8:])
        how = f"by signal {-status}" if status < 0 else f"with status {status}"
        return Failure(kind="crash", message=f"the worker ended {how}\n{words}".strip())


@contextmanager
def _running(job: Job, prefix: list[str], environment: Mapping[str, str]) -> Iterator[Launched]:
    job.folder.path.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile() as output:
        # Its own session keeps Ctrl-C from mpiexec, which would kill the ranks before they save.
        process = subprocess.Popen(
            prefix + worker_command(job, lifeline=True),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
        )
        assert process.stdin
        try:
            yield _Process(process, output)
        except KeyboardInterrupt:
            process.stdin.close()
            raise
        finally:
            try:
                status = job.status()
                if process.poll() is None and not (job.failure() or (status and status.done)):
                    job.request_stop()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SAVING_SECONDS)
            finally:
                process.stdin.close()
                process.terminate()
                process.wait()


@dataclass(frozen=True)
class LocalLauncher:
    """One rank in a child process, which dies with this one."""

    environment: Mapping[str, str] = field(default_factory=dict)
    """Added to our own, for instance CUDA_VISIBLE_DEVICES."""

    def launch(self, job: Job) -> AbstractContextManager[Launched]:
        return _running(job, [], {**os.environ, **self.environment})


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


@dataclass(frozen=True)
class MpiexecLauncher:
    """Ranks under mpiexec, which die with this process."""

    ranks: int
    environment: Mapping[str, str] = field(default_factory=dict)

    def launch(self, job: Job) -> AbstractContextManager[Launched]:
        environment = {**mpi_environment(), **self.environment}
        return _running(job, [*find_mpiexec(), "-n", str(self.ranks)], environment)


def launcher_for(job: Job, environment: Mapping[str, str] | None = None) -> Launcher:
    """The launcher on this machine that suits the job's grid."""
    ranks = prod(job.grid or ())
    if ranks == 1:
        return LocalLauncher(environment or {})
    return MpiexecLauncher(ranks, environment or {})
