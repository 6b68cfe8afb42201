"""The process that runs a job's stages, one for each rank:

    python -m mgsetup.stages.worker [--lifeline] JOB_AS_JSON

It reports through the job's folder (see `status`) and exits as `mgsetup run` does. SIGTERM, SIGUSR1
and SIGINT make it save and stop. With `--lifeline` it dies when its standard input closes, which is
how it outlives no launcher, even one that is killed.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mgsetup.stages.failure import Failure
from mgsetup.stages.status import POLL_SECONDS, Job, Listener, Reporter
from mgsetup.stages.world import launched_place, on_all_ranks

if TYPE_CHECKING:
    from mgsetup.comm import Communicator


@contextmanager
def stop_signals() -> Iterator[threading.Event]:
    """An event that the stop signals set. A second Ctrl-C interrupts at once."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT and stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    numbers = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
    earlier = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def when_input_closes(action: Callable[[], object]) -> None:
    def wait() -> None:
        while os.read(0, 4096):
            pass
        action()

    threading.Thread(target=wait, daemon=True).start()


def execute(
    job: Job,
    signalled: threading.Event,
    listener: Listener = lambda status: None,
    report: Callable[[Failure], None] = lambda failure: None,
) -> Failure | None:
    """Runs the job here, on the ranks found. `listener` and `report` are called on one rank."""

    def body(comm: "Communicator") -> None:
        from mgsetup.stages.runner import run_setup

        looked = 0.0

        def should_stop() -> bool:
            nonlocal looked
            if comm.rank == 0 and time.monotonic() - looked > POLL_SECONDS:
                looked = time.monotonic()
                if job.stop_requested():
                    signalled.set()
            return signalled.is_set()

        reporter = Reporter(job.id, *([] if comm.rank else [listener]))
        run_setup(
            job.setup, job.backend, comm, job.grid, reporter=reporter, should_stop=should_stop
        )

    def report_everywhere(failure: Failure) -> None:
        job.report_failure(failure)
        report(failure)

    return on_all_ranks(body, report_everywhere)


def worker_command(job: Job, lifeline: bool = False) -> list[str]:
    """What a launcher runs on each rank."""
    return [
        *python_module("mgsetup.stages.worker"),
        *["--lifeline"] * lifeline,
        job.model_dump_json(),
    ]


def python_module(name: str) -> list[str]:
    """-P keeps a user's files in the working directory from hiding our imports."""
    return [sys.executable, "-P", "-m", name]


def main(arguments: list[str]) -> int:
    # mpiexec gives its input to rank 0 alone, and ends the others when that one is killed.
    if "--lifeline" in arguments and launched_place().rank == 0:
        when_input_closes(lambda: os.kill(os.getpid(), signal.SIGKILL))
    with stop_signals() as signalled:
        job = Job.model_validate_json(arguments[-1])
        failure = execute(job, signalled, report=lambda f: print(f.message, file=sys.stderr))
    return failure.exit_status if failure else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
