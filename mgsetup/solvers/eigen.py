"""The lowest modes of a positive operator N, by Chebyshev-filtered subspace iteration.

All vectors are filtered at once, with no inner products. Every function is collective.
"""

from collections.abc import Iterator
from functools import partial
from math import acosh, ceil
from typing import NamedTuple

import numpy as np

from mgsetup.errors import DivergenceError
from mgsetup.kernels.records import Array, Field, HostArray
from mgsetup.lattice.field import like
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.rows import RowSpace
from mgsetup.solvers.polynomial import BOUND_RAISE, Fused

MOST_GAIN = 300.0
"""Of the lowest mode over the highest, in a round. More would drown that one in rounding errors."""
MOST_DEGREE = 400
DEPENDENT = 1e-13


class RitzPairs(NamedTuple):
    """Orthonormal vectors, lowest first."""

    rows: Array
    values: HostArray
    residuals: HostArray
    """|Nv − λv|."""


def whitening(gram: HostArray) -> HostArray:
    """W with W† gram W = 1. Of dependent vectors it makes short ones."""
    if not (np.isfinite(gram).all() and (lengths := np.sqrt(gram.diagonal().real)).all()):
        raise DivergenceError("a deflated mode vanished or is not finite")
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    return np.asarray(vectors / np.sqrt(np.maximum(values, DEPENDENT)) / lengths[:, None])


def _applied(lattice: Lattice, operator: Fused, source: Field) -> Field:
    operator(out := like(lattice, source), source, 1, ())
    return out


def _ritz_pairs(space: RowSpace, operator: Fused, rows: Array) -> RitzPairs:
    rows = space.combined(rows, whitening(space.overlaps(rows, rows)))
    images = space.mapped(partial(_applied, space.lattice, operator), rows)
    basis = whitening(space.overlaps(rows, rows))
    if not np.isfinite(projected := space.overlaps(rows, images)).all():
        raise DivergenceError("the image of a deflated mode is not finite")
    values, vectors = np.linalg.eigh(basis.conj().T @ projected @ basis)
    values, weights = space.lattice.comm.allgather(values)[0], basis @ vectors
    rows, images = space.combined(rows, weights), space.combined(images, weights)
    images -= space.lattice.backend.to_device(values.astype(np.float32)[:, None]) * rows
    squares = space.lattice.backend.to_host((abs(images) ** 2).sum(axis=1)).astype(np.float64)
    return RitzPairs(rows, values, np.sqrt(space.lattice.comm.sum(squares)))


def _filtered(lattice: Lattice, operator: Fused, cut: float, bound: float, x: Field) -> Field:
    """By the Chebyshev polynomial that stays within ±1 from `cut` to `bound`."""
    centre, radius = (bound + cut) / 2, (bound - cut) / 2
    degree = min(MOST_DEGREE, ceil(acosh(MOST_GAIN) / acosh(centre / radius)))
    operator(later := like(lattice, x), x, -1 / radius, [(centre / radius, x)])
    for _ in range(degree - 1):
        operator(x, later, -2 / radius, [(2 * centre / radius, later), (-1, x)])
        x, later = later, x
    return later


def subspace_rounds(
    space: RowSpace, operator: Fused, start: Array, bound: float
) -> Iterator[RitzPairs]:
    """Ever better pairs. The highest converge last, so start with more than are wanted."""
    pairs = _ritz_pairs(space, operator, start)
    del start
    while True:
        # A mode above an estimated bound grows like the low ones, and shows itself here.
        bound = max(bound, BOUND_RAISE * (highest := pairs.values[-1]))
        cut = np.clip(highest, 1e-7 * bound, bound / 2)
        rows = space.mapped(partial(_filtered, space.lattice, operator, cut, bound), pairs.rows)
        del pairs
        yield (pairs := _ritz_pairs(space, operator, rows))
