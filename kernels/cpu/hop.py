"""The kernels of the Wilson hop and its site term.

A chiral half of a spinor is two tiles, one for each spin, whose three rows are the colours and
whose lanes are vectors. A chunk is (vectors in the batch, lanes in use).
"""

from typing import TypeAlias

from mgsetup.kernels.cpu.jit import helper, inlined, kernel
from mgsetup.kernels.cpu.neighbours import Source, locate
from mgsetup.kernels.cpu.pointers import Pointer, at, prefetch
from mgsetup.kernels.cpu.spin import add_sigma
from mgsetup.kernels.cpu.tiles import Tile, add_product, load, store, times_i, width, zeros
from mgsetup.kernels.records import Array

Half: TypeAlias = tuple[Tile, Tile]
Chunk: TypeAlias = tuple[int, int]
Step: TypeAlias = tuple[Pointer, Pointer, Pointer, float, float]
"""A link, the neighbour's two halves, the weight of the lower in its projection, and γμ's sign."""
Term: TypeAlias = tuple[Array, complex]
"""Blocks (sites, 2, 6, 6), with no sites if they are zero, and the shift."""


@inlined
def load_half(pointer: Pointer, chunk: Chunk) -> Half:
    vectors, lanes = chunk
    like = zeros(pointer, 3)
    second = at(pointer, 3 * vectors)
    return load(like, pointer, vectors, 3, lanes), load(like, second, vectors, 3, lanes)


@inlined
def store_half(half: Half, pointer: Pointer, chunk: Chunk) -> None:
    vectors, lanes = chunk
    store(half[0], pointer, vectors, 3, lanes)
    store(half[1], at(pointer, 3 * vectors), vectors, 3, lanes)


@inlined
def _prefetch(spinor: Pointer, vectors: int) -> None:
    for component in range(12):
        prefetch(at(spinor, component * vectors))


@inlined
def add_half(total: Half, weight: float, half: Half) -> Half:
    return total[0] + weight * half[0], total[1] + weight * half[1]


@inlined
def apply_block(term: Term, site: int, chirality: int, adjoint: bool, half: Half) -> Half:
    """One chiral block of the term, or of its adjoint, times a half spinor."""
    blocks, shift = term
    twist = -shift.imag if (chirality == 1) != adjoint else shift.imag
    top = shift.real * half[0] + times_i(twist, half[0])
    bottom = shift.real * half[1] + times_i(twist, half[1])
    if len(blocks):
        block = at(blocks, 36 * (2 * site + chirality))
        strides = (1, 6) if adjoint else (6, 1)
        top = add_product(top, block, strides, 3, adjoint, half[0])
        bottom = add_product(bottom, at(block, 3 * strides[0]), strides, 3, adjoint, half[0])
        top = add_product(top, at(block, 3 * strides[1]), strides, 3, adjoint, half[1])
        bottom = add_product(bottom, at(block, 21), strides, 3, adjoint, half[1])
    return top, bottom


@inlined
def hop_step(source: Source, links: Array, site: int, direction: int, dagger: bool) -> Step:
    neighbour = at(source[4], 8 * site)[direction]
    back = direction >= 4
    link = at(links, 36 * (neighbour if back else site) + 9 * (direction & 3))
    spinor, sign = locate(source, neighbour), 1.0 if back != dagger else -1.0
    if neighbour >= len(source[4]):
        # A ghost is projected already. A branch among the tiles would spill them to memory.
        return link, spinor, spinor, 0.0, sign
    return link, spinor, at(spinor, 6 * source[0].shape[2]), sign, sign


@inlined
def add_hop(
    total: tuple[Half, Half], direction: int, step: Step, vector: int, chunk: Chunk
) -> tuple[Half, Half]:
    """Adds one direction of the hop to both chiral halves."""
    link, upper, lower, lower_weight, sign = step
    mu, back = direction & 3, direction >= 4
    half = load_half(at(upper, vector), chunk)
    half = add_sigma(half, mu, lower_weight, load_half(at(lower, vector), chunk))
    blank, strides = zeros(link, 3), (1, 3) if back else (3, 1)
    half = (
        add_product(blank, link, strides, 3, back, half[0]),
        add_product(blank, link, strides, 3, back, half[1]),
    )
    return add_half(total[0], 1.0, half), add_sigma(total[1], mu, sign if mu == 3 else -sign, half)


@inlined
def _offset(step: Step, spinor: int, vector: int, chunk: Chunk) -> int:
    """A ghost, which has no lower half, is half as large."""
    return vector + spinor * chunk[0] * (12 if step[3] else 6)


@helper
def hop_spinors(
    out: Pointer, spinors: int, source: Source, links: Array, site: int, dagger: bool
) -> None:
    """The bare hop of a site that holds several spinors, one after the other."""
    vectors, blank = source[0].shape[2], zeros(out, 3)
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
    for spinor in range(spinors):
        for vector in range(0, vectors, width(out)):
            chunk = (vectors, vectors - vector)
            where, total = (spinor, vector, chunk), ((blank, blank), (blank, blank))
            total = add_hop(total, 0, steps[0], _offset(steps[0], *where), chunk)
            total = add_hop(total, 1, steps[1], _offset(steps[1], *where), chunk)
            total = add_hop(total, 2, steps[2], _offset(steps[2], *where), chunk)
            total = add_hop(total, 3, steps[3], _offset(steps[3], *where), chunk)
            total = add_hop(total, 4, steps[4], _offset(steps[4], *where), chunk)
            total = add_hop(total, 5, steps[5], _offset(steps[5], *where), chunk)
            total = add_hop(total, 6, steps[6], _offset(steps[6], *where), chunk)
            total = add_hop(total, 7, steps[7], _offset(steps[7], *where), chunk)
            store_half(total[0], at(out, 12 * spinor * vectors + vector), chunk)
            store_half(total[1], at(out, (12 * spinor + 6) * vectors + vector), chunk)


@kernel
def hop_sites(
    start: int,
    stop: int,
    sites: Array,
    out: Array,
    first_site: int,
    source: Source,
    links: Array,
    scale: float,
    dagger: bool,
    after: Term,
    diagonal: tuple[float, Term, Array],
    plus: tuple[Array, tuple[Array, ...]],
    adjoint_last: bool,
) -> None:
    """`Backend.wilson_hop` on listed sites. `out` and the added fields start at `first_site`."""
    vectors = out.shape[2]
    weight, term, field = diagonal
    weights, fields = plus
    blank = zeros(out, 3)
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
        for vector in range(0, vectors, width(out)):
            chunk = (vectors, vectors - vector)
            first = 12 * (site - first_site) * vectors + vector
            _prefetch(at(out, first), vectors)
            if weight != 0:
                _prefetch(at(field, first), vectors)
            for added in range(len(weights)):
                _prefetch(at(fields[added], first), vectors)
            # Written out, because constant directions halve the instructions.
            total = ((blank, blank), (blank, blank))
            total = add_hop(total, 0, steps[0], vector, chunk)
            total = add_hop(total, 1, steps[1], vector, chunk)
            total = add_hop(total, 2, steps[2], vector, chunk)
            total = add_hop(total, 3, steps[3], vector, chunk)
            total = add_hop(total, 4, steps[4], vector, chunk)
            total = add_hop(total, 5, steps[5], vector, chunk)
            total = add_hop(total, 6, steps[6], vector, chunk)
            total = add_hop(total, 7, steps[7], vector, chunk)
            upper, lower = total
            for chirality in range(2):
                offset = first + 6 * chirality * vectors
                half = apply_block(after, site, chirality, dagger, lower if chirality else upper)
                half = add_half((blank, blank), scale, half)
                if weight != 0:
                    values = load_half(at(field, offset), chunk)
                    half = add_half(
                        half, weight, apply_block(term, site, chirality, dagger, values)
                    )
                for added in range(len(weights)):
                    half = add_half(
                        half, weights[added], load_half(at(fields[added], offset), chunk)
                    )
                if adjoint_last:
                    half = apply_block(after, site, chirality, True, half)
                store_half(half, at(out, offset), chunk)


@kernel
def apply_sites(
    start: int, stop: int, out: Array, first_site: int, source: Array, term: Term, dagger: bool
) -> None:
    vectors = out.shape[2]
    for half in range(2 * start, 2 * stop):
        for vector in range(0, vectors, width(out)):
            chunk, offset = (vectors, vectors - vector), 6 * half * vectors + vector
            values = load_half(at(source, offset), chunk)
            result = apply_block(term, first_site + half // 2, half & 1, dagger, values)
            store_half(result, at(out, offset), chunk)


@kernel
def pack_sites(
    start: int,
    stop: int,
    out: Array,
    source: Array,
    table: Array,
    first_row: int,
    first_site: int,
    dagger: bool,
) -> None:
    vectors, flavours = out.shape[2], out.shape[1] // 6
    for half_spinor in range(flavours * start, flavours * stop):
        index, flavour = divmod(half_spinor, flavours)
        site, row = table[index, 0] - first_site, table[index, 3] - first_row
        if not (0 <= site < len(source) and 0 <= row < len(out)):
            raise IndexError("a listed site lies outside the source, or its row outside the output")
        direction = table[index, 1]
        sign = 1.0 if (direction >= 4) != dagger else -1.0
        for vector in range(0, vectors, width(out)):
            chunk = (vectors, vectors - vector)
            spinor = at(source, 12 * (flavours * site + flavour) * vectors + vector)
            lower = load_half(at(spinor, 6 * vectors), chunk)
            half = add_sigma(load_half(spinor, chunk), direction & 3, sign, lower)
            store_half(half, at(out, 6 * (flavours * row + flavour) * vectors + vector), chunk)
