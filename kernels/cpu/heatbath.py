"""Cabibbo-Marinari updates for the Wilson gauge action, by heatbath or over-relaxation."""

import math
from typing import Any

import numpy as np

from mgsetup.kernels.cpu.jit import allocating_kernel, helper, inlined
from mgsetup.kernels.cpu.pointers import Pointer, at
from mgsetup.kernels.cpu.products import assign
from mgsetup.kernels.cpu.randomness import draw, fraction
from mgsetup.kernels.cpu.su3 import coordinates, multiply_by, reunitarise, sum_paths
from mgsetup.kernels.records import Array

# Kennedy and Pendleton's method rarely accepts below this coupling, and Creutz's above it.
CREUTZ_BELOW = 2.0


@inlined
def _uniform(key: Any, counter: int) -> float:
    """A number in (0, 1]."""
    return 1 - fraction(draw(key, counter), 11, 53)


@helper
def _sample(key: Any, coupling: float) -> tuple[complex, complex]:
    """The first row (a, b) of an SU(2) matrix, with weight exp(coupling · Re a)."""
    counter = 3
    while True:
        first, accept = _uniform(key, counter), _uniform(key, counter + 1) ** 2
        if coupling >= CREUTZ_BELOW:
            cosine = math.cos(2 * math.pi * _uniform(key, counter + 2))
            real = (
                1 + (math.log(first) + cosine**2 * math.log(_uniform(key, counter + 3))) / coupling
            )
            bound = (1 + real) / 2
        else:
            real = 1 - 2 * first
            if coupling > 0:
                real = 1 + math.log1p(first * math.expm1(-2 * coupling)) / coupling
            bound = 1 - real**2
        if accept <= bound:
            break
        counter += 4
    radius = math.sqrt(1 - real**2)
    height, angle = 2 * _uniform(key, 1) - 1, 2 * math.pi * _uniform(key, 2)
    ring = radius * math.sqrt(1 - height**2)
    return complex(real, radius * height), complex(ring * math.cos(angle), ring * math.sin(angle))


@helper
def _rotate_rows(matrix: Pointer, i: int, j: int, a: complex, b: complex) -> None:
    """Multiplies rows i and j by the SU(2) matrix whose first row is (a, b)."""
    for column in range(3):
        upper, lower = matrix[3 * i + column], matrix[3 * j + column]
        matrix[3 * i + column] = a * upper + b * lower
        matrix[3 * j + column] = a.conjugate() * lower - b.conjugate() * upper


@allocating_kernel
def update_links(
    start: int,
    stop: int,
    links: Array,
    mu: int,
    parity: int,
    staples: Array,
    beta: float,
    key: Any,
    overrelax: bool,
) -> None:
    """Updates the links of one direction and parity, no two of which share a plaquette."""
    work = np.empty(18, np.complex128)
    staple, loop = at(work, 0), at(work, 9)
    for position in range(start, stop):
        x, y, z, t = coordinates(links, position)
        if (x + y + z + t) & 1 != parity:
            continue
        link = at(links, 36 * position + 9 * mu)
        sum_paths(staple, links, position, staples, loop)
        assign(loop, link, 9)
        multiply_by(loop, staple, True)
        for subgroup in range(3):
            i, j = subgroup // 2, min(subgroup + 1, 2)
            # To the subgroup the loop is `norm` / 2 times the inverse of the SU(2) matrix (a, b).
            a = loop[4 * i].conjugate() + loop[4 * j]
            b = loop[3 * j + i].conjugate() - loop[3 * i + j]
            norm = math.sqrt(a.real**2 + a.imag**2 + b.real**2 + b.imag**2)
            a, b = (a * (1 / norm), b * (1 / norm)) if norm > 0 else (1 + 0j, 0j)
            c, d = a, b
            if not overrelax:
                c, d = _sample(draw(draw(key, 4 * position + mu), subgroup + 1), beta * norm / 3)
            a, b = c * a - d * b.conjugate(), c * b + d * a.conjugate()
            _rotate_rows(link, i, j, a, b)
            _rotate_rows(loop, i, j, a, b)
        reunitarise(link)
