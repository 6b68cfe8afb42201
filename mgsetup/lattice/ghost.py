"""Ghost layers of arrays (T, Z, Y, X, …) of any trailing shape: gauge links and coarse links."""

import numpy as np

from mgsetup.kernels.records import Array, Dims
from mgsetup.lattice.geometry import Lattice, array_axis
from mgsetup.parallel.grid import as_dims
from mgsetup.parallel.route import Message


def _layers(mu: int, start: int, count: int) -> tuple[slice, ...]:
    return (*[slice(None)] * array_axis(mu), slice(start, start + count))


def extract(array: Array, mu: int, start: int, count: int) -> Array:
    """A contiguous copy of `count` layers across direction μ."""
    return array[_layers(mu, start, count)].copy()


def inject(array: Array, mu: int, start: int, layers: Array) -> None:
    """The inverse of `extract`."""
    array[_layers(mu, start, layers.shape[array_axis(mu)])] = layers


def _shift(lattice: Lattice, layers: Array, mu: int, step: int) -> Array:
    """Sends `layers` one rank along μ and returns what arrives from the other side."""
    arriving = lattice.backend.empty(layers.shape, layers.dtype)
    steps = step * np.eye(4, dtype=int)[mu]
    send, receive = (Message(slice(None), lattice.neighbour_rank(s), 0) for s in (steps, -steps))
    lattice.comm.exchange(lattice.backend, (layers, [send]), (arriving, [receive]))()
    return arriving


def extend(lattice: Lattice, array: Array, depth: int) -> tuple[Array, Dims]:
    """`array` with ghosts on both sides of each partitioned direction, and the four depths.

    Collective. Each direction carries the ghosts of the earlier ones, which fills the corners.
    """
    depths = as_dims(depth * partitioned for partitioned in lattice.partitioned)
    if not any(depths):
        return array, depths
    sides = list(zip(lattice.shape, depths[::-1], strict=True))
    shape = tuple(extent + 2 * pad for extent, pad in sides)
    extended = lattice.backend.empty(shape + array.shape[4:], array.dtype)
    extended.fill(0)
    extended[tuple(slice(pad, pad + extent) for extent, pad in sides)] = array
    for mu, (extent, pad) in enumerate(zip(lattice.local, depths, strict=True)):
        # Ghosts deeper than a rank's box are relayed, one box at a time.
        for filled in range(0, pad, extent):
            count = min(extent, pad - filled)
            lowest = extract(extended, mu, pad + filled, count)
            inject(extended, mu, pad + extent + filled, _shift(lattice, lowest, mu, -1))
            highest = extract(extended, mu, pad + extent - filled - count, count)
            inject(extended, mu, pad - filled - count, _shift(lattice, highest, mu, 1))
    return extended, depths
