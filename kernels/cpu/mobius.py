"""The domain-wall hop and its fifth dimension. A chain's data is complex128 (chirality, k, 4)."""

import numpy as np

from mgsetup.kernels.cpu.fields import CpuFields, added_terms, require_alike
from mgsetup.kernels.cpu.hop import hop_spinors
from mgsetup.kernels.cpu.jit import allocating_kernel, helper, inlined, kernel
from mgsetup.kernels.cpu.neighbours import Source, source_of, written_sites
from mgsetup.kernels.cpu.pointers import Pointer, at
from mgsetup.kernels.cpu.tiles import Tile, load, store, times_i, width, zeros
from mgsetup.kernels.cpu.wilson import HOP_COST, TERM_COST
from mgsetup.kernels.mobius import MOST_ADDED, Chain, MobiusForm
from mgsetup.kernels.records import Array, Field, HostArray, Neighbours, Precision
from mgsetup.kernels.wilson import SPINOR, HopLinks

CARRY, OWN, BEFORE, LAST = range(4)
NO_CHAIN = np.empty((2, 0, 4), np.complex128)


@inlined
def _times(number: complex, tile: Tile) -> Tile:
    return number.real * tile + times_i(number.imag, tile)


@inlined
def _forward(
    out: Pointer, source: Pointer, steps: Pointer, slices: int, stride: int, run: tuple[int, int]
) -> None:
    """`run` is the distance of a tile's three rows, and their lanes in use."""
    (apart, lanes), blank = run, zeros(out, 3)
    last = blank
    for k in range(slices):
        last = load(blank, at(source, k * stride), apart, 3, lanes) + _times(
            steps[4 * k + CARRY], last
        )
        store(last, at(out, k * stride), apart, 3, lanes)
    before = blank
    for k in range(slices):
        own = load(blank, at(out, k * stride), apart, 3, lanes)
        total = _times(steps[4 * k + LAST], last) + _times(steps[4 * k + BEFORE], before)
        store(total + _times(steps[4 * k + OWN], own), at(out, k * stride), apart, 3, lanes)
        before = own


@inlined
def _adjoint(
    out: Pointer, source: Pointer, steps: Pointer, slices: int, stride: int, run: tuple[int, int]
) -> None:
    (apart, lanes), blank = run, zeros(out, 3)
    handed = blank
    for k in range(slices):
        given = load(blank, at(source, k * stride), apart, 3, lanes)
        handed = handed + _times(steps[4 * k + LAST].conjugate(), given)
    for k in range(slices - 1, -1, -1):
        given = load(blank, at(source, k * stride), apart, 3, lanes)
        total = handed + _times(steps[4 * k + OWN].conjugate(), given)
        store(total, at(out, k * stride), apart, 3, lanes)
        handed = _times(steps[4 * k + BEFORE].conjugate(), given)
        handed = handed + _times(steps[4 * k + CARRY].conjugate(), total)


@helper
def _chain_site(out: Pointer, source: Pointer, chain: Array, vectors: int, dagger: bool) -> None:
    """A chiral half of a slice is three rows of 2 · vectors numbers."""
    slices, row = chain.shape[1], 2 * vectors
    for chirality in range(2):
        steps, stride = at(chain, 4 * slices * chirality), 6 * row * (1 - 2 * chirality)
        for lane in range(0, row, width(out)):
            first, run = chirality * (6 * slices - 3) * row + lane, (row, row - lane)
            if dagger:
                _adjoint(at(out, first), at(source, first), steps, slices, stride, run)
            else:
                _forward(at(out, first), at(source, first), steps, slices, stride, run)


@kernel
def _chain_sites(
    start: int, stop: int, out: Array, source: Array, chain: Array, dagger: bool
) -> None:
    size = out.shape[1] * out.shape[2]
    for row in range(start, stop):
        _chain_site(at(out, row * size), at(source, row * size), chain, out.shape[2], dagger)


@allocating_kernel
def _hop_sites(
    start: int,
    stop: int,
    sites: Array,
    out: Array,
    also: Array,
    first_site: int,
    source: Source,
    links: Array,
    scale: float,
    dagger: bool,
    after: Array,
    plus: tuple[Array, tuple[Array, ...]],
) -> None:
    slices, vectors = out.shape[1] // 12, out.shape[2]
    weights, fields = plus
    work, blank = np.empty(12 * slices * vectors, out.dtype), zeros(out, 1)
    hopped, size = at(work, 0), len(work)
    for index in range(start, stop):
        hop_spinors(hopped, slices, source, links, sites[index], dagger)
        if after.size:
            _chain_site(hopped, hopped, after, vectors, dagger)
        first = (sites[index] - first_site) * size
        for k in range(0, size, width(out)):
            total = scale * load(blank, at(hopped, k), 0, 1, size - k)
            for added in range(len(weights)):
                values = load(blank, at(fields[added], first + k), 0, 1, size - k)
                total = total + weights[added] * values
            store(total, at(out, first + k), 0, 1, size - k)
        if len(also):
            _chain_site(at(also, first), at(out, first), after, vectors, not dagger)


def _numbers(chain: Chain, field: Field) -> Array:
    require_alike((2, field.components // SPINOR, 4), np.complex128, chain.data)
    return chain.data


def _cost(field: Field, per_vector: int) -> int:
    return per_vector * field.components // SPINOR * max(8, field.vectors)


class CpuMobius(CpuFields):
    def chain(self, numbers: HostArray, precision: Precision) -> Chain:
        return Chain(np.ascontiguousarray(numbers, np.complex128), not numbers.imag.any())

    def apply_chain(self, out: Field, source: Field, chain: Chain, dagger: bool) -> None:
        values = source.part(out.sites).data
        require_alike(out.data.shape, out.data.dtype, values)
        arguments = out.data, values, _numbers(chain, out), dagger
        self._spread(_chain_sites, len(values), _cost(out, TERM_COST), *arguments)

    def mobius_hop(
        self, out: Field, source: Field, links: HopLinks, neighbours: Neighbours, form: MobiusForm
    ) -> None:
        dtype, sites = links.data.dtype, written_sites(out.sites, neighbours)
        also = form.also.data if form.also else out.data[:0]
        require_alike(out.data.shape, dtype, out.data, *[also] * bool(form.also))
        require_alike((len(source.sites), out.components, out.vectors), dtype, source.data)
        target = sites, out.data, also, out.sites.start
        hop = source_of(source, neighbours, out.components // 2), links.data, float(form.scale)
        after = _numbers(form.after, out) if form.after else NO_CHAIN
        last = form.dagger, after, added_terms(out, form.plus, MOST_ADDED)
        self._spread(_hop_sites, len(sites), _cost(out, HOP_COST + TERM_COST), *target, *hop, *last)
