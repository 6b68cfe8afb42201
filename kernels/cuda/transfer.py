"""The `TransferKernels` part of the CUDA back end."""

from dataclasses import replace

import numpy as np

from mgsetup.kernels.cuda.launcher import Cost, Shape
from mgsetup.kernels.cuda.long_products import CudaLongProducts, Rounding, Sum
from mgsetup.kernels.cuda.products import Mode
from mgsetup.kernels.records import Array, Factors, Field, HostArray, Neighbours, half_quads

SHARED_BYTES = 44 << 10
"""The static shared memory that a kernel's work matrix may take."""
GRAM_QUADS = 768
"""About how many quads of each vector one block sums in single precision."""
ROTATED_SITES = 4
"""The rows of this many sites fill whole tiles."""


class CudaTransfers(CudaLongProducts):
    def restrict(self, out: Field, basis: Field, source: Field, aggregates: Array) -> None:
        self._long_product(
            Sum.RESTRICT,
            (out.data, basis.data, source.data),
            results=len(aggregates),
            terms=aggregates.shape[1],
            k_quads=half_quads(basis.components),
            rounding=Rounding.TO_TF32 if basis.precision == "half" else Rounding.EXACT,
            reach=Neighbours(aggregates),
            firsts=(0, basis.sites.start, source.sites.start),
        )

    def prolong(self, out: Field, basis: Field, source: Field, aggregates: Array) -> None:
        self._product(
            Mode.PROLONG,
            (out.data, basis.data, source.data),
            jobs=len(aggregates),
            out_items=aggregates.shape[1],
            out_quads=half_quads(basis.components),
            k_quads=(basis.vectors + 1) // 2,
            transposed=True,
            aggregates=aggregates,
            firsts=(out.sites.start, basis.sites.start),
            overwritten=out.data if out.data is basis.data else None,
        )

    def lower_basis(self, basis: Field) -> Field:
        return replace(basis, data=self._lowered(basis.data), precision="half")

    def cholesky(self, gram: Field, earlier: Field | None, shift: float) -> Factors:
        count, size = len(gram.sites) * gram.components // gram.vectors, gram.vectors
        inverse, product = (
            self.field(gram.sites, gram.components, size, "single") for _ in range(2)
        )
        pivots = self.empty((count,), np.float32)
        in_shared = 16 * size * (size + 1) <= SHARED_BYTES
        scratch = None if in_shared else self.empty((count, size, size + 1), np.complex128)
        inputs = (gram.data, earlier and earlier.data, scratch, float(shift))
        self.launch(
            "cholesky",
            {"VECTORS": size, "IN_SHARED": in_shared},
            (inverse.data, product.data, pivots, *inputs),
            Shape(count, size),
            Cost(4 * count * size**3, 3 * gram.data.nbytes),
        )
        return Factors(inverse, product, float(self.to_host(pivots).min(initial=np.inf)))

    def gram(self, source: Field) -> HostArray:
        items, size = 2 * len(source.sites), source.vectors
        terms = -(-GRAM_QUADS // half_quads(source.components))
        jobs, quads = -(-items // terms), (size + 1) // 2
        partials = self.empty((jobs, quads, size, 4), np.float32)
        self._long_product(
            Sum.GRAM,
            (partials, source.data, source.data),
            results=jobs,
            k_quads=half_quads(source.components),
            terms=terms,
            extent=items,
        )
        sums = self._column_sums(partials).view(np.complex128)
        return sums.transpose(0, 2, 1).reshape(-1, size)[:size]

    def rotate(self, out: Field, source: Field, matrix: HostArray) -> None:
        quads = (source.vectors + 1) // 2
        padded = np.zeros((2 * quads, out.vectors), np.complex64)
        padded[: source.vectors] = matrix
        stored = np.ascontiguousarray(padded.reshape(quads, 2, -1).transpose(0, 2, 1))
        self._product(
            Mode.ROTATE,
            (out.data, source.data, self.to_device(stored.view(np.float32))),
            jobs=-(-len(source.sites) // ROTATED_SITES),
            out_items=ROTATED_SITES,
            extent=len(source.sites),
            out_quads=source.data.shape[1],
            k_quads=quads,
            transposed=True,
            overwritten=out.data if out.data is source.data else None,
        )
