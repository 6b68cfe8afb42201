"""The ranks that a program gives to `build` or `load`, and their places on the grid."""

import sys
from collections.abc import Sequence
from math import prod
from operator import index
from typing import Any

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims
from mgsetup.parallel.comm import Communicator, SingleRank
from mgsetup.parallel.grid import as_dims, spell


def ranks_of(comm: Any, order: Sequence[int] | None = None) -> Communicator:
    """Collective."""
    if comm is None:
        return SingleRank()
    # Importing it would start MPI.
    if "mpi4py.MPI" not in sys.modules:
        raise InputError(f"comm must be an mpi4py intracommunicator, not {type(comm).__name__}")
    from mgsetup.parallel.guest import joined

    ranks = joined(comm, order)
    return ranks if ranks.size > 1 else SingleRank()


def four_numbers(given: Any, name: str, least: int) -> Dims | None:
    if given is None:
        return None
    try:
        numbers = as_dims(map(index, given))
    except (TypeError, ValueError):
        numbers = None
    if numbers is None or min(numbers) < least:
        raise InputError(
            f"{name} must be four whole numbers (x, y, z, t) from {least}, not {given!r:.60}"
        )
    return numbers


def placed(places: Sequence[Dims], grid: Dims | None) -> tuple[Dims, list[int]]:
    """From each rank's `coords`: the grid, and the ranks in its order, with x fastest."""
    grid = grid or as_dims(np.max(places, axis=0) + 1)
    for rank, place in enumerate(places):
        if np.any(np.greater_equal(place, grid)):
            raise InputError(f"rank {rank}'s coords {place} are outside the grid {spell(grid)}")
    ranks: dict[Dims, int] = {}
    for rank, place in enumerate(places):
        if ranks.setdefault(place, rank) != rank:
            raise InputError(f"ranks {ranks[place]} and {rank} both have the coords {place}")
    if prod(grid) != len(places):
        raise InputError(f"grid {spell(grid)} needs {prod(grid)} ranks, not {len(places)}")
    return grid, sorted(range(len(places)), key=lambda rank: places[rank][::-1])
