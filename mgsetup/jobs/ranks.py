"""Finds the ranks that a launcher started, and ends them together when one fails."""

import os
import socket
from collections.abc import Callable

from mgsetup.errors import InputError
from mgsetup.jobs.failure import Failure, describe
from mgsetup.jobs.place import launched_local_rank, launched_place
from mgsetup.kernels import BackendName, choose_gpu
from mgsetup.parallel.comm import Communicator, SingleRank


def _share_cores(comm: Communicator) -> None:
    """Ranks that may run on the same cores divide them. Must precede the back end's import."""
    count = os.cpu_count() or 1
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(count))
    mine = socket.gethostname(), cores
    sharing = comm.allgather(mine).count(mine)
    os.environ.setdefault("NUMBA_NUM_THREADS", str(max(1, len(cores) // sharing)))


def on_all_ranks(
    body: Callable[[Communicator], None], report: Callable[[Failure], None], backend: BackendName
) -> Failure | None:
    """Runs `body` on the ranks found, and has one of them `report` a failure.

    If all ranks fail, all return the failure. If only some do, the others are blocked in a
    collective, and the job is aborted.
    """
    place = launched_place()
    if place.size == 1:
        try:
            body(SingleRank())
        except Exception as error:
            report(failure := describe(error))
            return failure
        return None

    # Without this MPICH spins while it waits, and starves ranks that share a core.
    os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    # Some libraries tie themselves to the GPU that is current as they start.
    if (local_rank := launched_local_rank()) is not None:
        choose_gpu(backend, local_rank)
    try:
        from mgsetup.parallel.mpi import MpiRanks

        comm = MpiRanks()
        if comm.size != place.size:
            raise InputError(
                f"{place.size} ranks were started, but MPI sees {comm.size}: the launcher does not "
                "match the MPI library; try srun --mpi=pmi2 or --mpi=pmix, or its own mpiexec"
            )
    except Exception as error:
        failure = describe(error)
        if place.rank == 0:
            report(failure)
        return failure
    try:
        _share_cores(comm)
        body(comm)
        comm.allgather(None)
    except Exception as error:
        failure = describe(error)
    else:
        return None
    everyone = comm.after_failure()
    if everyone is None:
        report(failure.model_copy(update={"message": f"rank {comm.rank}: {failure.message}"}))
        comm.abort(failure.exit_status)
    first = min(everyone.allgather(failure), key=lambda each: each.kind == "interrupted")
    if comm.rank == 0:
        report(first)
    everyone.allgather(None)
    return first
