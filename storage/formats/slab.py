"""Boxes of a lattice, and reading one from a file that stores sites in order.

Sizes, origins and extents are (x, y, z, t). Arrays are (T, Z, Y, X, ...).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import RawIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgsetup.storage.errors import FormatError, TruncatedError
from mgsetup.storage.formats.content import reading, size_of

Dims = tuple[int, ...]

MAX_EXTENT = 2**16
SLAB_BYTES = 2**22


def dims_text(dims: Sequence[int]) -> str:
    return "x".join(map(str, dims))


def checked_dims(path: Path, sizes: Sequence[int]) -> Dims:
    if len(sizes) != 4 or not all(1 <= size <= MAX_EXTENT for size in sizes):
        raise FormatError(
            f"{path}: the lattice sizes {dims_text(sizes[:8])} are not four numbers "
            f"from 1 to {MAX_EXTENT}"
        )
    return tuple(map(int, sizes))


@dataclass(frozen=True)
class Box:
    origin: Dims
    extent: Dims

    @classmethod
    def inside(cls, dims: Dims, origin: Sequence[int], extent: Sequence[int]) -> "Box":
        sides = zip(origin, extent, dims, strict=True)
        if not all(0 <= start < start + length <= size for start, length, size in sides):
            raise ValueError(f"a {dims_text(extent)} box at {origin} leaves {dims_text(dims)}")
        return cls(tuple(map(int, origin)), tuple(map(int, extent)))

    @property
    def shape(self) -> Dims:
        return self.extent[::-1]

    @property
    def slices(self) -> tuple[slice, ...]:
        sides = zip(self.origin[::-1], self.shape, strict=True)
        return tuple(slice(start, start + length) for start, length in sides)

    def coordinates(self) -> tuple[NDArray[np.int64], ...]:
        """t, z, y and x of every site, as arrays that broadcast to `shape`."""
        return np.ix_(*(np.arange(side.start, side.stop) for side in self.slices))

    def site_ranks(self, dims: Dims) -> NDArray[np.int64]:
        """Each site's position in the whole lattice's order."""
        t, z, y, x = self.coordinates()
        return ((t * dims[2] + z) * dims[1] + y) * dims[0] + x

    def slabs(self, site_bytes: int, most: int = 0) -> Iterator[tuple[slice, "Box"]]:
        """Runs of whole time slices, each with its place along this box's first array axis."""
        step = max(1, (most or SLAB_BYTES) // (math.prod(self.extent[:3]) * site_bytes))
        for start in range(0, self.extent[3], step):
            length = min(step, self.extent[3] - start)
            origin = (*self.origin[:3], self.origin[3] + start)
            yield slice(start, start + length), Box(origin, (*self.extent[:3], length))


@dataclass(frozen=True)
class SiteArray:
    """Sites of equal size from `offset` on, with the first of `dims` running fastest."""

    path: Path
    offset: int
    dims: Dims
    site_bytes: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.dims) * self.site_bytes

    def require_rest_of_file(self) -> None:
        held = size_of(self.path) - self.offset
        sizes = f"its header promises {self.nbytes} bytes of links and it holds {max(held, 0)}"
        if held < self.nbytes:
            raise TruncatedError(f"{self.path}: the file is truncated: {sizes}")
        if held > self.nbytes:
            raise FormatError(f"{self.path}: the file is too long: {sizes}")

    def read(self, box: Box) -> NDArray[np.uint8]:
        """The stored bytes, (T, Z, Y, X, site_bytes)."""
        stored = np.empty((*box.shape, self.site_bytes), np.uint8)
        self.read_into(box, stored)
        return stored

    def read_into(self, box: Box, out: NDArray[Any]) -> None:
        """Fills a contiguous array of the box's size, with one read for each unbroken run."""
        cut = next((mu for mu in range(4) if box.extent[mu] < self.dims[mu]), 3)
        run_starts = Box(box.origin, (1,) * (cut + 1) + box.extent[cut + 1 :])
        ranks = run_starts.site_ranks(self.dims).ravel().tolist()
        with reading(self.path) as file:
            for rank, run in zip(ranks, out.reshape(len(ranks), -1).view(np.uint8), strict=True):
                file.seek(self.offset + rank * self.site_bytes)
                self._fill(file, run.data)

    def _fill(self, file: RawIOBase, buffer: memoryview) -> None:
        while len(buffer):  # One read gives at most 2 GB.
            count = file.readinto(buffer)
            if not count:
                raise TruncatedError(f"{self.path}: the file was truncated while being read")
            buffer = buffer[count:]
