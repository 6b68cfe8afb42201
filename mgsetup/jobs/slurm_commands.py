"""sbatch, squeue and scancel, made to mean the same whatever the user's environment says."""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from mgsetup.errors import NoResourcesError

COMMAND_SECONDS = 120.0

STOPPED = {"CANCELLED", "DEADLINE", "PREEMPTED", "TIMEOUT"}
ENDED = STOPPED | {"BOOT_FAIL", "COMPLETED", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"}
_ELSEWHERE = "REVOKED"
"""Another cluster of the federation has taken the job, which may well be running there."""

_WITHHELD = re.compile(
    # A job needs no key to Prefect, and must not inherit the shape of a job that we run in.
    r"(PREFECT_|SLURM_(?!CONF)|PMIX?_).*"
    # These hide jobs, multiply them or block. The clusters are named in each command instead.
    r"|(SQUEUE|SCANCEL)_.*|SBATCH_(ARRAY_INX|WAIT|CLUSTERS)"
)


class SlurmError(NoResourcesError):
    """A Slurm command is missing or has refused."""


class Ticket(NamedTuple):
    """A number names a job only on its own cluster. The empty name is the one that we are on."""

    cluster: str
    number: str

    def __str__(self) -> str:
        return f"Slurm job {self.number}" + f" on {self.cluster}" * bool(self.cluster)


class Standing(NamedTuple):
    state: str
    reason: str = ""


def _run(*command: str) -> str:
    try:
        answer = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env={name: text for name, text in os.environ.items() if not _WITHHELD.fullmatch(name)},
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


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def submit(*arguments: str) -> Ticket:
    # A site's wrapper may print lines of its own.
    found = re.findall(r"^(\d+)(?:;(\S+))?$", _run("sbatch", *arguments), re.MULTILINE)
    if not found:
        raise SlurmError("sbatch gave no job number")
    number, cluster = found[-1]
    return Ticket(cluster, number)


def _listed(name: str, *where: str) -> dict[str, Standing]:
    """By number. Of a federation's copies of a job, the one that has come furthest counts."""
    selection = "--all", "--states=all", f"--user={os.getuid()}", f"--name={name}", *where
    lines = _run("squeue", "--noheader", *selection, "--format=%i|%T|%r").splitlines()
    rows = [line.split("|", 2) for line in lines if line.count("|") >= 2]
    rows.sort(key=lambda row: (row[1] != _ELSEWHERE, row[1] not in ENDED, row[1] != "PENDING"))
    return {number: Standing(state, reason) for number, state, reason in rows}


def queue(name: str, clusters: Iterable[str]) -> dict[Ticket, Standing]:
    """Our jobs of this name that these clusters remember."""
    jobs: dict[Ticket, Standing] = {}
    for cluster in clusters:
        listed = _listed(name, *_on(cluster))
        if any(each.state == _ELSEWHERE for each in listed.values()):
            # If no sibling answers, the job counts as alive until its own cluster forgets it.
            with suppress(SlurmError):
                siblings = _listed(name, "--clusters=all" if cluster else "--sibling")
                listed = {number: siblings.get(number, each) for number, each in listed.items()}
        jobs |= {Ticket(cluster, number): each for number, each in listed.items()}
    return jobs


def cancel(name: str, ticket: Ticket) -> None:
    # Among all clusters, the number may also be that of another of the user's jobs.
    only_ours = [f"--name={name}"] if ticket.cluster.lower() == "all" else []
    _run("scancel", *_on(ticket.cluster), *only_ours, ticket.number)
