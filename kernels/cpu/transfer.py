"""Block algebra: restriction, prolongation and the factors of a Cholesky QR."""

import math
from contextlib import suppress

import numpy as np

from mgsetup.kernels.cpu.fields import CpuFields, require_alike
from mgsetup.kernels.cpu.jit import allocating_kernel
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

    def lower_basis(self, basis: Field) -> Field:
        return basis

    def cholesky(self, gram: Field, earlier: Field | None, shift: float) -> Factors:
        size = gram.vectors
        inverse, product = (
            self.field(gram.sites, gram.components, size, "single") for _ in range(2)
        )
        pivots = np.zeros(len(gram.sites) * gram.components // size)

        def squares(field: Field) -> Array:
            return field.data.reshape(-1, size, size)

        def factor(rows: slice) -> None:
            grams = squares(gram)[rows].astype(np.complex128)
            diagonals = np.einsum("bii->bi", grams).real
            # A failure leaves the pivots at zero, which `smallest_pivot` reports.
            with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
                upper = np.linalg.cholesky(grams * (1 + shift * np.eye(size)), upper=True)
                squares(inverse)[rows] = np.linalg.inv(upper)
                squares(product)[rows] = upper @ squares(earlier)[rows] if earlier else upper
                ratios = np.einsum("bii->bi", upper).real ** 2 / diagonals
                pivots[rows] = np.nan_to_num(ratios, posinf=0).min(axis=1)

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
