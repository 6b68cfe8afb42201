"""Dense stencils. The data of matrices is complex64 (sites, slots, row, column)."""

import numpy as np

from mgsetup.kernels.cpu.fields import added_terms, require_alike
from mgsetup.kernels.cpu.galerkin import coarsen_blocks
from mgsetup.kernels.cpu.hop import Term
from mgsetup.kernels.cpu.jit import allocating_kernel
from mgsetup.kernels.cpu.memory import CpuMemory
from mgsetup.kernels.cpu.neighbours import Source, locate, source_of, written_sites
from mgsetup.kernels.cpu.pointers import at
from mgsetup.kernels.cpu.products import accumulate, assign, clear
from mgsetup.kernels.records import (
    Array,
    Field,
    Matrices,
    Neighbours,
    Projection,
    Terms,
)


@allocating_kernel
def _hop(
    start: int,
    stop: int,
    sites: Array,
    out: Array,
    first_site: int,
    source: Source,
    links: Array,
    scale: float,
    plus: tuple[Array, tuple[Array, ...]],
) -> None:
    size, vectors = out.shape[1:]
    weights, fields = plus
    work = np.empty(size * vectors, out.dtype)
    total = at(work, 0)
    for index in range(start, stop):
        site = sites[index]
        offset = (site - first_site) * len(work)
        clear(total, len(work))
        for added in range(len(weights)):
            weight, values = np.float32(weights[added]), at(fields[added], offset)
            for k in range(len(work)):
                total[k] += complex(weight * values[k].real, weight * values[k].imag)
        for direction in range(links.shape[1]):
            link = at(links, (links.shape[1] * site + direction) * size * size)
            values = locate(source, source[4][site, direction])
            accumulate(total, vectors, link, size, False, values, (size, size, vectors), scale)
        assign(at(out, offset), total, len(work))


@allocating_kernel
def _apply(start: int, stop: int, out: Array, source: Array, diagonal: Array, dagger: bool) -> None:
    size, vectors = out.shape[1:]
    work = np.empty(size * vectors, out.dtype)
    total = at(work, 0)
    for row in range(start, stop):
        matrix, values = at(diagonal, row * size * size), at(source, row * len(work))
        clear(total, len(work))
        accumulate(total, vectors, matrix, size, dagger, values, (size, size, vectors), 1.0)
        assign(at(out, row * len(work)), total, len(work))


def invert_into(out: Array, matrices: Array) -> None:
    """Raises `ZeroDivisionError` unless every inverse is finite in the precision of `out`."""
    try:
        with np.errstate(all="ignore"):
            out[...] = np.linalg.inv(matrices)
    except np.linalg.LinAlgError as error:
        raise ZeroDivisionError("a site's matrix is singular") from error
    if not np.isfinite(out).all():
        raise ZeroDivisionError("a site's matrix has no finite inverse")


def _product_cost(field: Field) -> int:
    """Of one matrix on one site. With few vectors, reading the matrix is what takes time."""
    return field.components**2 * max(4, field.vectors) // 2


class CpuStencil(CpuMemory):
    def matrices(self, volume: int, slots: int, size: int) -> Matrices:
        data = self.empty((volume, slots, size, size), np.complex64)
        return Matrices(data, slots, size, "single")

    def load_matrices(self, out: Matrices, values: Array, sites: Array) -> None:
        out.data[sites] = values

    def unload_matrices(self, source: Matrices, sites: Array) -> Array:
        return self.gather(source.data, sites)

    def lower_matrices(self, source: Matrices) -> Matrices:
        return source

    def invert(self, diagonal: Matrices) -> Matrices:
        out = self.matrices(len(diagonal.data), diagonal.slots, diagonal.size)

        def invert(rows: slice) -> None:
            invert_into(out.data[rows], diagonal.data[rows])

        self._spread_rows(invert, len(out.data), 8 * out.size**3)
        return out

    def multiply(self, diagonal: Matrices, links: Matrices) -> Matrices:
        out = self.matrices(len(links.data), links.slots, links.size)

        def multiply(rows: slice) -> None:
            np.matmul(diagonal.data[rows], links.data[rows], out=out.data[rows])

        self._spread_rows(multiply, len(out.data), out.slots * out.size**3 // 2)
        return out

    def adjoint_links(self, links: Matrices, neighbours: Neighbours) -> Matrices:
        volume, slots = neighbours.table.shape
        out = self.matrices(volume, slots, links.size)
        for slot, found in enumerate(neighbours.table.T):
            back, is_ghost = (slot + slots // 2) % slots, found >= volume
            opposite = links.data[found % volume, back]
            if neighbours.ghost is not None:
                opposite[is_ghost] = neighbours.ghost[found[is_ghost] - volume, back]
            np.conj(opposite.swapaxes(1, 2), out=out.data[:, slot])
        return out

    def apply_diagonal(self, out: Field, source: Field, diagonal: Matrices, dagger: bool) -> None:
        values, rows = source.part(out.sites).data, diagonal.data[out.sites.start : out.sites.stop]
        require_alike(out.data.shape, np.complex64, out.data, values)
        require_alike((len(values), 1, out.components, out.components), np.complex64, rows)
        self._spread(_apply, len(values), _product_cost(out), out.data, values, rows, dagger)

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
        size, sites = out.components, written_sites(out.sites, neighbours)
        require_alike((len(source.sites), size, out.vectors), np.complex64, source.data)
        require_alike((*neighbours.table.shape, size, size), out.data.dtype, links.data)
        target = (sites, out.data, out.sites.start)
        terms = source_of(source, neighbours, size), links.data, scale * 1.0, added_terms(out, plus)
        self._spread(_hop, len(sites), links.slots * _product_cost(out), *target, *terms)

    def stencil_galerkin(
        self, job: Projection, links: Matrices, diagonal: Matrices | None
    ) -> tuple[Matrices, Matrices]:
        shape = (*job.neighbours.table.shape, job.basis.components, job.basis.components)
        require_alike(shape, np.complex64, links.data)
        term = (links.data[:0] if diagonal is None else diagonal.data), 0j
        return self._coarsen(job, links.data, term, False, unit=diagonal is None)

    def _coarsen(
        self, job: Projection, links: Array, term: Term, inverse: bool, unit: bool
    ) -> tuple[Matrices, Matrices]:
        basis, blocks, shift = job.basis, job.blocks, job.shift + unit
        (count, width), size = blocks.members.shape, blocks.chiralities * basis.vectors
        y, x = self.matrices(count, len(blocks.hops) - 1, size), self.matrices(count, 1, size)
        geometry = (source_of(basis, job.neighbours, basis.components), blocks.members, blocks.hops)
        operator = (float(job.weight), links, term, inverse)
        cost = 2 * width * basis.components * size * (basis.components + size)
        self._spread(coarsen_blocks, count, cost, y.data, x.data, *geometry, *operator)
        index = np.arange(size)
        x.data[:, 0, index, index] += np.repeat([shift, shift.conjugate()], basis.vectors)[index]
        return y, x
