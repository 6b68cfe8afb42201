"""Covariant shifts and the products of contractions."""

import numpy as np

from mgsetup.kernels.cpu.fields import require_alike
from mgsetup.kernels.cpu.gauge import link_data
from mgsetup.kernels.cpu.jit import kernel
from mgsetup.kernels.cpu.memory import CpuMemory
from mgsetup.kernels.cpu.pointers import at
from mgsetup.kernels.cpu.su3 import entry
from mgsetup.kernels.records import Array, Field, HostArray, LinkSites, Neighbours, Products


@kernel
def _covariant_sum(
    start: int,
    stop: int,
    out: Array,
    source: Array,
    ghost: Array,
    first_ghost: int,
    table: Array,
    listed: Array,
    links: Array,
    positions: Array,
    last_slice: Array,
    weights: Array,
    own: float,
) -> None:
    volume, components, vectors = out.shape
    size = components * vectors
    for site in listed[start:stop]:
        total, here = at(out, site * size), at(source, site * size)
        for index in range(size):
            total[index] = own * here[index]
        for direction in range(8):
            mu, back, other = direction & 3, direction >= 4, table[site, direction]
            owner = other if back else site
            weight = weights[direction, last_slice[owner] >> mu & 1]
            if weight == 0:
                continue
            link = at(links, 36 * positions[owner] + 9 * mu)
            there = at(source, other * size)
            if other >= volume:
                there = at(ghost, (other - first_ghost) * size)
            for row in range(components):
                for column in range(3):
                    factor = weight * entry(link, row % 3, column, back)
                    first = (row - row % 3 + column) * vectors
                    for vector in range(vectors):
                        total[row * vectors + vector] += factor * there[first + vector]


@kernel
def _site_products(
    start: int,
    stop: int,
    out: Array,
    left: Array,
    right: Array,
    lefts: Array,
    rights: Array,
    weights: Array,
    conjugate: bool,
) -> None:
    for site in range(start, stop):
        for index in range(weights.shape[0]):
            total = 0j
            for term in range(weights.shape[1]):
                factor = right[site, rights[index, term]]
                factor = factor.conjugate() if conjugate else factor
                total += weights[index, term] * left[site, lefts[index, term]] * factor
            out[site, index] = total


class CpuMeasure(CpuMemory):
    def covariant_sum(
        self,
        out: Field,
        source: Field,
        sites: LinkSites,
        neighbours: Neighbours,
        weights: HostArray,
        own: float,
    ) -> None:
        shape = (sites.volume, out.components, out.vectors)
        require_alike(shape, np.complex128, out.data, source.data)
        ghost = source.data if neighbours.ghost is None else neighbours.ghost
        listed = neighbours.sites
        listed = np.arange(sites.volume, dtype=np.int32) if listed is None else listed
        fields = (out.data, source.data, ghost, neighbours.first_ghost, neighbours.table, listed)
        links = (link_data(sites.links.data), sites.positions, sites.last_slice)
        factors = np.ascontiguousarray(weights, np.complex128), float(own)
        cost = 3 * np.count_nonzero(weights) * out.components * out.vectors
        self._spread(_covariant_sum, len(listed), int(cost), *fields, *links, *factors)

    def site_products(self, left: Array, right: Array, products: Products) -> Array:
        out = self.empty((len(left), len(products.weights)), np.complex128)
        cost = 4 * products.weights.size
        self._spread(_site_products, len(out), cost, out, left, right, *products)
        return out
