"""For commands that work on the ranks they find, and print from one."""

import argparse
from collections.abc import Callable

from mgsetup.cli.output import Output
from mgsetup.jobs.failure import print_failure
from mgsetup.jobs.ranks import on_all_ranks
from mgsetup.kernels import BackendName, open_backend
from mgsetup.kernels.protocol import Backend
from mgsetup.parallel.comm import Communicator
from mgsetup.workspace.progress import backend_notes


def announced_backend(name: BackendName, output: Output, local_rank: int = 0) -> Backend:
    backend = open_backend(name, local_rank)
    for note in backend_notes(name, backend.name):
        output.line(note)
    return backend


def on_ranks(args: argparse.Namespace, body: Callable[[Communicator, Output], None]) -> int:
    """Returns the exit status. Only rank 0's `Output` prints."""
    failure = on_all_ranks(
        lambda comm: body(comm, Output(args.json, comm.rank > 0)), print_failure, args.backend
    )
    return failure.exit_status if failure else 0


def fail_on_ranks(error: Exception) -> int:
    """For an error that precedes MPI, at whose start the other ranks would wait for this one."""

    def fail(comm: Communicator, output: Output) -> None:
        raise error

    return on_ranks(argparse.Namespace(json=False, backend="cpu"), fail)
