"""The `GaugeKernels` part of the CUDA back end."""

from math import prod
from typing import Any

import numpy as np

from mgsetup.kernels.cuda.launcher import Cost, Shape, cover
from mgsetup.kernels.cuda.memory import CudaMemory, signed
from mgsetup.kernels.records import Array, GaugeLinks

PRODUCT_FLOPS = 216
"""Of two 3×3 complex matrices."""
MOST_PARTIALS = 1 << 16


def link_array_arguments(links: GaugeLinks) -> tuple[Any, ...]:
    """The struct LinkArray of su3.cuh."""
    return (links.data, *links.data.shape[3::-1], *links.depth)


def _interior_shape(links: GaugeLinks) -> tuple[int, ...]:
    return tuple(n - 2 * pad for n, pad in zip(links.data.shape, links.depth[::-1], strict=False))


def _strided(count: int) -> Shape:
    return cover(max(1, min(count, MOST_PARTIALS)))


class CudaGauge(CudaMemory):
    def link_defects(self, links: Array) -> tuple[float, float]:
        count = links.size // 9
        shape, cost = _strided(count), Cost(count * PRODUCT_FLOPS, links.nbytes)
        largest = self.empty((shape.blocks * shape.threads, 2), np.float64)
        self.launch("gauge_checks.link_defects", {}, (largest, links, count), shape, cost)
        unitarity, determinant = self.to_host(largest).max(axis=0)
        return float(unitarity), float(determinant)

    def plaquette_sum(self, links: GaugeLinks) -> float:
        sites = prod(_interior_shape(links))
        shape, cost = _strided(sites), Cost(sites * 18 * PRODUCT_FLOPS, links.data.nbytes)
        sums = self.empty((shape.blocks * shape.threads,), np.float64)
        arguments = (sums, *link_array_arguments(links))
        self.launch("gauge_checks.plaquette_sum", {}, arguments, shape, cost)
        return float(self.to_host(sums).sum())

    def stout(self, links: GaugeLinks, weight: float) -> Array:
        out = self.empty((*_interior_shape(links), 4, 3, 3), np.complex128)
        count = out.size // 9
        arguments = (out, float(weight), *link_array_arguments(links))
        cost = Cost(count * 30 * PRODUCT_FLOPS, 2 * out.nbytes)
        self.launch("stout", {}, arguments, cover(count), cost)
        return out

    def heatbath(self, links: Array, beta: float, key: int, overrelax: bool) -> None:
        count = links.size // 72
        gauge = link_array_arguments(GaugeLinks(links, (0, 0, 0, 0)))
        cost = Cost(count * 15 * PRODUCT_FLOPS, links.nbytes)
        for mu in range(4):
            for parity in range(2):
                arguments = (mu, parity, overrelax, float(beta), signed(key), *gauge)
                self.launch("heatbath", {}, arguments, cover(count), cost)
