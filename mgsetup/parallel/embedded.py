"""The MPI that a C program has started. Importing this module leaves it as it is."""

import sys

import mpi4py

if "mpi4py.MPI" not in sys.modules:
    # By default mpi4py would replace the error handler of MPI_COMM_WORLD.
    mpi4py.rc(initialize=False, finalize=False, errors="default")
from mpi4py import MPI


def is_running() -> bool:
    return MPI.Is_initialized()


def communicator(handle: int) -> MPI.Comm:
    """From its Fortran handle, which every MPI has in the same form."""
    return MPI.Comm.f2py(handle)
