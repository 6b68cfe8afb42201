"""Neighbour tables, and the exchange of the sites that lie on other ranks.

Ghost sites are numbered after the local ones: by parity, then by the direction in which they lie,
then lexicographically. `ghosts` and `sweep` are collective.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mgsetup.comm import Message
from mgsetup.kernels.records import DIRECTIONS, Array, HostArray, Reach
from mgsetup.lattice import Lattice, array_axis

Pack = Callable[[Array, Array], Array]
"""Makes the rows to send from the sites and the direction in which each is fetched."""


def direction_step(direction: int) -> tuple[int, int]:
    """(μ, ±1)."""
    return direction % 4, 1 if direction < 4 else -1


@dataclass(frozen=True)
class _Face:
    """The sites of one parity that cross in one direction."""

    parity: int
    direction: int
    sent: HostArray
    bordering: HostArray
    """The local sites whose neighbours these ghosts are."""


@dataclass(frozen=True)
class _Plan:
    sites: Array
    directions: Array
    sends: list[Message]
    receives: list[Message]
    first_ghost: int
    ghost_count: int


class Halo:
    def __init__(self, lattice: Lattice) -> None:
        self.lattice = lattice
        self._faces = [
            self._face(parity, direction)
            for parity in range(1 + lattice.bipartite)
            for direction in range(DIRECTIONS)
            if lattice.partitioned[direction % 4]
        ]
        table = np.empty((lattice.volume, DIRECTIONS), np.int32)
        for direction in range(DIRECTIONS):
            mu, step = direction_step(direction)
            shifted = np.roll(lattice.numbers, -step, array_axis(mu))
            table[:, direction] = shifted.ravel()[lattice.order]
        ghost = lattice.volume
        self._at_border = np.zeros(lattice.volume, bool)
        for face in self._faces:
            table[face.bordering, face.direction] = ghost + np.arange(len(face.bordering))
            self._at_border[face.bordering] = True
            ghost += len(face.bordering)
        self._reach = Reach(lattice.backend.to_device(table))
        self._plans: dict[range, _Plan] = {}
        self._splits: dict[range, tuple[Array, Array]] = {}

    def _face(self, parity: int, direction: int) -> _Face:
        lattice = self.lattice
        mu, step = direction_step(direction)

        def layer(index: int, wanted: int) -> HostArray:
            numbers = lattice.numbers.take(index, array_axis(mu))
            return np.asarray(numbers[lattice.parity.take(index, array_axis(mu)) == wanted])

        near, far = (0, -1) if step > 0 else (-1, 0)
        return _Face(parity, direction, layer(near, parity), layer(far, parity ^ lattice.bipartite))

    def coordinates(self) -> HostArray:
        """Local (x, y, z, t), as four rows, of the sites and then the ghost sites."""
        local = np.empty((4, self.lattice.volume), np.int32)
        rest = self.lattice.order
        for mu in range(4):
            rest, local[mu] = np.divmod(rest, self.lattice.local[mu])
        parts = [local]
        for face in self._faces:
            mu, step = direction_step(face.direction)
            parts.append(local[:, face.bordering])
            parts[-1][mu] += step
        return np.concatenate(parts, axis=1)

    def _plan(self, sites: range) -> _Plan:
        if sites in self._plans:
            return self._plans[sites]
        lattice = self.lattice
        faces = [f for f in self._faces if sites in (lattice.all, lattice.halves[f.parity])]
        skipped = sum(len(f.bordering) for f in self._faces if f.parity < faces[0].parity)
        sends, receives = [], []
        sent = received = 0
        for face in faces:
            mu, step = direction_step(face.direction)
            tag = face.parity * DIRECTIONS + face.direction
            if len(face.sent):
                rows = slice(sent, sent := sent + len(face.sent))
                sends.append(Message(rows, lattice.neighbour_rank(mu, -step), tag))
            if len(face.bordering):
                rows = slice(received, received := received + len(face.bordering))
                receives.append(Message(rows, lattice.neighbour_rank(mu, step), tag))
        directions = [np.full(len(face.sent), face.direction, np.int32) for face in faces]
        self._plans[sites] = _Plan(
            lattice.backend.to_device(np.concatenate([face.sent for face in faces])),
            lattice.backend.to_device(np.concatenate(directions)),
            sends,
            receives,
            lattice.volume + skipped,
            received,
        )
        return self._plans[sites]

    def _start(self, source: range, pack: Pack) -> tuple[Reach, Callable[[], None]]:
        plan, backend = self._plan(source), self.lattice.backend
        outgoing = pack(plan.sites, plan.directions)
        ghost = backend.empty((plan.ghost_count, *outgoing.shape[1:]), outgoing.dtype)
        finish = self.lattice.comm.exchange(backend, outgoing, plan.sends, ghost, plan.receives)
        return replace(self._reach, ghost=ghost, first_ghost=plan.first_ghost), finish

    def ghosts(self, rows: Array) -> Reach:
        """A reach over all sites, with the ghost rows of an array that has a row for each site."""
        if not self._faces:
            return self._reach
        gather = self.lattice.backend.gather
        reach, finish = self._start(self.lattice.all, lambda sites, _: gather(rows, sites))
        finish()
        return reach

    def sweep(self, out: range, source: range, pack: Pack, kernel: Callable[[Reach], None]) -> None:
        """Runs a stencil kernel: on the interior while the ghosts travel, then on the border."""
        if not self._faces:
            kernel(self._reach)
            return
        if out not in self._splits:
            sites = np.arange(out.start, out.stop, dtype=np.int32)
            border, to_device = self._at_border[sites], self.lattice.backend.to_device
            self._splits[out] = to_device(sites[~border]), to_device(sites[border])
        interior, exterior = self._splits[out]
        reach, finish = self._start(source, pack)
        if len(interior):
            kernel(replace(self._reach, sites=interior))
        finish()
        if len(exterior):
            kernel(replace(reach, sites=exterior))
