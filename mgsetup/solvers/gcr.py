"""Flexible GCR, one cycle without restart."""

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, dots, like, ratio
from mgsetup.lattice.geometry import Lattice
from mgsetup.solvers.state import Map

ROUNDING = 2e-7
"""The error of a single-precision operator's result, relative to its argument."""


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
    # operator(directions) = images · triangle, with the images orthogonal but not normalised.
    triangle = np.tile(np.eye(most_steps, dtype=np.complex128), (source.vectors, 1, 1))
    lengths = np.zeros((most_steps, source.vectors))
    steps = np.zeros((most_steps, source.vectors), np.complex128)
    solution_size = np.zeros(source.vectors)
    needed, going = np.zeros(source.vectors, int), np.ones(source.vectors, bool)
    residual, updated = source, like(lattice, source)
    for k in range(most_steps):
        directions.append(preconditioner(residual))
        image = operator(directions[k])
        if images:
            overlaps = ratio(dots(lattice, images, [image])[:, 0], lengths[:k])
            triangle[:, :k, k] = overlaps.T
            combine(lattice, image, (1, image), *zip(-overlaps, images, strict=True))
        images.append(image)
        fields = [image, residual, directions[k]]
        products = dots(lattice, fields, fields)
        lengths[k] = products[0, 0].real
        steps[k] = ratio(products[0, 1], lengths[k])
        if k == 0:
            first = products[1, 1].real
        remaining = np.maximum(products[1, 1].real - abs(steps[k]) ** 2 * lengths[k], 0)
        history.append(np.sqrt(ratio(remaining, first)))
        solution_size += abs(steps[k]) ** 2 * products[2, 2].real
        floor = ROUNDING * np.sqrt(ratio(solution_size, first))
        needed += going
        unfinished = history[-1] > np.maximum(tolerance, floor)
        going &= unfinished
        if not unfinished.any():
            break
        residual = combine(lattice, updated, (1, residual), (-steps[k], image))
    size = len(directions)
    weights = np.linalg.solve(triangle[:, :size, :size], steps[:size].T[..., None])[..., 0]
    return combine(lattice, updated, *zip(weights.T, directions, strict=True)), history, needed
