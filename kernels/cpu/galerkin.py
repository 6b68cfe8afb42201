"""Coarse operators, by a UV and a VUV product for each site of a block.

A fine link enters as the dense matrix (1 ∓ γμ) ⊗ U, so that every level shares these steps.
"""

import numpy as np

from mgsetup.kernels.cpu.hop import Term
from mgsetup.kernels.cpu.jit import allocating_kernel, helper
from mgsetup.kernels.cpu.pointers import Pointer, at
from mgsetup.kernels.cpu.products import accumulate, clear
from mgsetup.kernels.cpu.reach import Source, locate
from mgsetup.kernels.cpu.spin import GAMMA
from mgsetup.kernels.cpu.su3 import entry
from mgsetup.kernels.records import Array

PROJECTORS = np.concatenate([np.eye(4) - GAMMA, np.eye(4) + GAMMA]).astype(np.complex64)


@helper
def _add_uv(
    uv: Pointer, link: Pointer, basis: Pointer, components: int, size: int, scale: float
) -> None:
    """uv (components, 2 size) += scale · link · the basis split by chirality."""
    half = components // 2
    for c in range(2):
        columns, rows, shape = (
            at(link, c * half),
            at(basis, c * half * size),
            (components, half, size),
        )
        accumulate(at(uv, c * size), 2 * size, columns, components, False, rows, shape, scale)


@helper
def _add_vuv(out: Pointer, left: Pointer, uv: Pointer, components: int, size: int) -> None:
    """out (2 size, 2 size) += (the left basis split by chirality)† · uv."""
    half, coarse = components // 2, 2 * size
    for c in range(2):
        basis, rows = at(left, c * half * size), at(uv, c * half * coarse)
        target, shape = at(out, c * size * coarse), (size, half, coarse)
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
    leaving: Array,
    kappa: float,
    links: Array,
    term: Term,
    preconditioned: bool,
) -> None:
    """Fills Y, and X less its shift and any identity.

    Wilson `links` have 4 slots. A stencil's have 8, and its `term` is its diagonal, if it has one.
    """
    components, size = source[0].shape[1:]
    neighbours, square, wilson = source[4], 4 * size * size, links.shape[1] == 4
    uv_size = 2 * components * size
    work = np.empty(3 * uv_size + 144, np.complex64)
    inside, outside = at(work, 0), at(work, uv_size)
    weighted, dense = at(work, 2 * uv_size), at(work, 3 * uv_size)
    for block in range(start, stop):
        clear(at(y, 8 * block * square), 8 * square)
        clear(at(x, block * square), square)
        for member in range(members.shape[1]):
            site = members[block, member]
            left = own = locate(source, site)
            clear(inside, uv_size)
            if wilson:
                _expand_term(dense, term, site)
            diagonal = dense if wilson else at(term[0], site * components**2)
            if preconditioned:
                left = weighted
                clear(left, components * size)
                shape = (components, components, size)
                accumulate(left, size, diagonal, components, True, own, shape, 1.0)
            elif wilson or len(term[0]):
                _add_uv(inside, diagonal, own, components, size, 1.0)
            for direction in range(8):
                neighbour = neighbours[site, direction]
                if wilson:
                    owner = neighbour if direction >= 4 else site
                    _expand_link(dense, at(links, 36 * owner + 9 * (direction & 3)), direction)
                link = dense if wilson else at(links, (8 * site + direction) * components**2)
                if leaving[member] >> direction & 1:
                    clear(outside, uv_size)
                    _add_uv(outside, link, locate(source, neighbour), components, size, 1.0)
                    _add_vuv(
                        at(y, (8 * block + direction) * square), left, outside, components, size
                    )
                else:
                    _add_uv(inside, link, locate(source, neighbour), components, size, -kappa)
            _add_vuv(at(x, block * square), left, inside, components, size)
