"""Walks over a rank's time slices, so that temporary arrays stay small."""

from collections.abc import Iterator

from mgsetup.kernels.records import Array
from mgsetup.lattice.field import SLAB_BYTES
from mgsetup.lattice.geometry import Lattice


def slice_runs(
    lattice: Lattice, site_bytes: int, times: range | None = None, fewest: int = 1
) -> Iterator[tuple[slice, Array]]:
    """Runs of the local slices that lie among these global ones, and their sites in order."""
    origin, count, area = lattice.origin[3], lattice.local[3], lattice.volume // lattice.local[3]
    times = range(lattice.dims[3]) if times is None else times
    first, stop = max(0, times.start - origin), min(count, times.stop - origin)
    step = max(1, fewest, SLAB_BYTES // (area * site_bytes))
    for start in range(first, stop, step):
        end = min(start + step, stop)
        yield slice(start, end), lattice.device_numbers[start * area : end * area]
