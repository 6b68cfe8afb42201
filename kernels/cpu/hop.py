"""The kernels of the Wilson hop and its site term.

A chiral half of a spinor is two tiles, one for each spin, whose three rows are the colours and
whose lanes are vectors. A chunk is (vectors in the batch, lanes in use).
"""

from typing import TypeAlias

from mgsetup.kernels.cpu.jit import inlined, kernel
from mgsetup.kernels.cpu.pointers import Pointer, at
from mgsetup.kernels.cpu.reach import Source, locate
from mgsetup.kernels.cpu.spin import add_sigma
from mgsetup.kernels.cpu.tiles import Tile, add_product, load, store, times_i, width, zeros
from mgsetup.kernels.records import Array

Half: TypeAlias = tuple[Tile, Tile]
Chunk: TypeAlias = tuple[int, int]
Term: TypeAlias = tuple[Array, complex]
"""Blocks (sites, 2, 6, 6), with no sites if they are zero, and the shift."""


@inlined
def _load(pointer: Pointer, chunk: Chunk) -> Half:
    vectors, lanes = chunk
    like = zeros(pointer, 3)
    second = at(pointer, 3 * vectors)
    return load(like, pointer, vectors, 3, lanes), load(like, second, vectors, 3, lanes)


@inlined
def _store(half: Half, pointer: Pointer, chunk: Chunk) -> None:
    vectors, lanes = chunk
    store(half[0], pointer, vectors, 3, lanes)
    store(half[1], at(pointer, 3 * vectors), vectors, 3, lanes)


@inlined
def _add(total: Half, weight: float, half: Half) -> Half:
    return total[0] + weight * half[0], total[1] + weight * half[1]


@inlined
def _apply(term: Term, site: int, chirality: int, adjoint: bool, half: Half) -> Half:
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
def _project(spinor: Pointer, mu: int, sign: float, chunk: Chunk) -> Half:
    """The upper half of (1 + sign γμ) spinor, which determines the lower."""
    return add_sigma(_load(spinor, chunk), mu, sign, _load(at(spinor, 6 * chunk[0]), chunk))


@inlined
def _hop(
    source: Source, links: Array, site: int, dagger: bool, vector: int, chunk: Chunk
) -> tuple[Half, Half]:
    """Both chiral halves of H source, or H† source, on one site."""
    neighbours = source[4]
    blank = zeros(links, 3)
    upper = lower = (blank, blank)
    for direction in range(8):
        mu, back = direction & 3, direction >= 4
        sign = 1.0 if back != dagger else -1.0
        neighbour = neighbours[site, direction]
        spinor = at(locate(source, neighbour), vector)
        is_ghost = neighbour >= len(neighbours)
        half = _load(spinor, chunk) if is_ghost else _project(spinor, mu, sign, chunk)
        link = at(links, 36 * (neighbour if back else site) + 9 * mu)
        strides = (1, 3) if back else (3, 1)
        half = (
            add_product(blank, link, strides, 3, back, half[0]),
            add_product(blank, link, strides, 3, back, half[1]),
        )
        upper = _add(upper, 1.0, half)
        lower = add_sigma(lower, mu, sign if mu == 3 else -sign, half)
    return upper, lower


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
    vectors = out.shape[2]
    weight, term, field = diagonal
    weights, fields = plus
    blank = zeros(out, 3)
    for index in range(start, stop):
        site = sites[index]
        for vector in range(0, vectors, width(out)):
            chunk = (vectors, vectors - vector)
            upper, lower = _hop(source, links, site, dagger, vector, chunk)
            for chirality in range(2):
                offset = (2 * (site - first_site) + chirality) * 6 * vectors + vector
                half = _apply(after, site, chirality, dagger, lower if chirality else upper)
                half = _add((blank, blank), scale, half)
                if weight != 0:
                    values = _load(at(field, offset), chunk)
                    half = _add(half, weight, _apply(term, site, chirality, dagger, values))
                for added in range(len(weights)):
                    half = _add(half, weights[added], _load(at(fields[added], offset), chunk))
                if adjoint_last:
                    half = _apply(after, site, chirality, True, half)
                _store(half, at(out, offset), chunk)


@kernel
def apply_sites(
    start: int, stop: int, out: Array, first_site: int, source: Array, term: Term, dagger: bool
) -> None:
    vectors = out.shape[2]
    for half in range(2 * start, 2 * stop):
        for vector in range(0, vectors, width(out)):
            chunk, offset = (vectors, vectors - vector), 6 * half * vectors + vector
            values = _load(at(source, offset), chunk)
            result = _apply(term, first_site + half // 2, half & 1, dagger, values)
            _store(result, at(out, offset), chunk)


@kernel
def pack_sites(
    start: int, stop: int, out: Array, source: Array, rows: Array, directions: Array, dagger: bool
) -> None:
    vectors = out.shape[2]
    for index in range(start, stop):
        if not 0 <= rows[index] < len(source):
            raise IndexError("a listed site lies outside the source")
        sign = 1.0 if (directions[index] >= 4) != dagger else -1.0
        for vector in range(0, vectors, width(out)):
            chunk = (vectors, vectors - vector)
            spinor = at(source, 12 * rows[index] * vectors + vector)
            half = _project(spinor, directions[index] & 3, sign, chunk)
            _store(half, at(out, 6 * index * vectors + vector), chunk)
