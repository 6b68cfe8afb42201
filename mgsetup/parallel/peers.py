"""Halos that a rank stores straight into the memory of the other ranks of its node.

Each rank has an inbox of two slots, which rounds use in turn. In a round it packs into its
partners' slot, marks its stream, and tells them so through MPI; their streams then wait for the
mark. A partner's mark also says that it has read the round before, whose slot is thereby free.

No host waits for its device. No stream waits for work that has not been queued yet, so a rank that
fails leaves the others in MPI, where its alarm reaches them.
"""

from collections.abc import Collection
from math import prod
from typing import Any, Protocol

import numpy as np

from mgsetup.kernels.inbox import INBOX_BYTES, SLOTS, Inbox, RefusedError, SharesMemory
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Array, Delivery, Packer
from mgsetup.parallel.route import NOBODY, Arrival, Exchange, Leg, Route


class NodeRanks(Protocol):
    rank: int
    size: int
    node_ranks: list[int]

    def allgather(self, value: Any) -> list[Any]: ...

    def meet(self, ranks: Collection[int]) -> None:
        """Returns once each of these has made the same call with this rank among its own."""


def row_bytes(packer: Packer) -> int:
    return prod(packer.row_shape) * int(np.dtype(packer.dtype).itemsize)


class Peers:
    """Its inbox and connections last as long as the process: freeing them would be collective."""

    slot_bytes = INBOX_BYTES // SLOTS

    def __init__(self) -> None:
        self.ranks, self.refusal = NOBODY, ""
        self._inbox: Inbox | None = None
        self._distances: dict[int, int] = {}
        self._slot, self._in_step = 0, NOBODY

    def connect(self, comm: NodeRanks, backend: Backend) -> bool:
        """Whether any two ranks reach each other. Collective, and a fresh start after a failure."""
        backend.synchronize()
        if self._inbox is None and len(comm.node_ranks) > 1 and isinstance(backend, SharesMemory):
            try:
                self._inbox = backend.inbox(SLOTS * self.slot_bytes)
            except RefusedError as error:
                self.refusal = str(error)
        handles = comm.allgather(self._inbox and self._inbox.handle)
        for rank in set(comm.node_ranks) - set(self._distances):
            if self._inbox and handles[rank]:
                try:
                    is_own = rank == comm.rank
                    self._distances[rank] = 0 if is_own else self._inbox.open(rank, handles[rank])
                except RefusedError as error:
                    self.refusal = str(error)
        opened = comm.allgather(set(self._distances))
        self.ranks = frozenset(rank for rank in self._distances if comm.rank in opened[rank])
        distances = [self._distances.get(rank, 0) for rank in range(comm.size)]
        self._table = backend.to_device(np.array(distances, np.int64))
        self._slot, self._in_step = 0, NOBODY
        return any(comm.allgather(len(self.ranks) > 1))

    def deliver(
        self, comm: NodeRanks, route: Route, packer: Packer, lasting: bool, exchange: Exchange
    ) -> Arrival:
        """What is `lasting`, or too large for a slot, is copied out of the inbox round by round."""
        if not self.ranks:
            return route.post(packer, exchange)
        leg, fitting = route.leg(self.ranks, True), self.slot_bytes // row_bytes(packer)
        if route.most_rows <= fitting and not lasting:
            ghost = self._next_slot(packer, route.rows)
            arrival = route.post(packer, exchange, ghost, self.ranks)
            self._round(comm, leg, packer, ghost, leg.delivery.table, 0)
            return arrival
        arrival = route.post(packer, exchange, None, self.ranks)
        for first in range(0, route.most_rows, fitting):
            slot, window = self._next_slot(packer, fitting), (first, first + fitting)
            table = leg.delivery.table[slice(*np.searchsorted(leg.rows, window).tolist())]
            self._round(comm, leg, packer, slot, table, first)
            for message in leg.receives:
                start, stop = np.clip([message.rows.start, message.rows.stop], *window).tolist()
                if start < stop:
                    arrival.ghost[start:stop] = slot[start - first : stop - first]
        return arrival

    def _next_slot(self, packer: Packer, rows: int) -> Array:
        assert self._inbox
        start = self._slot * self.slot_bytes
        memory = self._inbox.memory[start : start + rows * row_bytes(packer)]
        return memory.view(packer.dtype).reshape(rows, *packer.row_shape)

    def _round(
        self, comm: NodeRanks, leg: Leg, packer: Packer, slot: Array, table: Array, first: int
    ) -> None:
        assert self._inbox
        partners = leg.ranks - {comm.rank}
        # One that had no part in the last round may still be reading this slot.
        if strangers := partners - self._in_step:
            self._follow(comm, strangers, 1 - self._slot)
        packer.pack(slot, Delivery(table, self._table, first))
        self._inbox.mark(self._slot)
        self._follow(comm, partners, self._slot)
        self._slot, self._in_step = 1 - self._slot, partners

    def _follow(self, comm: NodeRanks, ranks: frozenset[int], slot: int) -> None:
        assert self._inbox
        comm.meet(ranks)
        for rank in ranks:
            self._inbox.wait_for(rank, slot)
