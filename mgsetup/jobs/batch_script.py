"""The batch script of a job, and the options with which it is submitted.

Settings go to sbatch as arguments, never as #SBATCH lines, which have no dependable quoting.
Only the set-up lines are shell code; all other text is quoted.
"""

import os
import re
import shlex
import sys
from itertools import pairwise
from math import prod
from pathlib import Path

from mgsetup.config.slurm import Slurm
from mgsetup.errors import InputError
from mgsetup.jobs.job import Job
from mgsetup.jobs.worker import worker_command
from mgsetup.kernels import BackendName
from mgsetup.kernels.records import Dims
from mgsetup.storage.documents import fingerprint

_ASK_TO_STOP = (
    "import sys; from mgsetup.jobs.job import Job; "
    "Job.model_validate_json(sys.argv[1]).request_stop()"
)
_ENSEMBLE_PROGRAM = "mgsetup.ensemble.batch_job"
_SCRIPT = """\
#!/bin/bash
# Written by mgsetup for each submission.
mgsetup_job={job}
exec >{folder}/mgsetup.slurm-"$SLURM_JOB_ID".log 2>&1

# Slurm warns this shell of the time limit. A file passes that on, whatever started the ranks.
ask_to_stop() {{ {ask_to_stop} "$mgsetup_job"; }}
trap ask_to_stop USR1 TERM

set -e
{setup}
set +e

{command} "$mgsetup_job" &
worker=$!
# A trapped signal ends a wait, but not the worker.
while kill -0 $worker 2>/dev/null; do wait $worker; done
wait $worker
"""


def job_name(job: Job) -> str:
    """The same for every job of one folder, which is how a new orchestrator finds them."""
    folder = job.folder.path.resolve()
    return f"mgsetup-{re.sub('[^A-Za-z0-9._]+', '-', folder.name)[:40]}-{fingerprint(str(folder))}"


def log_path(job: Job, number: str) -> Path:
    return job.folder.path / f"mgsetup.slurm-{number}.log"


def rank_count(slurm: Slurm | None, grid: Dims | None) -> int:
    if slurm is None:
        return prod(grid or ())
    if grid and not slurm.ranks_per_node:
        if prod(grid) % slurm.nodes:
            raise InputError(f"{prod(grid)} ranks do not divide among {slurm.nodes} nodes")
        return prod(grid)
    return slurm.nodes * (slurm.ranks_per_node or slurm.gpus_per_node or 1)


def requested_clusters(slurm: Slurm) -> tuple[str, ...]:
    """Those among which sbatch is to choose. The empty name is the cluster that we are on."""
    names = os.environ.get("SLURM_CLUSTERS") or os.environ.get("SBATCH_CLUSTERS", "")
    for option, following in pairwise([*slurm.options, ""]):
        if match := re.fullmatch(r"(?:-M|--clusters?(?:=|$))(.*)", option):
            names = match[1] or following
    return tuple(name.strip() for name in names.split(","))


def _user_options(slurm: Slurm) -> list[str]:
    for option in slurm.options:
        if re.match(r"-a|--arr?a?y?\b", option):
            raise InputError(f"slurm.options cannot have {option}: a set-up is one job")
    # sbatch must come back at once, with the job's number.
    return [option for option in slurm.options if option not in ("-W", "--wait", "-Q", "--quiet")]


def sbatch_options(slurm: Slurm, job: Job) -> list[str]:
    """The user's own options may override the resources, but not how the job is followed."""
    resources = {
        "partition": slurm.partition,
        "account": slurm.account,
        "nodes": slurm.nodes,
        "ntasks-per-node": rank_count(slurm, job.grid) // slurm.nodes,
        "cpus-per-task": slurm.cpus_per_rank,
        "gpus-per-node": slurm.gpus_per_node,
        "time": slurm.time,
        "clusters": ",".join(requested_clusters(slurm)),
    }
    return [
        *(f"--{name}={value}" for name, value in resources.items() if value),
        *_user_options(slurm),
        f"--job-name={job_name(job)}",
        f"--chdir={job.folder.path}",
        # The script opens its own log: Slurm would expand % and \ in the folder's path.
        "--output=/dev/null",
        f"--signal=B:USR1@{slurm.warning_seconds}",
        # A job that Slurm restarted would meet the failure that it has reported before.
        "--no-requeue",
        "--parsable",
    ]


def rank_starter(slurm: Slurm, ranks: int) -> list[str]:
    """What precedes a command, in the job. Either gives its input to rank 0 alone."""
    if slurm.mpi == "mpiexec":
        return ["mpiexec", "-n", str(ranks)]
    # Since 22.05, srun does not inherit the job's cores per task.
    options = {"ntasks": ranks, "cpus-per-task": slurm.cpus_per_rank, "mpi": slurm.mpi}
    given = (f"--{name}={value}" for name, value in options.items() if value)
    return ["srun", "--export=ALL", "--kill-on-bad-exit=1", "--input=0", *given]


def job_backend(slurm: Slurm | None, backend: BackendName) -> BackendName:
    """Falling back to the CPU would burn an allocation of GPUs."""
    return "cuda" if slurm and slurm.gpus_per_node and backend == "auto" else backend


def job_script(slurm: Slurm, job: Job) -> str:
    job = job.model_copy(update={"backend": job_backend(slurm, job.backend)})
    *worker, settings = worker_command(job)
    ranks = [*rank_starter(slurm, rank_count(slurm, job.grid)), *worker]
    # An ensemble's job starts the ranks itself, and again if they crash.
    start = [sys.executable, "-P", "-m", _ENSEMBLE_PROGRAM]
    return _SCRIPT.format(
        job=shlex.quote(settings),
        folder=shlex.quote(str(job.folder.path)),
        ask_to_stop=shlex.join([sys.executable, "-P", "-c", _ASK_TO_STOP]),
        setup="\n".join(slurm.setup),
        command=shlex.join(start if job.purpose else ranks),
    )
