"""Runs a set-up, reusing every stage that its folder already holds."""

import argparse
import threading
import time
from contextlib import suppress
from math import prod
from pathlib import Path

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.progress import job_display
from mgsetup.cli.ranks import fail_on_ranks
from mgsetup.config.file import load_setup
from mgsetup.config.setup import Setup
from mgsetup.flows import quieten_prefect
from mgsetup.flows.recording import record_with_server
from mgsetup.jobs.attempts import Attempts
from mgsetup.jobs.failure import JobFailedError, print_failure
from mgsetup.jobs.job import Job
from mgsetup.jobs.place import launched_place
from mgsetup.jobs.signals import stop_signals
from mgsetup.jobs.spawning import dismiss_spare
from mgsetup.jobs.worker import EVERYTHING, execute
from mgsetup.pipeline.reuse import finished_states
from mgsetup.report.units import size_text
from mgsetup.storage.folder import VERIFIED, Folder
from mgsetup.workspace.progress import JobStatus
from mgsetup.workspace.record import read_record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add(parser, "setup", "--backend", "--grid", "--trust-links", "--no-prefect", "--json")
    parser.add_argument("--restore", action="store_true", help="bring back dropped fields")


def setup_at(path: Path, trust_links: bool = False) -> Setup:
    """From a set-up file, or from the record of a folder."""
    if path.is_dir() or path.name == VERIFIED:
        folder = Folder(path.absolute())
        setup = read_record(folder).setup.model_copy(update={"output": folder.path})
    else:
        setup = load_setup(path)
    return setup.model_copy(update={"trust_links": True}) if trust_links else setup


def _summarise(job: Job, status: JobStatus, seconds: float, output: Output) -> None:
    computed = sum(stage.status == "computed" for stage in status.stages)
    size = size_text(sum(stage.bytes for stage in status.stages))
    output.line(
        f"{computed} stages computed and {len(status.stages) - computed} reused in "
        f"{seconds:.1f} s; {size} in {job.folder.path}"
    )
    output.result(
        output=job.folder.path,
        **status.model_dump(include={"backend", "device", "grid", "notes"}),
        stages=[stage.model_dump(exclude={"fraction"}) for stage in status.stages],
        wall_seconds=seconds,
    )


def _run_here(job: Job, output: Output) -> int:
    started, latest = time.perf_counter(), list[JobStatus]()
    with stop_signals() as signalled, job_display(output) as display:

        def show(status: JobStatus) -> None:
            latest[:] = [status]
            display(status)

        failure = execute(job, signalled, show)
    if latest and not failure:
        _summarise(job, latest[0], time.perf_counter() - started, output)
    return failure.exit_status if failure else 0


def _has_work(attempts: Attempts) -> bool:
    """Where the manifests say no, the session's check of every byte decides."""
    if attempts.failure or finished_states(attempts.job.setup, attempts.job.folder) is None:
        return not attempts.failure
    status = attempts.wait(lambda status: bool(status.stages))
    return any(stage.status != "reused" for stage in status.stages)


def _run_elsewhere(job: Job, output: Output, with_prefect: bool) -> int:
    """The session runs ahead in a worker or a batch job, and this process runs its flow."""
    started, attempts, has_server = time.perf_counter(), Attempts(job), threading.Event()
    attempts.ask(EVERYTHING)
    attempts.tell(output.line)
    recording = None
    with stop_signals() as signalled:
        attempts.stoppers.append(signalled.is_set)
        with job_display(output) as attempts.on_status, attempts, suppress(JobFailedError):
            if with_prefect and _has_work(attempts):
                quieten_prefect()
                recording = record_with_server(attempts, has_server)
            attempts.wait()
        if not (failure := attempts.failure):
            _summarise(job, attempts.status, time.perf_counter() - started, output)
        elif launched_place().size == 1 or not failure.job:  # Or a rank has printed it.
            print_failure(failure)
        worth_a_server = not failure or failure.kind in ("computation", "crash")
        while recording and recording.is_alive():
            if not has_server.is_set() and (signalled.is_set() or not worth_a_server):
                break
            recording.join(0.02)
    return failure.exit_status if failure else 0


def run_job(job: Job, output: Output, with_prefect: bool) -> int:
    """Prefect never shares the computing process, whose launches would wait for Python's lock."""
    place = launched_place()
    to_launch = place.size == 1 and (job.setup.slurm or prod(job.grid or ()) > 1)
    if to_launch:
        dismiss_spare()
    if to_launch or (with_prefect and place.rank == 0):
        return _run_elsewhere(job, output, with_prefect)
    return _run_here(job, output)


def run(args: argparse.Namespace) -> int:
    try:
        setup = setup_at(args.setup, args.trust_links)
        setup = setup.model_copy(update={"checkpoints": "all"}) if args.restore else setup
        job = Job(setup=setup, backend=args.backend, grid=args.grid, restore=args.restore)
    except Exception as error:
        return fail_on_ranks(error)
    return run_job(job, Output(args.json), not args.no_prefect)
