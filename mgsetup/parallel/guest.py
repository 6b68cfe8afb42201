"""The ranks of another program, whose job must outlive an error on any of them.

Every wait also listens for an alarm, which a failing rank sends to all. They then finish or
withdraw what is under way, so that the communicator serves again, and all raise the same error.
"""

import pickle
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from mpi4py import MPI

from mgsetup.errors import InputError
from mgsetup.kernels.records import Array, HostArray
from mgsetup.parallel.faults import Fault, raise_first
from mgsetup.parallel.mpi import MpiRanks, T
from mgsetup.parallel.route import Message

SPINNING_SECONDS = 2e-4
"""A longer wait takes naps, or it would starve a rank on the same core."""


class _AlarmedError(Exception):
    """Never leaves `together`, which raises the other rank's error in its place."""


def _withdrawn(receive: MPI.Request) -> bool:
    """Cancels a receive, or finishes it if its message has begun to arrive."""
    if not receive:
        return False
    receive.Cancel()
    receive.Wait(status := MPI.Status())
    return status.Is_cancelled()


class GuestRanks(MpiRanks):
    """It communicates only within `together`. Its one collective is the gather."""

    owns_job = False

    def __init__(self, world: MPI.Intracomm) -> None:
        super().__init__(world)
        self._gathers_begun = self._gathers_done = self._gather_bytes = 0
        self._sent, self._received = np.zeros((2, self.size), np.int64)
        self._open: list[tuple[MPI.Request, int | None]] = []
        """The unfinished requests. A receive has its source."""
        self._listening = MPI.Request()
        self._alarm = np.full(1, -1, np.int64)
        """The gathers that a failed rank has finished. All others can finish those too."""
        self._heard, self._alarms_sent = False, list[MPI.Request]()
        self._in_call = self._interrupted = False

    def allgather(self, value: T) -> list[T]:
        own = pickle.dumps(value)
        width = int(self._stacked(np.array([len(own)])).max())
        return [pickle.loads(row) for row in self._stacked(np.frombuffer(own.ljust(width), "u1"))]

    def _stacked(self, values: HostArray) -> HostArray:
        self._heed_alarm()
        parts = np.empty((self.size, *values.shape), values.dtype)
        self._wait([self._begin_gather(np.ascontiguousarray(values), parts)])
        self._gathers_done += 1
        return parts

    def _begin_gather(self, values: HostArray, parts: HostArray) -> MPI.Request:
        request = self._world.Iallgather([values, MPI.BYTE], [parts, MPI.BYTE])
        self._gathers_begun, self._gather_bytes = self._gathers_begun + 1, values.nbytes
        self._open.append((request, None))
        return request

    def _start(
        self,
        incoming: Array,
        receives: Sequence[Message],
        outgoing: Array,
        sends: Sequence[Message],
    ) -> list[MPI.Request]:
        requests = super()._start(incoming, receives, outgoing, sends)
        sources = [message.rank for message in receives]
        self._open += zip(requests, sources + [None] * len(sends), strict=True)
        for counts, messages in ((self._received, receives), (self._sent, sends)):
            for message in messages:
                counts[message.rank] += 1
        return requests

    def _wait(self, requests: list[MPI.Request]) -> None:
        started = time.perf_counter()
        while not MPI.Request.Testall(requests):
            self._heard = self._heard or self._listening.Test()
            self._heed_alarm()
            if time.perf_counter() - started > SPINNING_SECONDS:
                time.sleep(1e-6)
        self._open = [each for each in self._open if each[0]]

    def _heed_alarm(self) -> None:
        if self._alarms_sent or (self._heard and self._gathers_done >= self._alarm[0]):
            self._interrupted = not self._alarms_sent
            raise _AlarmedError("another rank has failed")

    def after_failure(self) -> None:
        """Lets the others leave their waits while this rank tidies up."""
        is_innocent = self._heard and self._gathers_done >= self._alarm[0]
        if not (self._alarms_sent or is_innocent):
            done = np.array([self._gathers_done], np.int64)
            others = (rank for rank in range(self.size) if rank != self.rank)
            self._alarms_sent = [self._spare.Isend(done, rank) for rank in others]

    @contextmanager
    def together(self) -> Iterator[None]:
        if self._in_call:  # A measurement's function, within a build.
            yield
            return
        if not self._heard:
            self._listening = self._spare.Irecv(self._alarm, MPI.ANY_SOURCE)
        self._in_call, self._interrupted = True, False
        try:
            yield
            self._stacked(np.zeros(1))
        except BaseException as error:
            raise_first(self._recover(None if self._interrupted else Fault.of(error)), error)
            raise
        finally:
            self._in_call = False
        # A faster rank may have failed in its next call already.
        self._heard = not _withdrawn(self._listening)

    def _recover(self, fault: Fault | None) -> Sequence[Fault | None]:
        """Leaves no request and no message behind, and gives each rank's fault."""
        self.after_failure()
        for courier in self.couriers.values():
            courier.start_over()
        state = fault, bool(self._alarms_sent), (self._gathers_begun, self._gather_bytes)
        faults, alarmers, gathers = zip(*self._spare.allgather(state), strict=True)
        # A gather cannot be cancelled. No rank is more than one behind, and joins it with zeros.
        begun, width = max(gathers)
        if self._gathers_begun < begun:
            self._begin_gather(np.zeros(width, "u1"), np.empty((self.size, width), "u1"))
        self._take_alarms(sum(alarmers) - bool(self._alarms_sent))
        self._take_messages()
        MPI.Request.Waitall([*self._alarms_sent, *(request for request, _ in self._open)])
        self._open, self._alarms_sent, self._heard, self._gathers_done = [], [], False, begun
        self._spare.Barrier()
        return faults

    def _take_alarms(self, count: int) -> None:
        for _ in range(count - (not _withdrawn(self._listening))):
            self._spare.Recv(self._alarm, MPI.ANY_SOURCE)

    def _take_messages(self) -> None:
        for request, source in self._open:
            if source is not None and _withdrawn(request):
                self._received[source] -= 1
        self._spare.Alltoall(self._sent, due := np.empty_like(self._sent))
        for source in np.repeat(range(self.size), due - self._received).tolist():
            message = self._world.Mprobe(source, MPI.ANY_TAG, status := MPI.Status())
            message.Recv(np.empty(status.Get_count(MPI.INT32_T), np.int32))
        self._received = due


_joined: list[tuple[MPI.Group, GuestRanks]] = []
"""One for each group, for good. So builds use up no communicators, and callers may free theirs."""


def joined(comm: Any, order: Sequence[int] | None = None) -> GuestRanks:
    """The ranks of a communicator, in its order or this one, on one of their own. Collective."""
    if not isinstance(comm, MPI.Intracomm):
        raise InputError(f"comm must be an mpi4py intracommunicator, not {type(comm).__name__}")
    if comm == MPI.COMM_NULL:
        raise InputError("comm is null, or has been freed")
    if MPI.Is_finalized() or not MPI.Is_initialized():
        raise InputError("comm is given, but MPI is not running")
    order, given = list(order or range(comm.Get_size())), comm.Get_group()
    group = given.Incl(order)
    given.Free()
    for known, ranks in _joined:
        if group.Compare(known) == MPI.IDENT:
            group.Free()
            return ranks
    own = MPI.Intracomm(comm.Split(0, order.index(comm.Get_rank())))
    # Whatever the program has chosen for its own, an error on ours must not end its job.
    own.Set_errhandler(MPI.ERRORS_RETURN)
    _joined.append((group, GuestRanks(own)))
    return _joined[-1][1]
