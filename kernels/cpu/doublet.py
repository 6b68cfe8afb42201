"""The Wilson hop and its site terms on fields of two flavours.

A site's links are found once and serve both flavours from the cache. The terms work on a site's
values in memory, since two flavours do not fit in the registers.
"""

from typing import TypeAlias

import numpy as np

from mgsetup.kernels.cpu.hop import (
    add_half,
    apply_block,
    hop_spinors,
    load_half,
    store_half,
)
from mgsetup.kernels.cpu.jit import allocating_kernel, helper
from mgsetup.kernels.cpu.neighbours import Source
from mgsetup.kernels.cpu.pointers import Pointer, at
from mgsetup.kernels.cpu.products import assign
from mgsetup.kernels.cpu.tiles import times_i, width, zeros
from mgsetup.kernels.records import Array

CoupledTerm: TypeAlias = tuple[Array, Array, int, Array]
"""Blocks; own, own and other number for each parity; the first odd site; the factor's blocks."""


@helper
def _couple(
    out: Pointer, source: Pointer, term: CoupledTerm, site: int, adjoint: bool, vectors: int
) -> None:
    blocks, numbers, first_odd, factor = term
    parity = 1 if site >= first_odd else 0
    other = numbers[parity, 2]
    for part in range(4):
        flavour, chirality = part >> 1, part & 1
        twist = -other.imag if (chirality == 1) != adjoint else other.imag
        for vector in range(0, vectors, width(out)):
            chunk, offset = (vectors, vectors - vector), 6 * part * vectors + vector
            half = load_half(at(source, offset), chunk)
            half = apply_block((blocks, numbers[parity, flavour]), site, chirality, adjoint, half)
            partner = load_half(at(source, 6 * (part ^ 2) * vectors + vector), chunk)
            half = add_half(half, other.real, partner)
            half = half[0] + times_i(twist, partner[0]), half[1] + times_i(twist, partner[1])
            if len(factor):
                half = apply_block((factor, 0j), site, chirality, adjoint, half)
            store_half(half, at(out, offset), chunk)


@helper
def _accumulate(out: Pointer, own: float, weight: float, added: Pointer, vectors: int) -> None:
    """out = own · out + weight · added."""
    blank = zeros(out, 3)
    for part in range(4):
        for vector in range(0, vectors, width(out)):
            chunk, offset = (vectors, vectors - vector), 6 * part * vectors + vector
            half = add_half((blank, blank), own, load_half(at(out, offset), chunk))
            half = add_half(half, weight, load_half(at(added, offset), chunk))
            store_half(half, at(out, offset), chunk)


@allocating_kernel
def doublet_hop_sites(
    start: int,
    stop: int,
    sites: Array,
    out: Array,
    first_site: int,
    source: Source,
    links: Array,
    scale: float,
    dagger: bool,
    after: CoupledTerm,
    diagonal: tuple[float, CoupledTerm, Array],
    plus: tuple[Array, tuple[Array, ...]],
    adjoint_last: bool,
) -> None:
    """As `hop_sites`."""
    vectors, size = out.shape[2], 24 * out.shape[2]
    weight, term, field = diagonal
    weights, fields = plus
    work = np.empty(2 * size, out.dtype)
    spare, result = at(work, 0), at(work, size)
    for index in range(start, stop):
        site = sites[index]
        hop_spinors(spare, 2, source, links, site, dagger)
        first = (site - first_site) * size
        _couple(result, spare, after, site, dagger, vectors)
        if weight != 0:
            _couple(spare, at(field, first), term, site, dagger, vectors)
        _accumulate(result, scale, weight, spare, vectors)
        for added in range(len(weights)):
            _accumulate(result, 1.0, weights[added], at(fields[added], first), vectors)
        if adjoint_last:
            _couple(at(out, first), result, after, site, True, vectors)
        else:
            assign(at(out, first), result, size)


@allocating_kernel
def couple_sites(
    start: int,
    stop: int,
    out: Array,
    first_site: int,
    source: Array,
    term: CoupledTerm,
    dagger: bool,
) -> None:
    """As `apply_sites`."""
    work = np.empty(24 * out.shape[2], out.dtype)
    for row in range(start, stop):
        offset = row * len(work)
        _couple(at(work, 0), at(source, offset), term, first_site + row, dagger, out.shape[2])
        assign(at(out, offset), at(work, 0), len(work))
