"""The ways in which halos can travel between ranks, and the choice of the fastest.

All ways deliver the same bits. The choice depends on where the ranks lie, so it is not stored.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.inbox import SharesMemory
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Dims, Packer
from mgsetup.parallel import cuda_aware, nvshmem
from mgsetup.parallel.overrides import override
from mgsetup.parallel.peers import Peers, row_bytes
from mgsetup.parallel.route import Arrival, Parcel, Route

OVERRIDE = "MGSETUP_CUDA_IPC"
TRIAL_BYTES, MOST_REPEATS = 8 << 20, 8
BITS_PER_CLASS = 3
"""Halos whose sizes lie within a factor of 8 may share a choice."""


class Way(NamedTuple):
    ipc: bool
    """Whether peers store into each other's memory. MPI carries the rest."""
    cuda_aware: bool
    """Whether MPI gets device memory, and not a copy on the host."""
    nvshmem: bool = False
    """Whether NVSHMEM carries all, in place of both."""


STAGED, NVSHMEM = Way(False, False), Way(False, False, True)


class Carrier(nvshmem.Ranks, Protocol):
    owns_job: bool

    def takes_device_buffers(self) -> bool: ...

    def exchange(
        self, backend: Backend, sent: Parcel, received: Parcel, cuda_aware: bool | None = None
    ) -> Callable[[], None]: ...


def _allowed(said: bool | None, is_offered: bool) -> set[bool]:
    """The values of a switch that are left to the trials."""
    return {is_offered} if said else {False, is_offered}


class Courier:
    """Delivers the halos of one device. Every method but `start_over` is collective."""

    def __init__(self) -> None:
        self.peers, self.ways = Peers(), list[Way]()
        self.chosen: dict[tuple[int, Dims], Way] = {}
        """By size class and grid."""
        self.heap: nvshmem.Heap | None = None

    def start_over(self) -> None:
        """After a failure, which may have left the ranks at different points."""
        self.ways, self.chosen = [], {}

    def deliver(self, comm: Carrier, route: Route, packer: Packer, lasting: bool) -> Arrival:
        self.ways = self.ways or self._agree_on_ways(comm, route.backend)
        return self._send(comm, route, packer, lasting, self._way(comm, route, packer, lasting))

    def _way(self, comm: Carrier, route: Route, packer: Packer, lasting: bool) -> Way:
        if len(self.ways) == 1:
            return self.ways[0]
        if lasting:
            # These are large and rare, so that trials would cost more than they can gain.
            return self.chosen[max(self.chosen)] if self.chosen else self.ways[0]
        size = route.most_rows * row_bytes(packer)
        if (kind := (size.bit_length() // BITS_PER_CLASS, route.grid)) not in self.chosen:
            repeats = min(1 + TRIAL_BYTES // (1 + size), MOST_REPEATS)
            seconds = [self._time(comm, route, packer, way, repeats) for way in self.ways]
            self.chosen[kind] = self.ways[int(np.argmin(comm.sum(np.array(seconds))))]
        return self.chosen[kind]

    def _send(
        self, comm: Carrier, route: Route, packer: Packer, lasting: bool, way: Way
    ) -> Arrival:
        if way.nvshmem and self.heap:
            return self.heap.deliver(comm, route, packer)
        exchange = partial(comm.exchange, cuda_aware=way.cuda_aware)
        if way.ipc and row_bytes(packer) <= self.peers.slot_bytes:
            return self.peers.deliver(comm, route, packer, lasting, exchange)
        return route.post(packer, exchange)

    def _agree_on_ways(self, comm: Carrier, backend: Backend) -> list[Way]:
        """Those that every rank has and allows, the likeliest first."""
        if not isinstance(backend, SharesMemory):
            return [STAGED]
        if (wish := nvshmem.wish(comm) if comm.owns_job else "0") != "0":
            self.heap = self.heap or nvshmem.Heap(comm, backend)
        if wish == "1":
            return [NVSHMEM]
        own = _allowed(override(cuda_aware.OVERRIDE), comm.takes_device_buffers())
        said, aware = zip(*comm.allgather((override(OVERRIDE), own)), strict=True)
        is_connected = False not in said and self.peers.connect(comm, backend)
        if all(said) and not is_connected and any(comm.allgather(len(comm.node_ranks) > 1)):
            reason = max(comm.allgather(self.peers.refusal))
            raise InputError(f"{OVERRIDE} is 1, but the ranks cannot share GPU memory: {reason}")
        through_mpi = set.intersection(*aware) or {False}
        ways = (Way(ipc, mpi) for ipc in _allowed(all(said), is_connected) for mpi in through_mpi)
        return sorted(ways, reverse=True) + [NVSHMEM] * (wish == "auto")

    def _time(self, comm: Carrier, route: Route, packer: Packer, way: Way, repeats: int) -> float:
        def seconds(count: int) -> float:
            comm.allgather(None)
            started = time.perf_counter()
            for _ in range(count):
                if finish := self._send(comm, route, packer, False, way).finish:
                    finish()
            route.backend.synchronize()
            return time.perf_counter() - started

        seconds(1)  # A first use compiles, and makes tables and connections.
        return seconds(repeats)
