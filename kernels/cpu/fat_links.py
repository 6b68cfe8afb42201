"""Staples, straight paths and the projection onto U(3)."""

import math

import numpy as np

from mgsetup.kernels.cpu.fields import require_alike
from mgsetup.kernels.cpu.gauge import link_data
from mgsetup.kernels.cpu.jit import allocating_kernel, helper, kernel
from mgsetup.kernels.cpu.memory import CpuMemory
from mgsetup.kernels.cpu.pointers import at
from mgsetup.kernels.cpu.products import assign
from mgsetup.kernels.cpu.su3 import PRODUCT_COST, entry, multiply_by
from mgsetup.kernels.records import Array

MOST_NEWTON_STEPS = 32


@helper
def _moved(links: Array, position: int, mu: int, steps: int) -> int:
    stride, extent = 1, links.shape[3 - mu]
    for nu in range(mu):
        stride *= links.shape[3 - nu]
    place = position // stride % extent
    return int(position + ((place + steps) % extent - place) * stride)


@allocating_kernel
def _staples(
    start: int, stop: int, out: Array, links: Array, middle: Array, mu: int, nu: int
) -> None:
    lower = np.empty(9, np.complex128)
    for site in range(start, stop):
        upper, below = at(out, 9 * site), _moved(links, site, nu, -1)
        assign(upper, at(links, 36 * site + 9 * nu), 9)
        multiply_by(upper, at(middle, 9 * _moved(links, site, nu, 1)), False)
        multiply_by(upper, at(links, 36 * _moved(links, site, mu, 1) + 9 * nu), True)
        for index in range(9):
            lower[index] = entry(at(links, 36 * below + 9 * nu), index // 3, index % 3, True)
        multiply_by(at(lower, 0), at(middle, 9 * below), False)
        multiply_by(at(lower, 0), at(links, 36 * _moved(links, below, mu, 1) + 9 * nu), False)
        for index in range(9):
            upper[index] += lower[index]


@kernel
def _straight_paths(start: int, stop: int, out: Array, links: Array) -> None:
    for link in range(start, stop):
        site, mu = link // 4, link % 4
        assign(at(out, 9 * link), at(links, 9 * link), 9)
        for steps in range(1, 3):
            further = at(links, 36 * _moved(links, site, mu, steps) + 9 * mu)
            multiply_by(at(out, 9 * link), further, False)


@allocating_kernel
def _unitarise(start: int, stop: int, links: Array) -> None:
    """Newton's iteration V ← (γV + V⁻†/γ) / 2, scaled to suit any condition number."""
    dual = np.empty(9, np.complex128)
    for link in range(start, stop):
        v = at(links, 9 * link)
        for _ in range(MOST_NEWTON_STEPS):
            size = dual_size = change = 0.0
            for index in range(9):
                a, b = 3 * ((index // 3 + 1) % 3), 3 * ((index // 3 + 2) % 3)
                i, j = (index + 1) % 3, (index + 2) % 3
                dual[index] = (v[a + i] * v[b + j] - v[a + j] * v[b + i]).conjugate()
            determinant = 0j
            for index in range(3):
                determinant += v[index] * dual[index].conjugate()
            inverse = determinant * (1 / (determinant.real**2 + determinant.imag**2))
            for index in range(9):
                dual[index] *= inverse
                size += v[index].real ** 2 + v[index].imag ** 2
                dual_size += dual[index].real ** 2 + dual[index].imag ** 2
            gamma = math.sqrt(math.sqrt(dual_size / size))
            for index in range(9):
                step = (0.5 * gamma - 1) * v[index] + (0.5 / gamma) * dual[index]
                change += step.real**2 + step.imag**2
                v[index] = (0.5 * gamma) * v[index] + (0.5 / gamma) * dual[index]
            # The next step's error is this one's square.
            if not change > 1e-18:
                break


class CpuFatLinks(CpuMemory):
    def staples(self, links: Array, middle: Array, mu: int, nu: int) -> Array:
        require_alike((*links.shape[:4], 3, 3), np.complex128, middle)
        out = self.empty(middle.shape, np.complex128)
        arguments = (out, link_data(links), middle, mu, nu)
        self._spread(_staples, out.size // 9, 4 * PRODUCT_COST, *arguments)
        return out

    def straight_paths(self, links: Array) -> Array:
        out = self.empty(links.shape, np.complex128)
        self._spread(_straight_paths, out.size // 9, 2 * PRODUCT_COST, out, link_data(links))
        return out

    def unitarise(self, links: Array) -> None:
        self._spread(_unitarise, links.size // 9, 8 * PRODUCT_COST, link_data(links))
