"""Sources, as double-precision fields. They do not depend on the rank grid or the back end.

Vector = spin × colours + colour, where an index that is not diluted takes one value.
"""

from collections.abc import Collection, Sequence
from math import sqrt

import numpy as np

from mgsetup.kernels.records import Array, Dims, Field
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.noise import noise
from mgsetup.measure.contraction import folded, plane_waves
from mgsetup.measure.slices import slice_runs

COLOURS = 3


def _blank(lattice: Lattice, components: int, vectors: int) -> Field:
    field = lattice.backend.field(lattice.all, components, vectors, "double")
    lattice.backend.zero(field)
    return field


def point_source(lattice: Lattice, components: int, position: Dims, vectors: range) -> Field:
    """A unit source for each of these components."""
    field, backend = _blank(lattice, components, len(vectors)), lattice.backend
    local = np.subtract(position, lattice.origin)
    if np.all((local >= 0) & (local < lattice.local)):
        values = np.eye(components, dtype=np.complex128)[None, vectors]
        site = np.array([lattice.numbers[tuple(local[::-1])]], np.int32)
        backend.load(field, backend.to_device(values), backend.to_device(site))
    return field


def source_indices(components: int, diluted: Collection[str]) -> tuple[int, int]:
    """How many spins and colours the vectors have."""
    return (components // COLOURS) ** ("spin" in diluted), COLOURS ** ("colour" in diluted)


def _roots_of_one(uniform: Array, kind: str) -> Array:
    """±1, or (±1 ± i)/√2, from the signs of noise that is centred on zero."""
    real, imaginary = (2.0 * (part >= 0) - 1 for part in (uniform.real, uniform.imag))
    return real if kind == "z2" else (real + 1j * imaginary) / sqrt(2)


def extended_source(
    lattice: Lattice,
    components: int,
    position: Dims,
    diluted: Collection[str],
    momentum: Sequence[int],
    random: tuple[str, int] | None,
    alternating: Dims = (0, 0, 0, 0),
) -> Field:
    """A wall, or noise of this kind and key, times exp(ip·(x − x₀)) and alternating signs.

    Diluted spins all get the same noise, which lets one solution serve every meson.
    """
    backend, (spins, colours) = lattice.backend, source_indices(components, diluted)
    spin, colour = np.divmod(np.arange(components), COLOURS)
    vector_of = spin % spins * colours + colour % colours
    mask = backend.to_device((np.c_[: spins * colours] == vector_of).astype(np.complex128))
    waves = np.array([momentum]) + folded(lattice, alternating)
    x, y, z = (each[0] for each in plane_waves(lattice, position, waves))
    wave = backend.to_device((z[:, None, None] * y[:, None] * x).reshape(-1, 1, 1))
    field = _blank(lattice, components, len(mask))
    if random:
        uniform = noise(lattice, lattice.all, components // spins, range(1), "single", random[1])
    times = range(position[3], position[3] + 1) if "time" in diluted else None
    for slices, sites in slice_runs(lattice, 16 * mask.size, times):
        values = backend.empty((slices.stop - slices.start, len(wave), *mask.shape), np.complex128)
        values[:] = wave * mask
        if alternating[3]:
            values[(lattice.origin[3] + slices.start - position[3] + 1) % 2 :: 2] *= -1
        if random:
            by_spin = values.reshape(len(sites), -1, components // spins)
            by_spin *= _roots_of_one(backend.unload(uniform, sites), random[0])
        backend.load(field, values.reshape(len(sites), *mask.shape), sites)
    return field
