"""What the numerical code asks of the other ranks. Every method is collective."""

import os
import platform
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, TypeVar

from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import HostArray, Packer
from mgsetup.parallel.route import Arrival, Parcel, Route

T = TypeVar("T")


class Communicator(Protocol):
    rank: int
    size: int
    local_rank: int
    """The rank among those on this node."""
    local_size: int

    def allgather(self, value: T) -> list[T]: ...

    def sum(self, values: HostArray) -> HostArray:
        """The sum in rank order, so every rank gets the same bits."""

    def exchange(self, backend: Backend, sent: Parcel, received: Parcel) -> Callable[[], None]:
        """Starts the messages. `received` is filled once the returned function has been called."""

    def deliver(self, route: Route, packer: Packer, lasting: bool) -> Arrival:
        """Starts a halo on its way. Unless it is `lasting`, the next one may overwrite it."""

    def after_failure(self) -> "Communicator | None":
        """For a rank that has failed: ranks to talk to if all fail within seconds, else None.

        Not collective. Later calls give the same answer at once.
        """

    def together(self) -> AbstractContextManager[object]:
        """For a call from another program. An error on some ranks leaves none of them waiting.

        The ranks of a command need nothing for that, since their job ends.
        """


class SingleRank:
    """A world of one rank, which needs no MPI."""

    rank = local_rank = 0
    size = local_size = 1

    def allgather(self, value: T) -> list[T]:
        return [value]

    def sum(self, values: HostArray) -> HostArray:
        return values

    def exchange(self, backend: Backend, sent: Parcel, received: Parcel) -> Callable[[], None]:
        (outgoing, sends), (incoming, receives) = sent, received
        rows_by_tag = {message.tag: message.rows for message in sends}
        for message in receives:
            incoming[message.rows] = outgoing[rows_by_tag[message.tag]]
        return lambda: None

    def deliver(self, route: Route, packer: Packer, lasting: bool) -> Arrival:
        return route.loop_back(packer, lasting)

    def after_failure(self) -> "SingleRank":
        return self

    def together(self) -> AbstractContextManager[object]:
        return nullcontext()


def own_cores(comm: Communicator) -> int:
    """How many a rank gets, when those that may run on the same cores divide them."""
    count = os.cpu_count() or 1
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(count))
    mine = platform.node(), cores
    return max(1, len(cores) // comm.allgather(mine).count(mine))


def available_memory(backend: Backend, comm: Communicator) -> int:
    """The least that any rank may take, when ranks on one device divide it."""
    device = platform.node(), backend.location
    # Containers on different nodes can have one host name.
    sharing = min(comm.allgather(device).count(device), comm.local_size)
    return min(comm.allgather(backend.free_bytes() // sharing))
