"""A C program's communicator. On one rank, mpi4py is not even loaded."""

from importlib import import_module
from typing import Any

from mgsetup.errors import InputError

ALONE = 1 << 32
"""As in `src/embed.h`."""


def attach() -> None:
    """Loads all that a call needs before it can agree with other ranks."""
    from mgsetup.parallel import embedded

    if not embedded.is_running():
        raise InputError(
            "mpi4py has loaded another MPI than the program's; build it for that one with "
            "`MPICC=mpicc pip install --force-reinstall --no-binary mpi4py mpi4py`"
        )
    for module in ("parallel.guest", "capi.native", "capi.ddalphaamg.calls"):
        import_module(f"mgsetup.{module}")


def communicator(handle: int) -> Any:
    if handle == ALONE:
        return None
    from mgsetup.parallel import embedded

    return embedded.communicator(handle)
