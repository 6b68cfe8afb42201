"""One rank's view of a global lattice: its tables, and its share of the twins' global arrays."""

import numpy as np

from mgsetup.kernels.records import Blocks, Delivery, GaugeLinks, Neighbours, complex_type
from tests.reference.coarse import to_blocks
from tests.reference.gauge import fetch, gaussian

TOLERANCE = {"double": 1e-12, "single": 1e-5, "half": 5e-3}


def assert_close(actual, expected, precision="single"):
    """Every element agrees to the precision's share of the largest."""
    assert actual.shape == expected.shape
    bound = TOLERANCE[precision] * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, equal_nan=False)


def supported(backend, precision):
    """The precision, or the back end's lowest in place of `half`."""
    return backend.lowest_precision if precision == "half" else precision


def table(backend, values):
    return backend.to_device(np.array(values, np.int32, order="C"))


def packed(backend, packer, sites, directions):
    """The ghost rows of these sites, which the kernel is given in another order."""
    rows = np.arange(len(sites))
    listed = np.column_stack([sites, directions, 0 * rows, rows + 5])[::-1]
    out = backend.empty((len(sites), *packer.row_shape), packer.dtype)
    distances = backend.to_device(np.zeros(1, np.int64))
    packer.pack(out, Delivery(table(backend, listed).copy(), distances, 5))
    return out


def field_from(backend, values, precision="single", start=0):
    """A field of the sites from `start` on, holding (sites, vectors, components)."""
    sites = range(start, start + len(values))
    field = backend.field(sites, values.shape[2], values.shape[1], precision)
    stored = backend.to_device(np.array(values, complex_type(precision), order="C"))
    backend.load(field, stored, table(backend, sites))
    return field


def values_of(backend, field):
    return backend.to_host(backend.unload(field, table(backend, field.sites)))


def matrices_from(backend, values):
    matrices = backend.matrices(*values.shape[:3])
    stored = backend.to_device(np.array(values, np.complex64, order="C"))
    backend.load_matrices(matrices, stored, table(backend, range(len(values))))
    return matrices


def entries_of(backend, matrices):
    sites = table(backend, range(len(matrices.data)))
    return backend.to_host(backend.unload_matrices(matrices, sites))


class Box:
    """A periodic lattice whose even sites come first, shuffled within each parity.

    A step across the edge of a `cut` axis lands on a ghost site, a copy of the site it wraps to.
    """

    def __init__(self, backend, dims, cut=()):
        self.backend = backend
        self.dims = dims
        self.shape = dims[::-1]
        self.volume = int(np.prod(dims))
        self.sites = range(self.volume)
        self.depth = tuple(int(mu in cut) for mu in range(4))

        coordinates = np.indices(self.shape).reshape(4, -1)[::-1].T
        odd = coordinates.sum(axis=1) % 2
        self.order = np.argsort(odd + np.random.default_rng(0).random(self.volume) / 2)
        evens = self.volume - int(odd.sum())
        self.parities = (range(evens), range(evens, self.volume))
        self.numbers = np.argsort(self.order).reshape(self.shape)
        self.coordinates = coordinates[self.order]
        self.neighbours = np.stack([self.local(fetch(self.numbers, d)) for d in range(8)], axis=1)

        # Even ghosts come first too, so that the ghosts of one parity are consecutive.
        steps = np.concatenate([np.eye(4, dtype=int), -np.eye(4, dtype=int)])
        targets = self.coordinates[:, None] + steps
        crosses = (((targets < 0) | (targets >= dims)) & np.array(self.depth, bool)).any(axis=2)
        site, direction = np.nonzero(crosses)
        by_origin = np.argsort(self.neighbours[site, direction], kind="stable")
        site, self.ghost_directions = site[by_origin], direction[by_origin]
        self.ghost_origins = self.neighbours[site, self.ghost_directions]
        self.neighbours[site, self.ghost_directions] = self.volume + np.arange(len(site))
        self.coordinates = np.concatenate([self.coordinates, targets[site, self.ghost_directions]])

    def local(self, array):
        """A global array (T, Z, Y, X, …) in site order."""
        return array.reshape(self.volume, *array.shape[4:])[self.order]

    def random(self, vectors, components, seed):
        return gaussian((*self.shape, vectors, components), seed)

    def field(self, array, precision="single", sites=None):
        sites = self.sites if sites is None else sites
        return field_from(self.backend, self.local(array)[sites], precision, sites.start)

    def matrices(self, array):
        local = self.local(array)
        return matrices_from(self.backend, local.reshape(self.volume, -1, *local.shape[-2:]))

    def gauge_links(self, links):
        padding = [(depth, depth) for depth in self.depth[::-1]] + [(0, 0)] * 3
        return GaugeLinks(self.backend.to_device(np.pad(links, padding, "wrap")), self.depth)

    def positions(self):
        padded = np.add(self.dims, np.multiply(2, self.depth))
        flat = np.ravel_multi_index((self.coordinates + self.depth).T[::-1], padded[::-1])
        return table(self.backend, flat)

    def last_slice(self):
        is_last = self.coordinates % self.dims == np.subtract(self.dims, 1)
        return table(self.backend, is_last @ (1 << np.arange(4)))

    def reach(self, held=None, packer=None, sites=None):
        """With the ghosts of the `held` sites, which the packer makes."""
        neighbours = table(self.backend, self.neighbours)
        sites = None if sites is None else table(self.backend, sites)
        if held is None or not any(self.depth):
            return Neighbours(neighbours, sites)
        first, stop = np.searchsorted(self.ghost_origins, [held.start, held.stop])
        lists = (self.ghost_origins[first:stop], self.ghost_directions[first:stop])
        ghost = packed(self.backend, packer, *lists)
        return Neighbours(neighbours, sites, ghost, self.volume + int(first))

    def reach_of(self, data, held=None, sites=None):
        """With ghosts that are rows of this array, whose first row is the first `held` site."""
        held = self.sites if held is None else held
        return self.reach(held, self.backend.row_packer(data, held.start), sites)

    def inner_and_edge(self, sites):
        """The sites with no ghost neighbour, and the others."""
        on_edge = (self.neighbours[sites] >= self.volume).any(axis=1)
        return np.array(sites)[~on_edge], np.array(sites)[on_edge]

    def _coarse_members(self, block):
        coarse = Box(self.backend, tuple(int(n) for n in np.floor_divide(self.dims, block)))
        return coarse, coarse.local(to_blocks(self.numbers, block))

    def coarsen(self, block):
        """The coarse lattice and the blocks."""
        coarse, members = self._coarse_members(block)
        within = np.indices(block[::-1]).reshape(4, -1)[::-1].T
        leaves = np.concatenate([within == np.subtract(block, 1), within == 0], axis=1)
        bits = leaves << np.arange(8)
        hops = np.array([*bits.T, 255 - bits.sum(axis=1)], np.uint32, order="C")[..., None]
        members, ahead = table(self.backend, members), table(self.backend, coarse.neighbours[:, :4])
        return coarse, Blocks(members, self.backend.to_device(hops), ahead)

    def aggregates(self, block, held=None):
        """The coarse lattice, and the halves of the `held` sites in each block and chirality."""
        coarse, members = self._coarse_members(block)
        if held is not None:
            members[(members < held.start) | (members >= held.stop)] = -1
            members = np.sort(members, axis=1)[:, ::-1][:, : (members >= 0).sum(axis=1).max()]
        halves = 2 * members[:, None] + np.arange(2)[:, None]
        return coarse, table(self.backend, halves.reshape(2 * len(members), -1))
