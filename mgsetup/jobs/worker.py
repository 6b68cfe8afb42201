"""The process that opens one session after another, on each rank:

    python -m mgsetup.jobs.worker [--orders] JOB_AS_JSON

It reports through each job's folder and exits as `mgsetup run` does. SIGTERM, SIGUSR1 and SIGINT
make it save and stop. By itself it runs the one job to its end. With `--orders` it does as the
lines of its standard input say: a stage's name, `EVERYTHING`, the next job, or `QUIT`. It then
dies when that input closes, which is how it outlives no launcher, even one that is killed. On a
single rank, the first job may also be the first line.
"""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from itertools import chain
from queue import Empty, SimpleQueue

from mgsetup.jobs.failure import Failure, print_failure
from mgsetup.jobs.job import Job
from mgsetup.jobs.place import launched_place
from mgsetup.jobs.ranks import on_all_ranks
from mgsetup.jobs.signals import stop_signals
from mgsetup.jobs.spawning import WORKER
from mgsetup.parallel.comm import Communicator
from mgsetup.pipeline.opening import local_session
from mgsetup.pipeline.succession import Succession
from mgsetup.workspace.progress import POLL_SECONDS, Listener, Reporter

EVERYTHING, QUIT = "*", "."
DONE, FAILED = "mgsetup-done ", "mgsetup-failure "
"""Start the lines that tell a launcher how a job ended. Its folder may be absent or taken."""
BRIEFEST_PAUSE = 0.0005


def _shared(orders: SimpleQueue[str], comm: Communicator, stop: threading.Event) -> Iterator[str]:
    """Rank 0's orders, on all ranks. They wait here, since in MPI they would spin."""
    pause = BRIEFEST_PAUSE
    while True:
        try:
            order = orders.get(timeout=pause)
        except Empty:
            order = ""
        orders_seen, stops = zip(*comm.allgather((order, stop.is_set())), strict=True)
        if orders_seen[0] == QUIT or (any(stops) and not orders_seen[0]):
            return
        # The other ranks sleep through an order's arrival, which is likeliest just after the last.
        pause = BRIEFEST_PAUSE if orders_seen[0] else min(1.2 * pause, POLL_SECONDS / 2)
        yield from filter(None, orders_seen[:1])


def _stopper(job: Job, comm: Communicator, stop: threading.Event) -> Callable[[], bool]:
    looked = 0.0

    def should_stop() -> bool:
        nonlocal looked
        if comm.rank == 0 and time.monotonic() - looked > POLL_SECONDS:
            looked = time.monotonic()
            if job.stop_requested():
                stop.set()
        return stop.is_set()

    return should_stop


def execute(
    job: Job,
    stop: threading.Event,
    listener: Listener = lambda status: None,
    orders: SimpleQueue[str] | None = None,
) -> Failure | None:
    """Runs jobs here, on the ranks found; without orders, all of one. One rank reports."""
    launched, queue, succession = orders is not None, orders or SimpleQueue(), Succession()
    if not launched:
        queue.put(EVERYTHING)
        queue.put(QUIT)

    def run(comm: Communicator, lines: Iterator[str]) -> None:
        reporter = Reporter(job.id, *([] if comm.rank else [listener]))
        succession.ahead.upcoming = job.upcoming
        with local_session(
            job.setup,
            job.backend,
            comm,
            job.grid,
            reporter=reporter,
            should_stop=_stopper(job, comm, stop),
            restore=job.restore,
            succession=succession,
        ) as session:
            while session.remaining and (order := next(lines, None)):
                session.run(None if order == EVERYTHING else order)
        if launched and comm.rank == 0:
            print(DONE + reporter.status.model_dump_json(), flush=True)

    def body(comm: Communicator) -> None:
        nonlocal job
        lines = _shared(queue, comm, stop)
        # Orders for a session that has ended are passed over.
        later = (Job.model_validate_json(line) for line in lines if line.startswith("{"))
        for number, job in enumerate(chain([job], later)):  # noqa: B020, B007
            if number:
                gc.collect()  # A session plans by the memory that is free.
            if number == 1:
                gc.freeze()  # Going through the libraries' objects would take a tenth of a second.
            run(comm, lines)

    def report(failure: Failure) -> None:
        job.report_failure(failure := failure.model_copy(update={"job": job.id}))
        if launched:
            print(FAILED + failure.model_dump_json(), flush=True)
        print_failure(failure)

    try:
        return on_all_ranks(body, report, job.backend)
    finally:
        succession.ahead.cancel()


def worker_command(job: Job, *flags: str) -> list[str]:
    """What each rank runs."""
    return [*WORKER, *flags, job.model_dump_json()]


def _read_orders(orders: SimpleQueue[str], stop: threading.Event) -> None:
    # Unbuffered, since a thread that holds a buffer's lock would keep Python from ending.
    with open(0, "rb", buffering=0, closefd=False) as lines:
        for line in lines:
            orders.put(order := line.decode().strip())
            if order == QUIT:
                stop.set()
    os.kill(os.getpid(), signal.SIGKILL)


def main(arguments: list[str]) -> int:
    orders = SimpleQueue[str]() if "--orders" in arguments else None
    with stop_signals() as stop:
        # mpiexec gives its input to rank 0 alone, and ends the others when that one is killed.
        if orders and launched_place().rank == 0:
            threading.Thread(target=_read_orders, args=(orders, stop), daemon=True).start()
        first = orders.get() if orders and arguments == ["--orders"] else arguments[-1]
        failure = execute(Job.model_validate_json(first), stop, orders=orders)
    gc.freeze()  # Or Python would go through all objects as it ends.
    return failure.exit_status if failure else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
