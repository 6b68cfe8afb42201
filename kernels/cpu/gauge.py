"""Double-precision work on links: checks, plaquette, smearing and updates."""

import math

import numpy as np

from mgsetup.kernels.cpu import su3
from mgsetup.kernels.cpu.fields import require_alike
from mgsetup.kernels.cpu.heatbath import update_links
from mgsetup.kernels.cpu.jit import allocating_kernel
from mgsetup.kernels.cpu.memory import CpuMemory
from mgsetup.kernels.cpu.pointers import at
from mgsetup.kernels.cpu.randomness import as_key
from mgsetup.kernels.cpu.su3 import entry, exponentiate, multiply_by, sum_paths, trace
from mgsetup.kernels.records import Array, GaugeLinks
from mgsetup.kernels.wilson import PLANES

PLAQUETTES = np.array([(mu, nu, su3.backward(mu), su3.backward(nu)) for mu, nu in PLANES])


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
        matrices, largest = links.reshape(-1, 3, 3), [(0.0, 0.0)]

        def measure(rows: slice) -> None:
            some = matrices[rows]
            with np.errstate(all="ignore"):
                unitarity = abs(some @ some.conj().swapaxes(1, 2) - np.eye(3)).max()
                determinant = abs(np.linalg.det(some) - 1).max()
            largest.append((unitarity, determinant) if unitarity < math.inf else (math.inf,) * 2)

        self._spread_rows(measure, len(matrices), su3.PRODUCT_COST)
        unitarity, determinant = np.max(largest, axis=0)
        return float(unitarity), float(determinant)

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
