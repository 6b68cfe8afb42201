"""What the null-vector methods do to whole batches. Every function is collective."""

from itertools import islice
from math import prod

import numpy as np

from mgsetup.errors import DivergenceError
from mgsetup.kernels.records import Field, Precision
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.field import combine, like, ratio, squared_norms
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.noise import noise
from mgsetup.multigrid.transfer import GRAM_SHIFT, MOST_PASSES, SETTLED_PIVOT, TRUSTED_PIVOT
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.polynomial import filter_start, filter_steps, spectral_bound

IDLE_SIZE = 1e-6
"""Relative to a vector's typical entry: about its rounding, so that thicker blocks lose nothing."""
POLISH_STEPS = 24
POLISH_BATCH = 8


def of_order_one(lattice: Lattice, vectors: Field, precision: Precision) -> Field:
    """A copy with each vector scaled to suit 16 bits."""
    entries = np.full(vectors.vectors, prod(lattice.dims) * vectors.components)
    weights = np.sqrt(ratio(entries, squared_norms(lattice, vectors)))
    return combine(lattice, like(lattice, vectors, precision=precision), (weights, vectors))


def fill_idle_sites(lattice: Lattice, vectors: Field, boundary: Boundary, key: int) -> None:
    """Relaxing leaves nothing on an open boundary. Faint noise gives its blocks a sound basis."""
    if (sites := boundary.idle_sites(lattice)) is None:
        return
    backend, components = lattice.backend, vectors.components
    sizes = np.sqrt(squared_norms(lattice, vectors) / (prod(lattice.dims) * components))
    if len(sites):
        values = backend.unload(vectors, sites)
        for number, size in enumerate(sizes):
            drawn = noise(
                lattice, lattice.all, components, range(number, number + 1), "single", key
            )
            values[:, number] = float(IDLE_SIZE * size) * backend.unload(drawn, sites)[:, 0]
        backend.load(vectors, values, sites)


def normal_bound(operator: Operator, key: int) -> float:
    """A bound on the spectrum of M̂†M̂."""
    lattice, system = operator.lattice, EvenOdd(operator.at("mixed"))
    probe = noise(lattice, system.kept, operator.shape.components, range(1), "single", key)
    return spectral_bound(lattice, system.normal, probe)


def polish(operator: Operator, kept: Field, bound: float, room: int) -> None:
    """Damps the rounding that 16 bits have left, by a short filter in single precision.

    Memory has `room` for relaxing so many vectors at once.
    """
    lattice, normal = operator.lattice, EvenOdd(operator.at("single")).normal
    for first in range(0, kept.vectors, batch := min(POLISH_BATCH, room)):
        some = like(lattice, kept, vectors=min(batch, kept.vectors - first))
        lattice.backend.copy(some, kept, source_start=first)
        state = filter_start(lattice, some, bound)
        for _ in islice(filter_steps(lattice, normal, state, 0), POLISH_STEPS):
            pass
        lattice.backend.copy(kept, state.fields["x"], out_start=first)


def orthonormalise(lattice: Lattice, vectors: Field) -> None:
    """Global Cholesky QR, in place."""
    for _ in range(MOST_PASSES):
        gram = lattice.comm.sum(lattice.backend.gram(vectors))
        lengths = np.sqrt(gram.diagonal().real)
        if not (np.isfinite(gram).all() and lengths.all()):
            raise DivergenceError("a null vector vanished or is not finite")
        gram = gram / np.outer(lengths, lengths)
        smallest = np.linalg.eigvalsh(gram)[0]
        shift = GRAM_SHIFT if smallest < TRUSTED_PIVOT else 0
        factor = np.linalg.cholesky(gram + shift * np.eye(len(gram)), upper=True) * lengths
        lattice.backend.rotate(vectors, vectors, np.linalg.inv(factor))
        if smallest > 1 - SETTLED_PIVOT:
            return
    raise DivergenceError("the null vectors are linearly dependent")
