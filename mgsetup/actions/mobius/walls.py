"""Moves the two chiralities of a quark field to and from slices of the fifth dimension."""

from collections.abc import Sequence

import numpy as np

from mgsetup.kernels.records import Field
from mgsetup.kernels.wilson import SPINOR
from mgsetup.lattice.geometry import Lattice
from mgsetup.measure.slices import slice_runs

UPPER, LOWER = slice(SPINOR // 2), slice(SPINOR // 2, SPINOR)
"""The components of P+ and of P−."""


def on_walls(lattice: Lattice, quark: Field, slices: int) -> Field:
    """P+ on the first slice and P− on the last, in double precision."""
    backend = lattice.backend
    out = backend.field(lattice.all, slices * SPINOR, quark.vectors, "double")
    for _, sites in slice_runs(lattice, 16 * out.components * out.vectors):
        given = backend.unload(quark, sites)
        values = backend.empty((len(sites), out.vectors, slices, SPINOR), np.complex128)
        values.fill(0)
        values[:, :, 0, UPPER], values[:, :, -1, LOWER] = given[..., UPPER], given[..., LOWER]
        backend.load(out, values.reshape(len(sites), out.vectors, -1), sites)
    return out


def from_slices(lattice: Lattice, field: Field, pairs: Sequence[tuple[int, int]]) -> list[Field]:
    """For each pair of slices, P+ of the first plus P− of the second."""
    backend = lattice.backend
    quarks = [backend.field(lattice.all, SPINOR, field.vectors, "double") for _ in pairs]
    for _, sites in slice_runs(lattice, 16 * field.components * field.vectors):
        given = backend.unload(field, sites).reshape(len(sites), field.vectors, -1, SPINOR)
        for quark, (upper, lower) in zip(quarks, pairs, strict=True):
            values = given[:, :, upper].copy()
            values[..., LOWER] = given[:, :, lower, LOWER]
            backend.load(quark, values, sites)
    return quarks
