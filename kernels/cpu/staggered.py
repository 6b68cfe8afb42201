"""The hop of colour fields, and its coarsening. Links are complex (sites, directions, 3, 3)."""

import numpy as np

from mgsetup.kernels.cpu.fat_links import CpuFatLinks
from mgsetup.kernels.cpu.fields import added_terms, require_alike
from mgsetup.kernels.cpu.jit import allocating_kernel, kernel
from mgsetup.kernels.cpu.neighbours import Source, locate, source_of, written_sites
from mgsetup.kernels.cpu.pointers import at
from mgsetup.kernels.cpu.products import accumulate, assign, clear
from mgsetup.kernels.cpu.stencil import CpuStencil
from mgsetup.kernels.cpu.tiles import add_product, load, store, width, zeros
from mgsetup.kernels.records import (
    Array,
    Field,
    Neighbours,
    Precision,
    Projected,
    Projection,
    Terms,
    complex_type,
)
from mgsetup.kernels.staggered import COLOURS, ColourLinks


@kernel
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
    vectors, directions, blank = out.shape[2], links.shape[1], zeros(out, 3)
    weights, fields = plus
    for index in range(start, stop):
        site = sites[index]
        row = at(source[4], directions * site)
        for first in range(0, vectors, width(out)):
            lanes, offset = vectors - first, 3 * vectors * (site - first_site) + first
            # Two sums hide the latency of the multiply-adds.
            total, other = blank, blank
            for direction in range(directions):
                values = load(blank, at(locate(source, row[direction]), first), vectors, 3, lanes)
                link = at(links, 9 * (directions * site + direction))
                total, other = other, add_product(total, link, (3, 1), 3, False, values)
            total = scale * (total + other)
            for added in range(len(weights)):
                values = load(blank, at(fields[added], offset), vectors, 3, lanes)
                total = total + weights[added] * values
            store(total, at(out, offset), vectors, 3, lanes)


@allocating_kernel
def _coarsen(
    start: int,
    stop: int,
    y: Array,
    x: Array,
    source: Source,
    left: Array,
    members: Array,
    hops: Array,
    weight: float,
    links: Array,
) -> None:
    """A slot's UV of all sites of one parity are stacked, which makes VUV one long product."""
    volume, directions = links.shape[:2]
    size, slots, count = left.shape[2], y.shape[1], members.shape[1]
    rows, coarse = 3 * size, 2 * size
    uv, stacked = np.empty(count * rows, np.complex64), np.empty((2, count * rows), np.complex64)
    for job in range(2 * (slots + 1) * start, 2 * (slots + 1) * stop):
        block, slot, column = job // (2 * slots + 2), job // 2 % (slots + 1), job % 2
        inside, used = slot == slots, 0
        out = at(x, block * coarse**2) if inside else at(y, (slots * block + slot) * coarse**2)
        if column == 0:
            clear(out, coarse**2)
        for member in range(count):
            site, mask = members[block, member], hops[slot, member, 0]
            if mask == 0 or (2 * site >= volume) == (column == 1):
                continue
            own = at(uv, used * rows)
            clear(own, rows)
            for direction in range(directions):
                if mask >> direction & 1:
                    link = at(links, 9 * (directions * site + direction))
                    there = locate(source, source[4][site, direction])
                    accumulate(own, size, link, 3, False, there, (3, 3, size), 1.0)
            for row in range(2):
                values = at(left, (row * volume + site) * rows)
                assign(at(stacked, (row * count + used) * rows), values, rows)
            used += 1
        for row in range(2):
            corner, factor = (
                at(out, (row * coarse + column) * size),
                at(stacked, row * count * rows),
            )
            shape, scale = (size, 3 * used, size), -weight if inside else 1.0
            accumulate(corner, coarse, factor, size, True, at(uv, 0), shape, scale)


class CpuStaggered(CpuStencil, CpuFatLinks):
    def colour_links(self, volume: int, directions: int, precision: Precision) -> ColourLinks:
        data = self.empty((volume, directions, COLOURS, COLOURS), complex_type(precision))
        return ColourLinks(data, directions, precision)

    def load_colour_links(self, out: ColourLinks, values: Array, sites: Array) -> None:
        out.data[sites] = values

    def colour_hop(
        self,
        out: Field,
        source: Field,
        links: ColourLinks,
        neighbours: Neighbours,
        scale: float,
        plus: Terms,
    ) -> None:
        sites, dtype = written_sites(out.sites, neighbours), out.data.dtype
        for field in (out, source):
            require_alike((len(field.sites), COLOURS, out.vectors), dtype, field.data)
        require_alike((*neighbours.table.shape, COLOURS, COLOURS), dtype, links.data)
        target = (sites, out.data, out.sites.start, source_of(source, neighbours, COLOURS))
        terms = links.data, float(scale), added_terms(out, plus)
        cost = 5 * links.directions * max(8, out.vectors)
        self._spread(_hop, len(sites), cost, *target, *terms)

    def colour_galerkin(self, job: Projection, left: Field, links: ColourLinks) -> Projected:
        basis, blocks, shift = job.basis, job.blocks, 1 + job.shift
        (count, width), size = blocks.members.shape, 2 * basis.vectors
        require_alike((2 * len(basis.sites), COLOURS, basis.vectors), np.complex64, left.data)
        require_alike((*job.neighbours.table.shape, COLOURS, COLOURS), np.complex64, links.data)
        y, x = self.matrices(count, len(blocks.hops) - 1, size), self.matrices(count, 1, size)
        fields = (y.data, x.data, source_of(basis, job.neighbours, COLOURS), left.data)
        operator = (blocks.members, blocks.hops, float(job.weight), links.data)
        self._spread(_coarsen, count, 5 * width * size**2, *fields, *operator)
        index = np.arange(size)
        x.data[:, 0, index, index] += np.repeat([shift, shift.conjugate()], basis.vectors)
        return y, x
