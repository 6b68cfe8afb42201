"""The `StencilKernels` part of the CUDA back end."""

from dataclasses import replace

import numpy as np

from mgsetup.kernels.cuda.launcher import PRECISION_CODES, Cost, Shape, cover
from mgsetup.kernels.cuda.long_products import CudaLongProducts, Rounding, Sum
from mgsetup.kernels.cuda.products import Mode
from mgsetup.kernels.cuda.transfer import SHARED_BYTES
from mgsetup.kernels.records import (
    Array,
    Field,
    Matrices,
    Neighbours,
    Terms,
)

SINGLE = {"MATRIX": PRECISION_CODES["single"]}


def _padded_size(matrices: Matrices) -> int:
    return int(matrices.data.shape[3])


class CudaStencils(CudaLongProducts):
    def _move_matrices(self, stored: Matrices, values: Array, sites: Array, unload: bool) -> None:
        padded = _padded_size(stored)
        self.launch(
            "matrix_moves.move_listed",
            SINGLE,
            (stored.data, values, sites, len(sites), stored.slots, stored.size, padded, unload),
            cover(len(sites) * stored.slots * padded**2, 256),
            Cost(0, 2 * values.nbytes),
        )

    def load_matrices(self, out: Matrices, values: Array, sites: Array) -> None:
        self._move_matrices(out, values, sites, False)

    def unload_matrices(self, source: Matrices, sites: Array) -> Array:
        if source.precision != "single":
            raise ValueError("only single-precision matrices can be unloaded")
        values = self.empty((len(sites), source.slots, source.size, source.size), np.complex64)
        self._move_matrices(source, values, sites, True)
        return values

    def lower_matrices(self, source: Matrices) -> Matrices:
        return replace(source, data=self._lowered(source.data), precision="half")

    def invert(self, diagonal: Matrices) -> Matrices:
        count, size = len(diagonal.data), diagonal.size
        out, singular = self.matrices(count, 1, size), self._new_flag()
        in_shared = 8 * size * (size + 1) <= SHARED_BYTES
        scratch = None if in_shared else self.empty((count, size, size + 1), np.complex64)
        self.launch(
            "invert",
            {"SIZE": size, "PADDED": _padded_size(diagonal), "IN_SHARED": in_shared},
            (out.data, diagonal.data, scratch, singular),
            Shape(count, 128 if in_shared else 512),
            Cost(8 * count * size**3, 2 * out.data.nbytes),
        )
        if self.to_host(singular)[0]:
            raise ZeroDivisionError("a site matrix is singular")
        return out

    def multiply(self, diagonal: Matrices, links: Matrices) -> Matrices:
        out, quads = self.matrices(len(links.data), links.slots, links.size), links.data.shape[2]
        self._product(
            Mode.MULTIPLY,
            (out.data, links.data, diagonal.data),
            jobs=len(links.data) * links.slots,
            out_quads=quads,
            k_quads=quads,
            transposed=True,
            extent=links.slots,
        )
        return out

    def adjoint_links(self, links: Matrices, neighbours: Neighbours) -> Matrices:
        out = self.empty(links.data.shape, links.data.dtype)
        sizes = (len(out), links.slots, neighbours.first_ghost, _padded_size(links) // 2)
        self.launch(
            "matrix_moves.adjoint_links",
            {"MATRIX": PRECISION_CODES[links.precision]},
            (out, links.data, neighbours.ghost, neighbours.table, *sizes),
            Shape(len(out) * links.slots, 192),
            Cost(0, 2 * out.nbytes),
        )
        return replace(links, data=out)

    def apply_diagonal(self, out: Field, source: Field, diagonal: Matrices, dagger: bool) -> None:
        self._product(
            Mode.DIAGONAL,
            (out.data, diagonal.data, source.data),
            jobs=len(out.sites),
            out_quads=out.data.shape[1],
            k_quads=out.data.shape[1],
            transposed=dagger,
            conjugate=dagger,
            firsts=(out.sites.start, 0),
        )

    def stencil_hop(
        self,
        out: Field,
        source: Field,
        links: Matrices,
        neighbours: Neighbours,
        scale: float,
        plus: Terms,
        rough: bool = False,
    ) -> None:
        self._long_product(
            Sum.STENCIL,
            (out.data, links.data, source.data),
            results=len(out.sites),
            terms=links.slots,
            k_quads=out.data.shape[1],
            rounding=Rounding.TO_HALF if rough and links.precision == "half" else Rounding.EXACT,
            reach=neighbours,
            firsts=(out.sites.start, 0, source.sites.start),
            extent=len(neighbours.table),
            scale=scale,
            plus=plus,
        )
