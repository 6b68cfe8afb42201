"""3×3 matrices in kernels, each a pointer to nine numbers, and products of links along paths."""

from typing import Any

import numpy as np

from mgsetup.kernels.cpu.jit import helper, inlined
from mgsetup.kernels.cpu.pointers import Pointer, at
from mgsetup.kernels.cpu.products import assign, clear
from mgsetup.kernels.records import Array

# What one product of two matrices costs, in the operations that `_spread` counts.
PRODUCT_COST = 200


def backward(direction: int) -> int:
    return direction ^ 4


STAPLES = np.array(
    [[(side, mu, backward(side)) for side in range(8) if side % 4 != mu] for mu in range(4)]
)
"""For each μ, the six paths of three steps from x to x + μ."""


@inlined
def entry(matrix: Pointer, row: int, column: int, adjoint: bool) -> Any:
    return matrix[3 * column + row].conjugate() if adjoint else matrix[3 * row + column]


@helper
def multiply_by(matrix: Pointer, right: Pointer, adjoint: bool) -> None:
    """matrix ← matrix · right, or matrix · right†."""
    for row in range(0, 9, 3):
        a, b, c = matrix[row], matrix[row + 1], matrix[row + 2]
        for column in range(3):
            total = a * entry(right, 0, column, adjoint) + b * entry(right, 1, column, adjoint)
            matrix[row + column] = total + c * entry(right, 2, column, adjoint)


@inlined
def trace(matrix: Pointer) -> Any:
    return matrix[0] + matrix[4] + matrix[8]


@inlined
def coordinates(links: Array, position: int) -> tuple[int, int, int, int]:
    """The (x, y, z, t) of a flat index into the lattice axes of `links`."""
    rest, x = divmod(position, links.shape[3])
    rest, y = divmod(rest, links.shape[2])
    t, z = divmod(rest, links.shape[1])
    return x, y, z, t


@helper
def sum_paths(total: Pointer, links: Array, origin: int, paths: Array, scratch: Pointer) -> None:
    """total ← the sum, over the rows of `paths`, of the product of links along those directions.

    Every axis wraps around. A path may be at most one step from its origin along each of them.
    """
    start = coordinates(links, origin)
    extents = (links.shape[3], links.shape[2], links.shape[1], links.shape[0])
    strides = (1, extents[0], extents[0] * extents[1], extents[0] * extents[1] * extents[2])
    clear(total, 9)
    for path in range(paths.shape[0]):
        position, displaced = origin, 0
        for step in range(paths.shape[1]):
            mu, back = paths[path, step] & 3, paths[path, step] >= 4
            # A step either leaves the origin's slice or returns to it.
            displaced ^= 1 << mu
            outward = displaced >> mu & 1 == 1
            edge = 0 if back == outward else extents[mu] - 1
            hop = strides[mu] * (1 - extents[mu] if start[mu] == edge else 1)
            link = at(links, 36 * (position - hop if back else position) + 9 * mu)
            position += -hop if back else hop
            if step > 0:
                multiply_by(scratch, link, back)
            else:
                for index in range(9):
                    scratch[index] = entry(link, index // 3, index % 3, back)
        for index in range(9):
            total[index] += scratch[index]


@helper
def exponentiate(out: Pointer, matrix: Pointer, scratch: Pointer) -> None:
    """out ← exp(matrix), by a Taylor series with scaling and squaring."""
    norm = 0.0
    for index in range(9):
        norm += matrix[index].real ** 2 + matrix[index].imag ** 2
    squarings, scale = 0, 1.0
    while norm * scale**2 > 1 / 16:
        squarings, scale = squarings + 1, scale / 2
    clear(out, 9)
    for order in range(13, 0, -1):
        multiply_by(out, matrix, False)
        for index in range(9):
            out[index] = out[index] * (scale / order) + (1.0 if index % 4 == 0 else 0.0)
    for _ in range(squarings):
        assign(scratch, out, 9)
        multiply_by(out, scratch, False)


@inlined
def cross(matrix: Pointer, column: int) -> Any:
    """One element of the cross product of the first two rows."""
    after, before = (column + 1) % 3, (column + 2) % 3
    return matrix[after] * matrix[3 + before] - matrix[before] * matrix[3 + after]


@helper
def reunitarise(matrix: Pointer) -> None:
    """Removes the drift from SU(3) that rounding causes."""
    for row in (0, 3):
        if row:
            overlap = 0j
            for column in range(3):
                overlap += matrix[column].conjugate() * matrix[3 + column]
            for column in range(3):
                matrix[3 + column] -= overlap * matrix[column]
        norm = 0.0
        for index in range(row, row + 3):
            norm += matrix[index].real ** 2 + matrix[index].imag ** 2
        for index in range(row, row + 3):
            matrix[index] *= 1 / np.sqrt(norm)
    for column in range(3):
        matrix[6 + column] = cross(matrix, column).conjugate()
