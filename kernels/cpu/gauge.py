"""Double-precision work on links: checks, plaquette, smearing and updates."""

import math

import numpy as np

from mgsetup.kernels.cpu import su3
from mgsetup.kernels.cpu.fields import require_alike
from mgsetup.kernels.cpu.heatbath import update_links
from mgsetup.kernels.cpu.jit import allocating_kernel
from mgsetup.kernels.cpu.memory import CpuMemory
from mgsetup.kernels.cpu.pointers import at
from mgsetup.kernels.cpu.products import assign
from mgsetup.kernels.cpu.randomness import as_key
from mgsetup.kernels.cpu.su3 import cross, entry, exponentiate, multiply_by, sum_paths, trace
from mgsetup.kernels.records import Array, GaugeLinks
from mgsetup.kernels.wilson import PLANES

PLAQUETTES = np.array([(mu, nu, su3.backward(mu), su3.backward(nu)) for mu, nu in PLANES])


@allocating_kernel
def _defects(start: int, stop: int, links: Array, defects: Array) -> None:
    """Fills (links, 2) with the squares of both defects."""
    work = np.empty(9, np.complex128)
    product = at(work, 0)
    for index in range(start, stop):
        link = at(links, 9 * index)
        assign(product, link, 9)
        multiply_by(product, link, True)
        largest = total = 0.0
        for element in range(9):
            error = product[element] - (1.0 if element % 4 == 0 else 0.0)
            square = error.real**2 + error.imag**2
            largest, total = max(largest, square), total + square
        error = cross(link, 0) * link[6] + cross(link, 1) * link[7] + cross(link, 2) * link[8] - 1
        finite = total < math.inf
        defects[index, 0] = largest if finite else math.inf
        defects[index, 1] = error.real**2 + error.imag**2 if finite else math.inf


@allocating_kernel
def _loop_traces(
    start: int, stop: int, traces: Array, links: Array, positions: Array, loops: Array
) -> None:
    work = np.empty(18, np.complex128)
    for site in range(start, stop):
        sum_paths(at(work, 0), links, positions[site], loops, at(work, 9))
        traces[site] = trace(at(work, 0)).real


@allocating_kernel
def _stout(
    start: int, stop: int, out: Array, links: Array, positions: Array, staples: Array, weight: float
) -> None:
    work = np.empty(27, np.complex128)
    omega, generator, scratch = at(work, 0), at(work, 9), at(work, 18)
    for site in range(start, stop):
        for mu in range(4):
            link, smeared = at(links, 36 * positions[site] + 9 * mu), at(out, 36 * site + 9 * mu)
            sum_paths(omega, links, positions[site], staples[mu], scratch)
            multiply_by(omega, link, True)
            mean = trace(omega).imag / 3
            for index in range(9):
                value = (omega[index] - entry(omega, index // 3, index % 3, True)) * 0.5
                generator[index] = weight * (value - complex(0, mean if index % 4 == 0 else 0))
            exponentiate(smeared, generator, scratch)
            multiply_by(smeared, link, False)


def link_data(links: Array) -> Array:
    """The links, once they are known to have the layout that kernels assume."""
    require_alike((*links.shape[:4], 4, 3, 3), np.complex128, links)
    return links


def _own_positions(links: GaugeLinks) -> Array:
    """The flat index of each site that is not a ghost, as (T, Z, Y, X)."""
    shape = links.data.shape[:4]
    own = tuple(slice(d, n - d) for d, n in zip(reversed(links.depth), shape, strict=True))
    return np.ascontiguousarray(np.arange(math.prod(shape)).reshape(shape)[own])


class CpuGauge(CpuMemory):
    def link_defects(self, links: Array) -> tuple[float, float]:
        matrices = np.ascontiguousarray(links, np.complex128).reshape(-1, 3, 3)
        squares = np.empty((len(matrices), 2))
        self._spread(_defects, len(matrices), 2 * su3.PRODUCT_COST, matrices, squares)
        unitarity, determinant = (math.sqrt(column.max(initial=0)) for column in squares.T)
        return unitarity, determinant

    def plaquette_sum(self, links: GaugeLinks) -> float:
        positions = _own_positions(links).ravel()
        traces = np.empty(len(positions))
        arguments = (traces, link_data(links.data), positions, PLAQUETTES)
        self._spread(_loop_traces, len(positions), 18 * su3.PRODUCT_COST, *arguments)
        return float(traces.sum()) / 3

    def stout(self, links: GaugeLinks, weight: float) -> Array:
        positions = _own_positions(links)
        out = self.empty((*positions.shape, 4, 3, 3), np.complex128)
        arguments = (out, link_data(links.data), positions.ravel(), su3.STAPLES, float(weight))
        self._spread(_stout, positions.size, 100 * su3.PRODUCT_COST, *arguments)
        return out

    def heatbath(self, links: Array, beta: float, key: int, overrelax: bool) -> None:
        volume = link_data(links).size // 36
        settings = (float(beta), as_key(key), overrelax)
        for mu, staples in enumerate(su3.STAPLES):
            for parity in range(2):
                arguments = (links, mu, parity, staples, *settings)
                self._spread(update_links, volume, 10 * su3.PRODUCT_COST, *arguments)
