"""The order in which a hop visits sites that hold many numbers.

Neighbours in t meet in the L2 cache only if a few time slices of a column fit there. The stored
columns suit a few dozen spinors; heavier sites are visited in narrower ones.
"""

from functools import cache
from itertools import product
from math import prod

import numpy as np

from mgsetup.kernels.records import Dims, HostArray
from mgsetup.lattice.geometry import COLUMN, Lattice
from mgsetup.parallel.grid import divisors

SLICE_BYTES = 8 << 20
"""Of a column's time slice, with both parities."""

Column = tuple[int, ...]
"""Its widths along x, y and z."""


@cache
def column_for(local: Dims, site_bytes: int) -> Column | None:
    """The one that fits and has the fewest sites on its faces. None if the stored one fits."""
    most = max(1, SLICE_BYTES // max(1, site_bytes))
    if prod(map(min, COLUMN, local)) <= most:
        return None

    def faces(column: Column) -> float:
        return sum(1 / width for width, n in zip(column, local, strict=False) if width < n)

    # Of equals, the longest along x keeps most stored neighbours together.
    choices = sorted(product(*map(divisors, local[:3])), reverse=True)
    return min((column for column in choices if prod(column) <= most), key=faces)


def in_columns(lattice: Lattice, sites: range, column: Column | None) -> HostArray:
    """int32: these sites, column by column, and within each by time."""
    numbers = np.arange(sites.start, sites.stop, dtype=np.int32)
    if column is None:
        return numbers
    t, z, y, x = np.unravel_index(lattice.order[numbers], lattice.shape)
    return numbers[np.lexsort((t, x // column[0], y // column[1], z // column[2]))]
