"""The communicator of an MPI job. Importing this module starts MPI."""

import ctypes
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property
from typing import NoReturn, TypeVar

import mpi4py
import numpy as np

from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Array, HostArray, Packer
from mgsetup.parallel.cuda_aware import is_cuda_aware
from mgsetup.parallel.route import Arrival, Message, Parcel, Route, joined_rows
from mgsetup.parallel.ways import Courier

# Only the thread that starts MPI calls it. Some libraries are slow with more, or refuse to start.
if "mpi4py.MPI" not in sys.modules:
    mpi4py.rc.thread_level = "funneled"
from mpi4py import MPI

T = TypeVar("T")

FORWARDING_SECONDS = 0.5
"""On an abort, a launcher may drop the output that it has not yet passed on."""
AGREEMENT_SECONDS = 3.0
NOTHING, MEETING_TAG = np.empty(0, np.int32), 32767


@cache
def takes_device_buffers() -> bool:
    return is_cuda_aware(ctypes.CDLL(MPI.__file__), *MPI.get_vendor())


class MpiRanks:
    """See `Communicator`."""

    takes_device_buffers = staticmethod(takes_device_buffers)
    owns_job = True
    """Whether a failure may end every process, as NVSHMEM's do."""

    def __init__(self, world: MPI.Intracomm = MPI.COMM_WORLD) -> None:
        self._world = world
        self.rank = world.Get_rank()
        self.size = world.Get_size()
        node = world.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank = node.Get_rank()
        self.local_size = node.Get_size()
        self.node_ranks: list[int] = node.allgather(self.rank)
        node.Free()
        self.couriers = defaultdict[str, Courier](Courier)
        """By device. They outlive back ends, so that set-ups share their connections."""
        # Its collectives never meet those in which other ranks may be blocked.
        self._spare = world.Dup()

    def allgather(self, value: T) -> list[T]:
        return self._world.allgather(value)

    def sum(self, values: HostArray) -> HostArray:
        return np.asarray(self._stacked(values).sum(axis=0))

    def _stacked(self, values: HostArray) -> HostArray:
        parts = np.empty((self.size, *values.shape), values.dtype)
        self._world.Allgather(np.ascontiguousarray(values), parts)
        return parts

    def _start(
        self,
        incoming: Array,
        receives: Sequence[Message],
        outgoing: Array,
        sends: Sequence[Message],
    ) -> list[MPI.Request]:
        """The receives come first."""
        # MPI has no 16-bit float, and 4-byte words keep the counts of large halos in range.
        world = self._world
        requests = [world.Irecv(incoming[m.rows].view(np.int32), m.rank, m.tag) for m in receives]
        return requests + [
            world.Isend(outgoing[m.rows].view(np.int32), m.rank, m.tag) for m in sends
        ]

    def _wait(self, requests: list[MPI.Request]) -> None:
        MPI.Request.Waitall(requests)

    def meet(self, ranks: Collection[int]) -> None:
        notes = [Message(slice(None), rank, MEETING_TAG) for rank in ranks]
        self._wait(self._start(NOTHING, notes, NOTHING, notes))

    def deliver(self, route: Route, packer: Packer, lasting: bool) -> Arrival:
        return self.couriers[route.backend.location].deliver(self, route, packer, lasting)

    def exchange(
        self, backend: Backend, sent: Parcel, received: Parcel, cuda_aware: bool | None = None
    ) -> Callable[[], None]:
        (outgoing, sends), (incoming, receives) = sent, received
        landing = incoming
        is_on_host = isinstance(outgoing, np.ndarray)
        if is_on_host or (takes_device_buffers() if cuda_aware is None else cuda_aware):
            backend.synchronize()
        else:
            outgoing = outgoing.get(out=backend.staging(outgoing.shape, outgoing.dtype))
            landing = backend.staging(incoming.shape, incoming.dtype)
        requests = self._start(landing, receives, outgoing, sends)

        def finish() -> None:
            self._wait(requests)
            if landing is not incoming:
                # Peers may have filled the other rows.
                for rows in joined_rows(receives):
                    incoming[rows].set(landing[rows])
                # The copy is asynchronous, and the checkpoint writer may get this buffer next.
                backend.synchronize()

        return finish

    def after_failure(self) -> "MpiRanks | None":
        return self._all_failed

    @cached_property
    def _all_failed(self) -> "MpiRanks | None":
        # Of several ranks that fail alone, the lowest gives up first and so is the one to report.
        deadline = time.monotonic() + AGREEMENT_SECONDS + min(0.1 * self.rank, 5)
        meeting = self._spare.Ibarrier()
        while not meeting.Test():
            if time.monotonic() > deadline:
                return None
            time.sleep(0.002)
        return MpiRanks(self._spare)

    def together(self) -> AbstractContextManager[object]:
        return nullcontext()

    def abort(self, status: int) -> NoReturn:
        """Ends every rank of the job. Not collective."""
        sys.stdout.flush()
        time.sleep(FORWARDING_SECONDS)
        self._world.Abort(status)
