"""The `MeasureKernels` part of the CUDA back end."""

import numpy as np

from mgsetup.kernels.cuda.launcher import Cost, Shape, cover
from mgsetup.kernels.cuda.memory import CudaMemory
from mgsetup.kernels.records import Array, Field, HostArray, LinkSites, Neighbours, Products

SHARED_BYTES = 44 << 10
"""For the sites' entries. The threads' partial sums take the rest of 48 KiB."""
MOST_SITES = 8
"""Of a block. One entry of eight sites fills the banks of shared memory once."""
PRODUCT_THREADS = 256


class CudaMeasure(CudaMemory):
    def covariant_sum(
        self,
        out: Field,
        source: Field,
        sites: LinkSites,
        neighbours: Neighbours,
        weights: HostArray,
        own: float,
    ) -> None:
        count = sites.volume if neighbours.sites is None else len(neighbours.sites)
        fields = (out.data, source.data, neighbours.ghost, neighbours.table, neighbours.sites)
        links = (sites.links.data, sites.positions, sites.last_slice)
        factors = (self.to_device(np.asarray(weights, np.complex128)), float(own))
        sizes = (count, sites.volume, neighbours.first_ghost, out.vectors, out.data.shape[1])
        threads, hops = count * out.vectors * out.components // 3, np.count_nonzero(weights[:, 0])
        self.launch(
            "covariant_sum",
            {"COMPONENTS": out.components},
            (*fields, *links, *factors, *sizes),
            cover(threads),
            Cost(96 * int(hops) * threads, 96 * threads + 72 * int(hops) * count),
        )

    def site_products(self, left: Array, right: Array, products: Products) -> Array:
        (count, lefts), rights, (sums, terms) = left.shape, right.shape[1], products.weights.shape
        sites = MOST_SITES
        while sites > 1 and 16 * (sites + 1) * (lefts + rights) > SHARED_BYTES:
            sites //= 2
        parts = max(1, PRODUCT_THREADS // sites // sums)
        out = self.empty((count, sums), np.complex128)
        constants = {"LEFT": lefts, "RIGHT": rights, "SITES": sites, "THREADS": PRODUCT_THREADS}
        self.launch(
            "site_products",
            {**constants, "PARTS": parts, "CONJUGATE": products.conjugate},
            (out, left, right, products.left, products.right, products.weights, count, sums, terms),
            Shape(-(-count // sites), PRODUCT_THREADS),
            Cost(14 * count * sums * terms, left.nbytes + right.nbytes + out.nbytes),
        )
        return out
