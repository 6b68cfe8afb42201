"""Where a table's sources lie on one configuration. Needs no device, and knows of no ranks."""

from collections import Counter
from collections.abc import Iterator
from itertools import count, islice
from math import prod
from typing import NamedTuple

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims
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


def check_position(position: Dims, dims: Dims) -> None:
    if any(place >= extent for place, extent in zip(position, dims, strict=True)):
        raise InputError(f"the position {list(position)} lies outside the {spell(dims)} lattice")


def places_of(table: Measure, dims: Dims, links: str) -> list[Place]:
    """`links` identifies the configuration."""
    positions = list(table.positions or [(0, 0, 0, 0)])
    if table.count:
        extents = (
            dims
            if table.source == "point"
            else (1, 1, 1, dims[3] if "time" in table.diluted else 1)
        )
        if table.count > prod(extents) and table.source != "noise":
            raise InputError(
                f"count is {table.count}, but a {spell(dims)} lattice has room for "
                f"{prod(extents)} {table.source} sources"
            )
        positions = list(islice(_drawn(extents, table.seed, links), table.count))
    places, earlier = [], Counter[Dims]()
    for position in positions:
        check_position(position, dims)
        places.append(Place(position, earlier[position]))
        earlier[position] += 1
    return places
