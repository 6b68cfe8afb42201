"""Makes the ranks of a call go on together, or fail together."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from mgsetup.errors import ComputationError, InputError
from mgsetup.kernels import BackendUnavailableError
from mgsetup.kernels.guest import GpuGuest
from mgsetup.kernels.protocol import Backend
from mgsetup.parallel.comm import Communicator
from mgsetup.parallel.faults import Fault, raise_first
from mgsetup.storage.errors import DamageError, FolderBusyError, FormatError


@contextmanager
def _public_errors() -> Iterator[None]:
    try:
        yield
    except (FormatError, BackendUnavailableError) as error:
        raise InputError(str(error)) from error
    except (DamageError, FolderBusyError) as error:
        raise ComputationError(str(error)) from error


@contextmanager
def public_call(comm: Communicator, backend: Backend | None = None) -> Iterator[None]:
    serving = backend.serving() if isinstance(backend, GpuGuest) else nullcontext()
    with comm.together(), _public_errors(), serving:
        yield


@contextmanager
def agreed(comm: Communicator, call: str) -> Iterator[dict[str, Any]]:
    """For checks that do not communicate. Their error on any rank is raised on all.

    What the block puts into the dictionary must be the same on every rank.
    """
    arguments: dict[str, Any] = {"call": call}
    try:
        with _public_errors():
            yield arguments
    except Exception as error:
        raise_first([fault for fault, _ in comm.allgather((Fault.of(error), {}))], error)
    faults, given = zip(*comm.allgather((None, arguments)), strict=True)
    raise_first(faults, None)
    for name, first in given[0].items():
        for rank, other in enumerate(given):
            if other.get(name) != first:
                raise InputError(
                    f"the ranks differ in {name}: rank 0 has {first!r}, "
                    f"and rank {rank} has {other.get(name)!r}"
                )
