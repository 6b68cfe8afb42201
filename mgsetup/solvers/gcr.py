"""Flexible GCR, one cycle without restart.

The images of its directions are not orthogonalised. Their Gram matrix in double precision stands in
for that, so a step has one global sum and one update.
"""

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, dots, like, ratio
from mgsetup.lattice.geometry import Lattice
from mgsetup.solvers.state import Map

ROUNDING = 2e-7
"""The error of a single-precision operator's result, relative to its argument."""
DAMPING = 1e-14
"""Keeps the Gram matrix regular when a direction repeats."""


def gcr(
    lattice: Lattice,
    operator: Map,
    preconditioner: Map,
    source: Field,
    tolerance: float | HostArray,
    most_steps: int,
) -> tuple[Field, list[HostArray], HostArray]:
    """The solution, each vector's |r|/|b| after every step, and the steps that each needed.

    It also stops where the rounding of so large a solution would hide any further gain.
    """
    directions: list[Field] = []
    images: list[Field] = []
    history: list[HostArray] = []
    gram = np.zeros((source.vectors, most_steps, most_steps), np.complex128)
    weights = np.zeros((most_steps, source.vectors), np.complex128)
    solution_size = np.zeros(source.vectors)
    needed, going = np.zeros(source.vectors, int), np.ones(source.vectors, bool)
    residual, updated = source, like(lattice, source)
    for k in range(most_steps):
        directions.append(preconditioner(residual))
        newest = [operator(directions[k]), residual, directions[k]]
        products = dots(lattice, [*images, *newest], newest)
        images.append(newest[0])
        column, overlaps = products[: k + 1, 0].T, products[: k + 1, 1]
        gram[:, : k + 1, k], gram[:, k, : k + 1] = column, column.conj()
        gram[:, k, k] = column[:, k].real * (1 + DAMPING) + 1e-100
        step = np.linalg.solve(gram[:, : k + 1, : k + 1], overlaps.T[..., None])[..., 0].T
        weights[: k + 1] += step
        before = products[k + 1, 1].real
        if k == 0:
            unit = ratio(np.ones(source.vectors), before)
        remaining = np.maximum(before - (overlaps.conj() * step).real.sum(axis=0), 0)
        history.append(np.sqrt(unit * remaining))
        solution_size += abs(step[k]) ** 2 * products[k + 2, 2].real
        needed += going
        unfinished = history[-1] > np.maximum(tolerance, ROUNDING * np.sqrt(unit * solution_size))
        going &= unfinished
        if k + 1 == most_steps or not unfinished.any():
            break
        residual = combine(lattice, updated, (1, residual), *zip(-step, images, strict=True))
    terms = zip(weights[: len(directions)], directions, strict=True)
    return combine(lattice, updated, *terms), history, needed
