"""Runs a set-up, reusing every stage that its folder already holds."""

import argparse
import threading
import time
from contextlib import nullcontext
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

from mgsetup.cli import arguments
from mgsetup.cli.output import Output, print_failure, size_text
from mgsetup.cli.ranks import fail_on_ranks

if TYPE_CHECKING:
    from mgsetup.config import Setup
    from mgsetup.stages.failure import Failure
    from mgsetup.stages.status import Job, JobStatus, Listener


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_setup(parser)
    arguments.add_backend(parser)
    arguments.add_grid(parser)
    arguments.add_no_prefect(parser)
    arguments.add_json(parser)


def setup_at(path: Path) -> "Setup":
    """From a set-up file, or from the record of a folder."""
    from mgsetup.config_file import load_setup

    if not path.is_dir():
        return load_setup(path)
    from mgsetup.stages.record import read_record
    from mgsetup.storage.folder import Folder

    return read_record(Folder(path)).setup.model_copy(update={"output": path.absolute()})


def _launch_ranks(job: "Job", signalled: threading.Event, show: "Listener") -> "Failure | None":
    from mgsetup.config_levels import fitting_grid
    from mgsetup.flows.follower import Follower
    from mgsetup.flows.launchers import launcher_for
    from mgsetup.stages.failure import JobFailedError
    from mgsetup.stages.sources import check_setup

    request = check_setup(job.setup)
    fitting_grid(request.dims, request.levels, prod(job.grid or ()), job.grid)

    def relay(status: "JobStatus") -> None:
        if signalled.is_set() and not status.done and not job.stop_requested():
            job.request_stop()
        show(status)

    try:
        with launcher_for(job).launch(job) as launched:
            Follower(job, launched).wait(listener=relay)
    except JobFailedError as error:
        print_failure(error.failure)
        return error.failure
    return None


def _summarise(job: "Job", status: "JobStatus", seconds: float, output: Output) -> None:
    computed = sum(stage.status == "computed" for stage in status.stages)
    size = size_text(sum(stage.bytes for stage in status.stages))
    output.line(
        f"{computed} stages computed and {len(status.stages) - computed} reused in "
        f"{seconds:.1f} s; {size} in {job.folder.path}"
    )
    output.result(
        {
            "output": job.folder.path,
            **status.model_dump(include={"backend", "device", "grid", "notes"}),
            "stages": [stage.model_dump(exclude={"fraction"}) for stage in status.stages],
            "wall_seconds": seconds,
        }
    )


def run_job(job: "Job", output: Output, with_prefect: bool) -> int:
    """Computes in this process, unless the grid calls for ranks that nobody has started."""
    from mgsetup.cli.progress import job_display
    from mgsetup.flows.observer import observed
    from mgsetup.stages.worker import execute, stop_signals
    from mgsetup.stages.world import launched_place

    started, place = time.perf_counter(), launched_place()
    if job.setup.slurm and place.size == 1:
        from mgsetup.cli.batch import run_in_batch

        status = run_in_batch(job, output, with_prefect)
        _summarise(job, status, time.perf_counter() - started, output)
        return 0
    latest: list[JobStatus] = []
    with (
        stop_signals() as signalled,
        observed(job, signalled, output.line) if with_prefect and not place.rank else nullcontext(),
        job_display(output) as display,
    ):

        def show(status: "JobStatus") -> None:
            latest[:] = [status]
            display(status)

        if place.size == 1 and prod(job.grid or ()) > 1:
            failure = _launch_ranks(job, signalled, show)
        else:
            failure = execute(job, signalled, show, print_failure)
        if failure and (failure.kind not in ("computation", "crash") or not job.failure()):
            signalled.set()
        elif latest and not failure:
            _summarise(job, latest[0], time.perf_counter() - started, output)
    return failure.exit_status if failure else 0


def run(args: argparse.Namespace) -> int:
    from mgsetup.stages.status import Job

    try:
        job = Job(setup=setup_at(args.setup), backend=args.backend, grid=args.grid)
    except Exception as error:
        return fail_on_ranks(error)
    return run_job(job, Output(args.json), not args.no_prefect)
