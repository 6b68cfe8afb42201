"""A stencil's neighbour table, and the exchange of the sites that lie on other ranks.

Ghost sites are numbered after the local ones: by parity, then by the box that holds them, then
lexicographically. A halo may be deeper than a rank's box. `ghosts` and `sweep` are collective.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mgsetup.kernels.records import Array, Dims, HostArray, Neighbours
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.stencil import Stencil
from mgsetup.parallel.comm import Message

Pack = Callable[[Array, Array], Array]
"""Makes the rows to send from the sites and a direction in which each is fetched."""


@dataclass(frozen=True)
class _Plan:
    sites: Array
    directions: Array
    sends: list[Message]
    receives: list[Message]
    ghosts: range


class _Tables:
    """All of a halo that its lattice keeps."""

    def __init__(self, lattice: Lattice, stencil: Stencil) -> None:
        self._local = lattice.local
        self._pads = stencil.depth * np.array(lattice.partitioned)
        numbers = np.pad(lattice.numbers, np.repeat(self._pads[::-1, None], 2, axis=1))
        self.positions = np.empty((4, 0), np.int32)
        if any(lattice.partitioned):
            self._find_ghosts(lattice, stencil, numbers)
        table = np.empty((lattice.volume, len(stencil)), np.int32)
        for direction, steps in enumerate(stencil.displacements):
            wrapping = np.where(self._pads, 0, steps)[::-1]
            shifted = np.roll(numbers[self._window(steps)], tuple(-wrapping), (0, 1, 2, 3))
            table[:, direction] = shifted.ravel()[lattice.order]
        self.neighbours = Neighbours(lattice.backend.to_device(table))
        self.plans: dict[range, _Plan] = {}
        self.splits: dict[range, tuple[Array, Array]] = {}

    def _window(self, steps: Dims) -> tuple[slice, ...]:
        """The rank's box within the padded one, moved in the partitioned directions."""
        starts = np.where(self._pads, self._pads + steps, 0)
        return tuple(map(slice, starts, starts + self._local))[::-1]

    def _find_ghosts(self, lattice: Lattice, stencil: Stencil, numbers: HostArray) -> None:
        """Numbers the ghosts in the padded box. Every rank has them at the same positions."""
        inside = self._window((0, 0, 0, 0))
        fetched_in = np.full(numbers.shape, -1, np.int16)
        for direction, steps in enumerate(stencil.displacements):
            fetched_in[self._window(steps)] = direction
        fetched_in[inside] = -1
        padded, border = np.nonzero(fetched_in >= 0), np.zeros(lattice.shape, bool)
        for steps in stencil.displacements:
            border |= fetched_in[self._window(steps)] >= 0
        self.at_border = border.ravel()[lattice.order]
        positions = (np.array(padded[::-1]) - self._pads[:, None]).astype(np.int32)
        boxes, there = np.divmod(positions, np.array(lattice.local)[:, None])
        codes = np.ravel_multi_index(tuple(boxes + self._pads[:, None]), tuple(2 * self._pads + 1))
        _, firsts, box = np.unique(codes, return_index=True, return_inverse=True)
        self.boxes = boxes[:, firsts].T

        def by_tag(places: HostArray) -> tuple[HostArray, HostArray]:
            """An order, and the tags in it. A message's tag tells its parity and its box."""
            tags = (places.sum(axis=0) + sum(lattice.origin)) % 2 * lattice.bipartite
            order = np.argsort(tags := tags * len(firsts) + box, kind="stable")
            return order, tags[order]

        (arriving, self.arriving_tags), (sent, self.sent_tags) = by_tag(positions), by_tag(there)
        self.positions = positions[:, arriving]
        numbers[tuple(axis[arriving] for axis in padded)] = lattice.volume + np.arange(len(box))
        self.sent = lattice.numbers[tuple(there[::-1])][sent]
        self.sent_directions = fetched_in[padded][sent].astype(np.int32)


class Halo:
    def __init__(self, lattice: Lattice, stencil: Stencil) -> None:
        self.lattice, self.stencil = lattice, stencil
        self._tables = lattice.kept(("halo", stencil), lambda: _Tables(lattice, stencil))

    @property
    def replayable(self) -> bool:
        """Whether a sweep only launches kernels, so that `Backend.replayable` may record it."""
        return not any(self.lattice.partitioned)

    def coordinates(self) -> HostArray:
        """Local (x, y, z, t), as four rows, of the sites and then the ghost sites."""
        local = np.unravel_index(self.lattice.order, self.lattice.shape)[::-1]
        return np.concatenate([np.array(local, np.int32), self._tables.positions], axis=1)

    def _messages(self, tags: HostArray, sites: range, sign: int) -> tuple[slice, list[Message]]:
        """Which of the tagged rows a field on these sites has, and where they go or come from."""
        lattice, count = self.lattice, len(self._tables.boxes)
        parities = [p for p in (0, 1) if sites in (lattice.all, lattice.halves[p])]
        wanted = range(parities[0] * count, (parities[-1] + 1) * count)
        edges = np.searchsorted(tags, [*wanted, wanted.stop]).tolist()
        messages = [
            Message(
                slice(start - edges[0], stop - edges[0]),
                lattice.neighbour_rank(sign * self._tables.boxes[tag % count]),
                tag,
            )
            for tag, start, stop in zip(wanted, edges, edges[1:], strict=False)
            if stop > start
        ]
        return slice(edges[0], edges[-1]), messages

    def _start(self, source: range, pack: Pack) -> tuple[Neighbours, Callable[[], None]]:
        lattice, backend = self.lattice, self.lattice.backend
        if source not in self._tables.plans:
            sent, sends = self._messages(self._tables.sent_tags, source, -1)
            arriving, receives = self._messages(self._tables.arriving_tags, source, 1)
            ghosts = range(lattice.volume + arriving.start, lattice.volume + arriving.stop)
            sites, directions = map(
                backend.to_device, (self._tables.sent[sent], self._tables.sent_directions[sent])
            )
            self._tables.plans[source] = _Plan(sites, directions, sends, receives, ghosts)
        plan = self._tables.plans[source]
        outgoing = pack(plan.sites, plan.directions)
        ghost = backend.empty((len(plan.ghosts), *outgoing.shape[1:]), outgoing.dtype)
        finish = lattice.comm.exchange(backend, (outgoing, plan.sends), (ghost, plan.receives))
        return replace(self._tables.neighbours, ghost=ghost, first_ghost=plan.ghosts.start), finish

    def ghosts(self, rows: Array) -> Neighbours:
        """Those of all sites, with the ghost rows of an array that has a row for each site."""
        if not any(self.lattice.partitioned):
            return self._tables.neighbours
        gather = self.lattice.backend.gather
        neighbours, finish = self._start(self.lattice.all, lambda sites, _: gather(rows, sites))
        finish()
        return neighbours

    def sweep(
        self, out: range, source: range, pack: Pack, kernel: Callable[[Neighbours], None]
    ) -> None:
        """Runs a stencil kernel: on the interior while the ghosts travel, then on the border."""
        if not any(self.lattice.partitioned):
            kernel(self._tables.neighbours)
            return
        if out not in self._tables.splits:
            sites = np.arange(out.start, out.stop, dtype=np.int32)
            border, to_device = self._tables.at_border[sites], self.lattice.backend.to_device
            self._tables.splits[out] = to_device(sites[~border]), to_device(sites[border])
        interior, exterior = self._tables.splits[out]
        neighbours, finish = self._start(source, pack)
        if len(interior):
            kernel(replace(self._tables.neighbours, sites=interior))
        finish()
        if len(exterior):
            kernel(replace(neighbours, sites=exterior))
