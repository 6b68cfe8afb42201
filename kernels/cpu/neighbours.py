"""How stencil kernels find the sites they write and the neighbours they read."""

from typing import TypeAlias

import numpy as np

from mgsetup.kernels.cpu.fields import require_alike
from mgsetup.kernels.cpu.jit import inlined
from mgsetup.kernels.cpu.pointers import Pointer, at
from mgsetup.kernels.records import Array, Field, Neighbours

Source: TypeAlias = tuple[Array, int, Array, int, Array]
"""A field's data and first site, its ghost rows and their first site, and the neighbour table."""


def source_of(field: Field, neighbours: Neighbours, ghost_components: int) -> Source:
    shape = (ghost_components, field.vectors)
    ghost = (
        np.empty((0, *shape), field.data.dtype) if neighbours.ghost is None else neighbours.ghost
    )
    require_alike((len(ghost), *shape), field.data.dtype, ghost)
    return field.data, field.sites.start, ghost, neighbours.first_ghost, neighbours.table


def written_sites(sites: range, neighbours: Neighbours) -> Array:
    if (listed := neighbours.sites) is None:
        return np.arange(sites.start, sites.stop, dtype=np.int32)
    if len(listed) and not sites.start <= listed.min() <= listed.max() < sites.stop:
        raise IndexError(f"a listed site lies outside the output's {sites}")
    return listed


@inlined
def locate(source: Source, site: int) -> Pointer:
    """The values of a site or ghost site."""
    data, first, ghost, first_ghost, neighbours = source
    if site < len(neighbours):
        start, rows, row = at(data, 0), len(data), site - first
        size = data.shape[1] * data.shape[2]
    else:
        start, rows, row = at(ghost, 0), len(ghost), site - first_ghost
        size = ghost.shape[1] * ghost.shape[2]
    if not 0 <= row < rows:
        raise IndexError("a neighbour lies outside the source and its ghosts")
    return at(start, row * size)
