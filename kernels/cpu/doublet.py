"""The Wilson hop and its site terms on fields of two flavours.

A site's links are found once and serve both flavours from the cache. The terms work on a site's
values in memory, since two flavours do not fit in the registers.
"""

from typing import TypeAlias

import numpy as np

from mgsetup.kernels.cpu.hop import (
    Chunk,
    Step,
    add_half,
    add_hop,
    apply_block,
    hop_step,
    load_half,
    store_half,
)
from mgsetup.kernels.cpu.jit import allocating_kernel, helper, inlined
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


@inlined
def _offset(step: Step, flavour: int, vector: int, chunk: Chunk) -> int:
    """A ghost, which has no lower half, is half as large."""
    return vector + flavour * chunk[0] * (12 if step[3] else 6)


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
    work, blank = np.empty(2 * size, out.dtype), zeros(out, 3)
    spare, result = at(work, 0), at(work, size)
    for index in range(start, stop):
        site = sites[index]
        steps = (
            hop_step(source, links, site, 0, dagger),
            hop_step(source, links, site, 1, dagger),
            hop_step(source, links, site, 2, dagger),
            hop_step(source, links, site, 3, dagger),
            hop_step(source, links, site, 4, dagger),
            hop_step(source, links, site, 5, dagger),
            hop_step(source, links, site, 6, dagger),
            hop_step(source, links, site, 7, dagger),
        )
        for flavour in range(2):
            for vector in range(0, vectors, width(out)):
                chunk = (vectors, vectors - vector)
                where, total = (flavour, vector, chunk), ((blank, blank), (blank, blank))
                total = add_hop(total, 0, steps[0], _offset(steps[0], *where), chunk)
                total = add_hop(total, 1, steps[1], _offset(steps[1], *where), chunk)
                total = add_hop(total, 2, steps[2], _offset(steps[2], *where), chunk)
                total = add_hop(total, 3, steps[3], _offset(steps[3], *where), chunk)
                total = add_hop(total, 4, steps[4], _offset(steps[4], *where), chunk)
                total = add_hop(total, 5, steps[5], _offset(steps[5], *where), chunk)
                total = add_hop(total, 6, steps[6], _offset(steps[6], *where), chunk)
                total = add_hop(total, 7, steps[7], _offset(steps[7], *where), chunk)
                store_half(total[0], at(spare, 12 * flavour * vectors + vector), chunk)
                store_half(total[1], at(spare, (12 * flavour + 6) * vectors + vector), chunk)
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
