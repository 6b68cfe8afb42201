"""For commands that work on the ranks they find, and print from one."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

from mgsetup.cli.output import Output, print_failure

if TYPE_CHECKING:
    from mgsetup.comm import Communicator
    from mgsetup.kernels import BackendName
    from mgsetup.kernels.protocol import Backend


def announced_backend(name: "BackendName", output: Output, local_rank: int = 0) -> "Backend":
    from mgsetup.kernels import open_backend
    from mgsetup.stages.status import backend_notes

    backend = open_backend(name, local_rank)
    for note in backend_notes(name, backend.name):
        output.line(note)
    return backend


def on_ranks(args: argparse.Namespace, body: Callable[["Communicator", Output], None]) -> int:
    """Returns the exit status. Only rank 0's `Output` prints."""
    from mgsetup.stages.world import on_all_ranks

    failure = on_all_ranks(lambda comm: body(comm, Output(args.json, comm.rank > 0)), print_failure)
    return failure.exit_status if failure else 0


def fail_on_ranks(error: Exception) -> int:
    """For an error that precedes MPI, at whose start the other ranks would wait for this one."""
    from mgsetup.stages.world import on_all_ranks

    def fail(comm: "Communicator") -> None:
        raise error

    failure = on_all_ranks(fail, print_failure)
    assert failure
    return failure.exit_status
