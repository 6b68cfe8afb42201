"""Where the rows of one halo go, and the tables by which a pack kernel puts them there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Array, Delivery, Dims, HostArray, Packer

NOBODY, FIRST_RANK = frozenset[int](), frozenset([0])


@dataclass(frozen=True)
class Message:
    """Some rows of a buffer, to or from one rank."""

    rows: slice
    rank: int
    tag: int


Parcel = tuple[Array, Sequence[Message]]
"""A buffer, and where its rows go or come from."""
Exchange = Callable[[Backend, Parcel, Parcel], Callable[[], None]]


def joined_rows(messages: Sequence[Message]) -> list[slice]:
    """Their rows, in as few slices as their order allows."""
    joined: list[slice] = []
    for rows in (message.rows for message in messages):
        if joined and joined[-1].stop == rows.start is not None:
            joined[-1] = slice(joined[-1].start, rows.stop)
        else:
            joined.append(rows)
    return joined


class Arrival(NamedTuple):
    ghost: Array
    finish: Callable[[], None] | None = None
    """Waits for the rows that are under way. With None, kernels may be launched on them at once."""


class Leg(NamedTuple):
    """The part of a route that leads to some of the ranks."""

    delivery: Delivery
    rows: HostArray
    """Where each of the delivery's rows is stored, in rising order."""
    sends: list[Message]
    receives: list[Message]
    ranks: frozenset[int]
    """Those at the other end, of whose own legs this rank is then one."""


class Route:
    def __init__(
        self,
        backend: Backend,
        grid: Dims,
        fetched: tuple[HostArray, HostArray],
        sends: list[tuple[Message, int]],
        receives: list[Message],
        most_rows: int,
    ) -> None:
        """`fetched` gives the site and direction of each row that is sent.

        `sends` gives each message with its first row at the receiver. `most_rows` bounds the
        ghost rows of every rank, and is the same on all.
        """
        self.backend, self.grid, self.most_rows = backend, grid, most_rows
        self.rows = sum(each.rows.stop - each.rows.start for each in receives)
        self.landings = [landing for _, landing in sends]
        self._fetched, self._sends, self._receives = fetched, sends, receives
        self._legs: dict[tuple[frozenset[int], bool], Leg] = {}
        self._in_replays = WeakValueDictionary[tuple[Any, ...], Array]()

    def leg(self, peers: frozenset[int], stored: bool) -> Leg:
        """To the `peers`, in whose memory its rows are `stored`, or else to all other ranks."""
        if (peers, stored) not in self._legs:
            self._legs[peers, stored] = self._make_leg(peers, stored)
        return self._legs[peers, stored]

    def _make_leg(self, peers: frozenset[int], stored: bool) -> Leg:
        chosen = [each for each in self._sends if (each[0].rank in peers) == stored]
        table = np.empty((sum(m.rows.stop - m.rows.start for m, _ in chosen), 4), np.int32)
        sends, start = [], 0
        for message, landing in chosen:
            count = message.rows.stop - message.rows.start
            rank, first = (message.rank, landing) if stored else (0, start)
            sends.append(Message(rows := slice(start, start + count), message.rank, message.tag))
            table[rows, 0], table[rows, 1] = (column[message.rows] for column in self._fetched)
            table[rows, 2], table[rows, 3] = rank, np.arange(first, first + count, dtype=np.int32)
            start += count
        if (np.diff(table[:, 3]) < 0).any():
            table = table[np.argsort(table[:, 3], kind="stable")]
        receives = [each for each in self._receives if (each.rank in peers) == stored]
        delivery = Delivery(*map(self.backend.to_device, (table, np.zeros(1, np.int64))))
        ranks = frozenset(each.rank for each in sends + receives)
        return Leg(delivery, table[:, 3].copy(), sends, receives, ranks)

    def room(self, packer: Packer) -> Array:
        return self.backend.empty((self.rows, *packer.row_shape), packer.dtype)

    def packed(self, packer: Packer, leg: Leg) -> Array:
        """The rows that a leg sends as messages."""
        outgoing = self.backend.empty((len(leg.rows), *packer.row_shape), packer.dtype)
        packer.pack(outgoing, leg.delivery)
        return outgoing

    def loop_back(self, packer: Packer, lasting: bool) -> Arrival:
        """For a lone rank, which is its own peer. Recorded sweeps share the array they keep."""
        kind = packer.row_shape, packer.dtype
        if lasting:
            ghost = self.room(packer)
        elif (ghost := self._in_replays.get(kind)) is None:
            ghost = self._in_replays[kind] = self.room(packer)
        packer.pack(ghost, self.leg(FIRST_RANK, True).delivery)
        return Arrival(ghost)

    def post(
        self,
        packer: Packer,
        exchange: Exchange,
        ghost: Array | None = None,
        peers: frozenset[int] = NOBODY,
    ) -> Arrival:
        """Sends as messages what does not go to the `peers`."""
        ghost, leg = self.room(packer) if ghost is None else ghost, self.leg(peers, False)
        if not leg.ranks:
            return Arrival(ghost)
        outgoing = self.packed(packer, leg)
        return Arrival(ghost, exchange(self.backend, (outgoing, leg.sends), (ghost, leg.receives)))
