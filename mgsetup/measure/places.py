"""Where a table's sources lie on one configuration. Needs no device, and knows of no ranks."""

from collections import Counter
from collections.abc import Iterator
from itertools import count, islice
from math import prod
from typing import NamedTuple

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.noise import noise_key
from mgsetup.measure.settings import Measure
from mgsetup.parallel.grid import as_dims, spell


class Place(NamedTuple):
    position: Dims
    hit: int = 0
    """Tells apart the noise sources of one position."""


def _drawn(extents: Dims, seed: int, links: str) -> Iterator[Dims]:
    """Endless. None comes again before all have come, and a longer list starts alike."""
    seen = set[int]()
    for draw in count():
        site = noise_key(seed, f"position/{links}", draw) % prod(extents)
        if site not in seen:
            seen = set() if len(seen) + 1 == prod(extents) else seen | {site}
            yield as_dims(np.unravel_index(site, extents, order="F"))


def check_position(position: Dims, dims: Dims, boundary: Boundary) -> None:
    if any(place >= extent for place, extent in zip(position, dims, strict=True)):
        raise InputError(f"the position {list(position)} lies outside the {spell(dims)} lattice")
    if position[3] not in (times := boundary.source_times(dims[3])):
        raise InputError(
            f"the position {list(position)} lies on the open boundary, where quark fields vanish; "
            f"give one with t from {times[0]} to {times[-1]}"
        )


def places_of(table: Measure, dims: Dims, links: str, boundary: Boundary) -> list[Place]:
    """`links` identifies the configuration."""
    times = boundary.source_times(dims[3])
    on_one_slice = "time" in table.diluted
    # For a source on all slices, the position is only where t counts from.
    positions = list(table.positions or [(0, 0, 0, 0)])
    if table.count:
        space = dims[:3] if table.source == "point" else (1, 1, 1)
        extents = (*space, len(times) if on_one_slice else 1)
        if table.count > prod(extents) and table.source != "noise":
            raise InputError(
                f"count is {table.count}, but a {spell(dims)} lattice has room for "
                f"{prod(extents)} {table.source} sources"
            )
        drawn = islice(_drawn(extents, table.seed, links), table.count)
        positions = [(x, y, z, t + times.start * on_one_slice) for x, y, z, t in drawn]
    places, earlier = [], Counter[Dims]()
    for position in positions:
        check_position(position, dims, boundary if on_one_slice else Boundary())
        places.append(Place(position, earlier[position]))
        earlier[position] += 1
    return places
