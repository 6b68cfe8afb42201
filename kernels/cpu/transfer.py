"""Block algebra: restriction, prolongation and the factors of a Cholesky QR."""

import math

import numpy as np

from mgsetup.kernels.cpu.fields import CpuFields, require_alike
from mgsetup.kernels.cpu.jit import allocating_kernel, kernel
from mgsetup.kernels.cpu.pointers import at
from mgsetup.kernels.cpu.products import accumulate, assign, clear
from mgsetup.kernels.records import Array, Factors, Field, HostArray

# Rows whose inner products form one partial sum, whatever the number of threads.
GRAM_ROWS = 1 << 16


@allocating_kernel
def _transfer(
    start: int,
    stop: int,
    coarse: Array,
    basis: Array,
    fine: Array,
    first_site: int,
    aggregates: Array,
    restrict: bool,
) -> None:
    """Restricts `fine` to `coarse`, or prolongs `coarse` to `fine`."""
    (components, size), vectors = basis.shape[1:], fine.shape[2]
    scratch = np.empty(components * vectors, fine.dtype)
    for aggregate in range(start, stop):
        weights = at(coarse, aggregate * size * vectors)
        if restrict:
            clear(weights, size * vectors)
        for half in aggregates[aggregate]:
            if not 0 <= half - 2 * first_site < 2 * len(fine):
                continue
            first = ((half - 2 * first_site) * components + 1) // 2
            count = (components + 1 - half % 2) // 2
            own_basis, values = at(basis, first * size), at(fine, first * vectors)
            if restrict:
                shape = (size, count, vectors)
                accumulate(weights, vectors, own_basis, size, True, values, shape, 1.0)
            else:
                # `fine` may be the basis, which must stay whole until the product is done.
                result, shape = at(scratch, 0), (count, size, vectors)
                clear(result, count * vectors)
                accumulate(result, vectors, own_basis, size, False, weights, shape, 1.0)
                assign(values, result, count * vectors)


@kernel
def _factor(
    start: int, stop: int, gram: Array, shift: float, factor: Array, inverse: Array, pivots: Array
) -> None:
    """Fills the zeroed `factor` and `inverse` with R and R⁻¹, `pivots` with min R_ii² / G_ii."""
    size = gram.shape[1]
    for index in range(start, stop):
        pivots[index] = math.inf
        for i in range(size):
            diagonal = np.float64(gram[index, i, i].real)
            for j in range(i, size):
                factor[index, i, j] = gram[index, i, j]
            factor[index, i, i] += shift * diagonal
            for k in range(i):
                above = factor[index, k, i].conjugate()
                for j in range(i, size):
                    factor[index, i, j] -= above * factor[index, k, j]
            pivot = factor[index, i, i].real
            if not 0 < pivot < math.inf:
                pivots[index] = 0
                break
            pivots[index] = min(pivots[index], pivot / diagonal)
            scale = 1 / math.sqrt(pivot)
            factor[index, i, i] = pivot
            for j in range(i, size):
                factor[index, i, j] *= scale
            inverse[index, i, i] = scale
            for j in range(i):
                for k in range(j, i):
                    inverse[index, j, i] -= inverse[index, j, k] * factor[index, k, i] * scale


class CpuTransfer(CpuFields):
    def restrict(self, out: Field, basis: Field, source: Field, aggregates: Array) -> None:
        self._transfer(out, basis, source, aggregates, restrict=True)

    def prolong(self, out: Field, basis: Field, source: Field, aggregates: Array) -> None:
        self._transfer(source, basis, out, aggregates, restrict=False)

    def _transfer(
        self, coarse: Field, basis: Field, fine: Field, aggregates: Array, *, restrict: bool
    ) -> None:
        count, width = aggregates.shape
        rows = coarse.data.reshape(-1, basis.vectors, coarse.vectors)
        require_alike((count, basis.vectors, fine.vectors), np.complex64, rows)
        require_alike((len(fine.sites), basis.components, fine.vectors), np.complex64, fine.data)
        fields = (coarse.data, basis.part(fine.sites).data, fine.data, fine.sites.start)
        cost = width * basis.components * basis.vectors * max(4, fine.vectors) // 4
        self._spread(_transfer, count, cost, *fields, aggregates, restrict)

    def cholesky(self, gram: Field, earlier: Field | None, shift: float) -> Factors:
        size = gram.vectors
        inverse, product = (
            self.field(gram.sites, gram.components, size, "single") for _ in range(2)
        )
        pivots = np.empty(len(gram.sites) * gram.components // size)

        def squares(field: Field) -> Array:
            return field.data.reshape(-1, size, size)

        def factor(rows: slice) -> None:
            grams = squares(gram)[rows]
            upper, upper_inverse = np.zeros((2, *grams.shape), np.complex128)
            _factor(0, len(grams), grams, float(shift), upper, upper_inverse, pivots[rows])
            # A block with a bad pivot may hold anything, and `smallest_pivot` reports it.
            with np.errstate(all="ignore"):
                squares(inverse)[rows] = upper_inverse
                squares(product)[rows] = (
                    upper if earlier is None else upper @ squares(earlier)[rows]
                )

        self._spread_rows(factor, len(pivots), 2 * size**3)
        return Factors(inverse, product, float(pivots.min(initial=math.inf)))

    def gram(self, source: Field) -> HostArray:
        rows = source.data.reshape(-1, source.vectors)
        starts = range(0, len(rows), GRAM_ROWS)
        sums = np.zeros((len(starts), source.vectors, source.vectors), np.complex128)

        def add_parts(parts: slice) -> None:
            for total, start in zip(sums[parts], starts[parts], strict=True):
                for piece in np.array_split(rows[start : start + GRAM_ROWS], 64):
                    exact = piece.astype(np.complex128)
                    total += exact.conj().T @ exact

        self._spread_rows(add_parts, len(starts), GRAM_ROWS * source.vectors**2)
        return np.asarray(sums.sum(axis=0))

    def rotate(self, out: Field, source: Field, matrix: HostArray) -> None:
        old, new = source.data.reshape(-1, source.vectors), out.data.reshape(-1, out.vectors)
        rotation = matrix.astype(old.dtype)

        def multiply(rows: slice) -> None:
            new[rows] = old[rows] @ rotation

        self._spread_rows(multiply, len(old), rotation.size)
