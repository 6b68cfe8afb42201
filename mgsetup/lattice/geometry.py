"""One rank's box of a lattice, and the numbering of its sites.

Even sites come first, then odd ones. Within a parity, sites follow small tiles stacked along
columns in t, so that neighbours meet in the caches. Host tables have shape (T, Z, Y, X).
"""

from collections.abc import Callable, Hashable
from functools import cached_property
from math import prod
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Array, Dims, HostArray
from mgsetup.parallel.comm import Communicator, SingleRank
from mgsetup.parallel.grid import as_dims, divide, divisors, spell

Flags: TypeAlias = tuple[bool, bool, bool, bool]

T = TypeVar("T")

TILE = (4, 4, 2, 1)
COLUMN = (32, 16, 8)
MOST_LOCAL_SITES = 2**28
"""Site numbers are 32-bit, ghosts included; offsets into fields are 64-bit."""


def array_axis(mu: int) -> int:
    return 3 - mu


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in divisors(number) if divisor <= limit)


def _tiled_order(local: Dims) -> HostArray:
    """Lexicographic indices in the order in which they are stored."""
    shape: list[int] = []
    for mu in (3, 2, 1, 0):
        tile = _largest_divisor(local[mu], TILE[mu])
        tiles = local[mu] // tile
        across = 1 if mu == 3 else _largest_divisor(tiles, COLUMN[mu] // tile)
        shape += [tiles // across, across, tile]
    columns, time, tiles_of_column, in_tile = (3, 6, 9), (0,), (1, 4, 7, 10), (2, 5, 8, 11)
    indices = np.arange(prod(local), dtype=np.int32).reshape(shape)
    return indices.transpose(*columns, *time, *tiles_of_column, *in_tile).ravel()


class Lattice:
    def __init__(
        self,
        dims: Dims,
        backend: Backend,
        comm: Communicator | None = None,
        grid: Dims = (1, 1, 1, 1),
        forced_partition: Flags = (False, False, False, False),
    ) -> None:
        """`forced_partition` sends a direction through the halo path even on one rank."""
        self.dims = dims
        self.backend = backend
        self.comm = comm or SingleRank()
        self.grid = grid
        if prod(grid) != self.comm.size:
            raise InputError(f"grid {spell(grid)} needs {prod(grid)} ranks, not {self.comm.size}")
        self.local = divide(dims, grid, "grid")
        self.volume = prod(self.local)
        if self.volume > MOST_LOCAL_SITES:
            raise InputError(f"a rank holds at most {MOST_LOCAL_SITES} sites; use more ranks")
        self._place = as_dims(np.unravel_index(self.comm.rank, grid, order="F"))
        self.origin = as_dims(np.multiply(self._place, self.local))
        x, y, z, t = (n > 1 or forced for n, forced in zip(grid, forced_partition, strict=True))
        self.partitioned: Flags = (x, y, z, t)
        self.shape = self.local[::-1]
        self.all = range(self.volume)
        # A rank with one site would have an empty parity.
        self.bipartite = all(extent % 2 == 0 for extent in dims) and self.volume > 1
        self._kept: dict[Hashable, Any] = {}

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """A table that depends on no field, made once.

        It must not refer to this lattice: a cycle would hold device memory until it is collected.
        """
        if key not in self._kept:
            self._kept[key] = make()
        return cast(T, self._kept[key])

    def coarsened(self, block: Dims) -> "Lattice":
        whole = "lattice" if self.comm.size == 1 else "box of each rank"
        local = divide(self.local, block, "block", whole)
        dims = as_dims(np.multiply(local, self.grid))
        arguments = dims, self.backend, self.comm, self.grid, self.partitioned
        return self.kept(("coarsened", dims), lambda: Lattice(*arguments))

    def neighbour_rank(self, steps: HostArray) -> int:
        place = tuple(self._place + steps)
        return int(np.ravel_multi_index(place, self.grid, mode="wrap", order="F"))

    def coordinate(self, mu: int) -> HostArray:
        """The global coordinate μ of the local sites, ready to broadcast."""
        shape = [1, 1, 1, 1]
        shape[array_axis(mu)] = -1
        return (self.origin[mu] + np.arange(self.local[mu])).reshape(shape)

    @cached_property
    def parity(self) -> HostArray:
        """1 on odd sites; 0 everywhere if the lattice has no even-odd form."""
        parity = np.zeros(self.shape, np.int8)
        if self.bipartite:
            for mu in range(4):
                parity ^= (self.coordinate(mu) & 1).astype(np.int8)
        return parity

    @cached_property
    def halves(self) -> tuple[range, range]:
        """The even sites and the odd sites."""
        even = self.volume - int(np.count_nonzero(self.parity))
        return range(even), range(even, self.volume)

    @cached_property
    def order(self) -> HostArray:
        """The lexicographic index of each site."""
        tiled = _tiled_order(self.local)
        odd = self.parity.ravel()[tiled].astype(bool)
        return np.concatenate([tiled[~odd], tiled[odd]])

    @cached_property
    def numbers(self) -> HostArray:
        """The number of the site at each local position."""
        numbers = np.empty(self.volume, np.int32)
        numbers[self.order] = np.arange(self.volume, dtype=np.int32)
        return numbers.reshape(self.shape)

    @cached_property
    def device_numbers(self) -> Array:
        """`numbers`, flat and on the device."""
        return self.backend.to_device(self.numbers.ravel())

    @cached_property
    def device_sites(self) -> Array:
        """`all`, on the device."""
        return self.backend.to_device(np.arange(self.volume, dtype=np.int32))

    @cached_property
    def global_sites(self) -> Array:
        """Each site's lexicographic index in the whole lattice, on the device."""
        if self.local == self.dims:
            return self.backend.to_device(self.order.astype(np.int64))
        index = np.zeros((), np.int64)
        for mu in (3, 2, 1, 0):
            index = index * self.dims[mu] + self.coordinate(mu)
        return self.backend.to_device(index.ravel()[self.order])
