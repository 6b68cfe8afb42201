"""Coarse operators, by a UV and a VUV product for each site of a block.

A fine link enters as the dense matrix (1 ∓ γμ) ⊗ U, so that every level shares these steps.
"""

import numpy as np

from mgsetup.kernels.cpu.hop import Term
from mgsetup.kernels.cpu.jit import allocating_kernel, helper
from mgsetup.kernels.cpu.neighbours import Source, locate
from mgsetup.kernels.cpu.pointers import Pointer, at
from mgsetup.kernels.cpu.products import accumulate, clear
from mgsetup.kernels.cpu.spin import GAMMA
from mgsetup.kernels.cpu.su3 import entry
from mgsetup.kernels.records import Array

PROJECTORS = np.concatenate([np.eye(4) - GAMMA, np.eye(4) + GAMMA]).astype(np.complex64)

Sizes = tuple[int, int, int]
"""Fine components, vectors and coarse components."""


@helper
def _add_uv(uv: Pointer, link: Pointer, basis: Pointer, sizes: Sizes, scale: float) -> None:
    """uv (components, coarse) += scale · link · the basis split by chirality."""
    components, size, coarse = sizes
    part = components * size // coarse
    for c in range(coarse // size):
        columns, rows = at(link, c * part), at(basis, c * part * size)
        shape = (components, part, size)
        accumulate(at(uv, c * size), coarse, columns, components, False, rows, shape, scale)


@helper
def _add_vuv(out: Pointer, left: Pointer, uv: Pointer, sizes: Sizes) -> None:
    """out (coarse, coarse) += (the left basis split by chirality)† · uv."""
    components, size, coarse = sizes
    part = components * size // coarse
    for c in range(coarse // size):
        basis, rows = at(left, c * part * size), at(uv, c * part * coarse)
        target, shape = at(out, c * size * coarse), (size, part, coarse)
        accumulate(target, coarse, basis, size, True, rows, shape, 1.0)


@helper
def _expand_link(dense: Pointer, link: Pointer, direction: int) -> None:
    for a in range(3):
        for b in range(3):
            colour = entry(link, a, b, direction >= 4)
            for s in range(4):
                for t in range(4):
                    dense[36 * s + 12 * a + 3 * t + b] = PROJECTORS[direction, s, t] * colour


@helper
def _expand_term(dense: Pointer, term: Term, site: int) -> None:
    blocks, shift = term
    clear(dense, 144)
    for row in range(12):
        chirality = row // 6
        if len(blocks):
            for column in range(6):
                dense[12 * row + 6 * chirality + column] = blocks[site, chirality, row % 6, column]
        dense[13 * row] += shift.conjugate() if chirality else shift


@allocating_kernel
def coarsen_blocks(
    start: int,
    stop: int,
    y: Array,
    x: Array,
    source: Source,
    members: Array,
    hops: Array,
    weight: float,
    links: Array,
    term: Term,
    preconditioned: bool,
) -> None:
    """Fills Y, and X less its shift and any identity.

    Wilson `links` are 3×3. A stencil's `term` is its diagonal, if it has one.
    """
    components, size = source[0].shape[1:]
    slots, coarse = y.shape[1:3]
    table, square, wilson = source[4], coarse * coarse, links.shape[2] != components
    sizes, uv_size = (components, size, coarse), components * coarse
    work = np.empty(2 * uv_size + 144, np.complex64)
    uv, weighted, dense = at(work, 0), at(work, uv_size), at(work, 2 * uv_size)
    for block in range(start, stop):
        own_y = at(y, slots * block * square)
        clear(own_y, slots * square)
        clear(at(x, block * square), square)
        for member in range(members.shape[1]):
            site = members[block, member]
            left = own = locate(source, site)
            clear(uv, uv_size)
            if wilson:
                _expand_term(dense, term, site)
            diagonal = dense if wilson else at(term[0], site * components**2)
            if preconditioned:
                left = weighted
                clear(left, components * size)
                shape = (components, components, size)
                accumulate(left, size, diagonal, components, True, own, shape, 1.0)
            elif wilson or len(term[0]):
                _add_uv(uv, diagonal, own, sizes, 1.0)
            for slot in range(slots, -1, -1):
                inside = used = slot == slots
                for direction in range(table.shape[1]):
                    if not hops[slot, member, direction // 32] >> direction % 32 & 1:
                        continue
                    neighbour, used = table[site, direction], True
                    link = at(links, (table.shape[1] * site + direction) * components**2)
                    if wilson:
                        owner, link = neighbour if direction >= 4 else site, dense
                        _expand_link(link, at(links, 36 * owner + 9 * (direction & 3)), direction)
                    _add_uv(uv, link, locate(source, neighbour), sizes, -weight if inside else 1.0)
                if used:
                    out = at(x, block * square) if inside else at(own_y, slot * square)
                    _add_vuv(out, left, uv, sizes)
                    clear(uv, uv_size)
