"""A stencil's neighbour table, and the exchange of the sites that lie on other ranks.

Ghost sites are numbered after the local ones: by parity, then by the box that holds them, then
lexicographically. A halo may be deeper than a rank's box. `ghosts` and `sweep` are collective.
"""

from collections.abc import Callable

import numpy as np

from mgsetup.kernels.records import Array, Dims, HostArray, Neighbours, Packer
from mgsetup.lattice.columns import Column, column_for, in_columns
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.stencil import Stencil
from mgsetup.parallel.route import Message, Route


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
        self.routes: dict[range, tuple[Route, int]] = {}
        self.splits: dict[tuple[range, Column | None], tuple[Array, Array]] = {}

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


def _route(lattice: Lattice, tables: _Tables, source: range) -> tuple[Route, int]:
    count = len(tables.boxes)
    parities = [p for p in (0, 1) if source in (lattice.all, lattice.halves[p])]
    wanted = range(parities[0] * count, (parities[-1] + 1) * count)

    def edges(tags: HostArray) -> HostArray:
        return np.searchsorted(tags, np.arange(2 * count + 1))

    def messages(starts: HostArray, sign: int, first: int) -> list[Message]:
        ranks = {tag: lattice.neighbour_rank(sign * tables.boxes[tag % count]) for tag in wanted}
        rows = (starts - first).tolist()
        filled = (tag for tag in wanted if rows[tag] < rows[tag + 1])
        return [Message(slice(rows[tag], rows[tag + 1]), ranks[tag], tag) for tag in filled]

    arriving = edges(tables.arriving_tags)
    sizes = np.diff(arriving).reshape(2, count)

    def landing(tag: int) -> int:
        """A rank whose origin has the other parity has the two parities' sizes exchanged."""
        is_swapped = lattice.bipartite and tables.boxes[tag % count] @ lattice.local % 2
        return int((sizes[::-1] if is_swapped else sizes).ravel()[wanted.start : tag].sum())

    sends = [(each, landing(each.tag)) for each in messages(edges(tables.sent_tags), -1, 0)]
    receives = messages(arriving, 1, first := int(arriving[wanted.start]))
    most_rows = int(sizes.sum() if source == lattice.all else sizes.sum(axis=1).max())
    fetched = tables.sent, tables.sent_directions
    route = Route(lattice.backend, lattice.grid, fetched, sends, receives, most_rows)
    return route, lattice.volume + first


class Halo:
    def __init__(self, lattice: Lattice, stencil: Stencil) -> None:
        self.lattice, self.stencil = lattice, stencil
        self._tables = lattice.kept(("halo", stencil), lambda: _Tables(lattice, stencil))

    @property
    def replayable(self) -> bool:
        """Whether a sweep only launches kernels, so that `Backend.replayable` may record it."""
        return self.lattice.comm.size == 1

    def coordinates(self) -> HostArray:
        """Local (x, y, z, t), as four rows, of the sites and then the ghost sites."""
        local = np.unravel_index(self.lattice.order, self.lattice.shape)[::-1]
        return np.concatenate([np.array(local, np.int32), self._tables.positions], axis=1)

    def _route(self, source: range) -> tuple[Route, int]:
        """That of a field on these sites, and its first ghost site."""
        if source not in self._tables.routes:
            self._tables.routes[source] = _route(self.lattice, self._tables, source)
        return self._tables.routes[source]

    def _ordered(self, out: range, column: Column | None) -> Array | None:
        if column is None:
            return None
        lattice, to_device = self.lattice, self.lattice.backend.to_device
        return lattice.kept(
            ("columns", out, column), lambda: to_device(in_columns(lattice, out, column))
        )

    def _split(self, out: range, column: Column | None) -> tuple[Array, Array]:
        """The sites that have no ghost neighbour, and the others."""
        if (key := (out, column)) not in self._tables.splits:
            sites = in_columns(self.lattice, *key)
            border, to_device = self._tables.at_border[sites], self.lattice.backend.to_device
            self._tables.splits[key] = to_device(sites[~border]), to_device(sites[border])
        return self._tables.splits[key]

    def ghosts(self, rows: Array) -> Neighbours:
        """Those of all sites, with the ghost rows of an array that has a row for each site."""
        lattice, alone = self.lattice, self._tables.neighbours
        if not any(lattice.partitioned):
            return alone
        route, first = self._route(lattice.all)
        ghost, finish = lattice.comm.deliver(route, lattice.backend.row_packer(rows), True)
        if finish:
            finish()
        return Neighbours(alone.table, None, ghost, first)

    def sweep(
        self,
        out: range,
        source: range,
        packer: Packer,
        kernel: Callable[[Neighbours], None],
        site_bytes: int = 0,
    ) -> None:
        """Runs a stencil kernel: at once on all sites, or on the interior while messages travel.

        With the source's `site_bytes`, it takes the sites in an order that suits the cache.
        """
        lattice, alone = self.lattice, self._tables.neighbours
        column = column_for(lattice.local, site_bytes)
        if not any(lattice.partitioned):
            kernel(Neighbours(alone.table, self._ordered(out, column)) if column else alone)
            return
        route, first = self._route(source)
        ghost, finish = lattice.comm.deliver(route, packer, False)
        if finish is None:
            kernel(Neighbours(alone.table, self._ordered(out, column), ghost, first))
            return
        # The interior reads no ghost. It gets them so that one compiled kernel serves both parts.
        interior, border = self._split(out, column)
        if len(interior):
            kernel(Neighbours(alone.table, interior, ghost, first))
        finish()
        if len(border):
            kernel(Neighbours(alone.table, border, ghost, first))
