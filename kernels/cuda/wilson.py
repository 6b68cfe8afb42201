"""The `WilsonKernels` part of the CUDA back end."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from mgsetup.kernels.cuda.gauge import PRODUCT_FLOPS, link_array_arguments
from mgsetup.kernels.cuda.launcher import PRECISION_CODES, Cost, cover
from mgsetup.kernels.cuda.memory import REAL_TYPES, delivery_arguments
from mgsetup.kernels.cuda.products import NO_TERM, CudaProducts, added_arguments, also_read
from mgsetup.kernels.records import (
    Array,
    Delivery,
    Field,
    HostArray,
    LinkSites,
    Neighbours,
    Packer,
    Precision,
    complex_type,
)
from mgsetup.kernels.wilson import SPINOR, HopForm, HopLinks, RoughHop, SiteTerm

NO_BLOCKS, HERMITIAN, GENERAL = range(3)
UNCOUPLED = -1
GROUP = 16
"""Sites whose links or blocks are interleaved: see spin.cuh."""
BYTE = 3
LARGEST_BYTE = 126
TERM_SCALES = (80.0, 56.0, 32.0)
"""Of a term in 8 bits, which takes the first that its entries allow."""
HOP_FLOPS = 1320
TERM_FLOPS = 504
HOP_SHAPES = {
    "half": [(64, 8), (128, 4), (96, 5), (128, 3)],
    "single": [(64, 8), (128, 4), (128, 3)],
    "double": [(128, 2), (128, 3)],
}
"""(threads, resident blocks), which together set the registers that a thread may use."""


def term_kind(term: SiteTerm | None, prefix: str = "") -> dict[str, int]:
    blocks, shifted = NO_BLOCKS, term is not None and term.shift != 1
    if term and term.blocks is not None:
        blocks, shifted = HERMITIAN if term.hermitian else GENERAL, term.shift != 0
    return {f"{prefix}BLOCKS": blocks, f"{prefix}SHIFTED": shifted}


def _parts(number: complex) -> tuple[float, float]:
    return float(number.real), float(number.imag)


def term_arguments(term: SiteTerm | None) -> tuple[Any, ...]:
    if term is None:
        return NO_TERM
    if term.coupling is None:
        return term.blocks, *_parts(term.shift)
    own, other, first_odd, factor = term.coupling
    numbers = np.column_stack([own + term.shift, other]).ravel().tolist()
    return term.blocks, factor and factor.blocks, first_odd, *chain(*map(_parts, numbers))


def _factor_kind(term: SiteTerm | None) -> int:
    return term_kind(term.coupling.factor)["BLOCKS"] if term and term.coupling else UNCOUPLED


def _blocks_read(*terms: SiteTerm | None) -> list[Array]:
    factors = [term.coupling.factor for term in terms if term and term.coupling]
    return [term.blocks for term in (*terms, *factors) if term and term.blocks is not None]


def _site_bytes(array: Array | None) -> int:
    """Of links or blocks."""
    return 0 if array is None else int(4 * array.shape[1] * array.itemsize)


class CudaWilson(CudaProducts):
    def _grouped(self, sites: int, quads: int, precision: Precision) -> Array:
        out = self.empty((-(-sites // GROUP), quads, GROUP, 4), REAL_TYPES[precision])
        if sites % GROUP:
            self.device.zero(out[-1])
        return out

    def hop_links(
        self, sites: LinkSites, factors: HostArray, precision: Precision, compress: bool
    ) -> HopLinks:
        count, factors = len(sites.positions), np.asarray(factors, np.complex128)
        out = self._grouped(count, 12 if compress else 20, precision)
        is_unit, has_units = self.empty((count,), np.uint8), self._new_flag()
        self.launch(
            "hop_links",
            {"MATRIX": PRECISION_CODES[precision], "COMPRESSED": compress},
            (out, is_unit, has_units, sites.links.data, *sites[2:], self.to_device(factors), count),
            cover(4 * count),
            Cost(216 * count, out.nbytes + 576 * count),
        )
        temporal = is_unit if self.to_host(has_units)[0] else None, complex(factors[3, 0])
        if not compress:
            return HopLinks(out, precision, None, *temporal)
        # The rows of cU give conj(c)² times U's third row.
        third_row = (factors / factors.conj() ** 2).astype(complex_type(precision))
        return HopLinks(out, precision, self.to_device(third_row), *temporal)

    def clover(self, sites: LinkSites, csw: Sequence[float], rho: float, on: range) -> SiteTerm:
        links, volume, positions, _ = sites
        out = self._grouped(volume, 18, "double")
        numbers = (volume, on.start, on.stop, float(rho), *map(float, csw))
        arguments = (out, positions, *numbers, *link_array_arguments(links))
        cost = Cost(72 * PRODUCT_FLOPS * volume, 2 * out.nbytes)
        self.launch("clover", {}, arguments, cover(6 * volume, 6 * 32), cost)
        return SiteTerm(out, True, "double")

    def term_polynomial(
        self,
        term: SiteTerm,
        coefficients: Sequence[float],
        weights: tuple[Array, Array] | None = None,
    ) -> SiteTerm:
        arguments = term_arguments(term)
        volume, degree = len(arguments[0]) * GROUP, len(coefficients) - 1
        out = self._grouped(volume, 18, "double")
        tables = self.to_device(np.array(coefficients, np.float64)), *(weights or (None, None))
        self.launch(
            "term_polynomial",
            {},
            (out, *tables, volume, len(weights[0]) if weights else 0, degree, *arguments),
            cover(2 * volume),
            Cost(6 * degree * TERM_FLOPS * volume, 2 * out.nbytes),
        )
        return SiteTerm(out, True, "double")

    def convert_term(self, term: SiteTerm, precision: Precision, inverse: bool) -> SiteTerm:
        hermitian = not inverse or term.shift.imag == 0
        arguments = term_arguments(term)
        volume, singular = len(arguments[0]) * GROUP, self._new_flag()
        out = self._grouped(volume, 18 if hermitian else 36, precision)
        constants = {
            "MATRIX": PRECISION_CODES[precision],
            "BLOCKS": HERMITIAN if hermitian else GENERAL,
            "INVERSE": inverse,
        }
        cost = Cost(inverse * 16 * 6**3 * volume, out.nbytes + 576 * volume)
        self.launch(
            "convert_term", constants, (out, singular, volume, *arguments), cover(2 * volume), cost
        )
        if self.to_host(singular)[0]:
            raise ZeroDivisionError("the site term is singular")
        return SiteTerm(out, hermitian, precision, 0j if inverse else term.shift)

    def general_term(
        self, term: SiteTerm, precision: Precision, inverse: bool, more: complex, on: range
    ) -> SiteTerm:
        arguments = term_arguments(term)
        volume, singular = len(arguments[0]) * GROUP, self._new_flag()
        out = self._grouped(volume, 36, precision)
        self.launch(
            "general_term",
            {"MATRIX": PRECISION_CODES[precision], "INVERSE": inverse},
            (out, singular, volume, *arguments, on.start, on.stop, *_parts(more)),
            cover(2 * volume),
            Cost(inverse * 16 * 6**3 * volume, out.nbytes + 576 * volume),
        )
        if self.to_host(singular)[0]:
            raise ZeroDivisionError("the site term is singular")
        return SiteTerm(out, False, precision)

    def _in_bytes(self, halves: Array, scale: float, period: int = 0) -> Array | None:
        out, overflow = self.empty(halves.shape, np.uint8), self._new_flag()
        arguments, cost = (out, overflow, halves, out.size // 4, scale), Cost(0, 3 * out.size)
        self.launch("to_bytes", {"PERIOD": period}, arguments, cover(out.size // 4, 256), cost)
        return None if self.to_host(overflow)[0] else out

    def rough_hop(self, links: HopLinks, largest: float, after: SiteTerm) -> RoughHop | None:
        link_scale, third_row = LARGEST_BYTE / largest, links.third_row
        if after.coupling or third_row is None:
            return None
        if (data := self._in_bytes(links.data, link_scale, links.data.shape[1] // 4)) is None:
            return None
        third_row = self.to_device(self.to_host(third_row) / np.float32(link_scale))
        links = replace(links, data=data, third_row=third_row, unit=link_scale * links.unit)
        if after.blocks is None:
            return RoughHop(links, after, 1 / link_scale)
        for scale in TERM_SCALES:
            if (blocks := self._in_bytes(after.blocks, scale)) is not None:
                after = replace(after, blocks=blocks, shift=scale * after.shift)
                return RoughHop(links, after, 1 / (link_scale * scale))
        return None

    def apply_term(self, out: Field, source: Field, term: SiteTerm, dagger: bool) -> None:
        count, lanes = len(out.sites), out.data.shape[2]
        constants = term_kind(term) | {"DAGGER": dagger, "FIELD": PRECISION_CODES[out.precision]}
        constants["MATRIX"] = PRECISION_CODES[term.precision]
        flavours = out.components // SPINOR
        constants |= {"FLAVOURS": flavours, "FACTOR": _factor_kind(term)}
        moved = 2 * out.data.nbytes + count * sum(map(_site_bytes, _blocks_read(term)))
        self.launch(
            "site_term",
            constants,
            (out.data, source.data, count, lanes, out.sites.start, *term_arguments(term)),
            cover(count * lanes * flavours),
            Cost(TERM_FLOPS * count * out.vectors * flavours, moved),
        )

    def spinor_packer(self, source: Field, dagger: bool) -> Packer:
        data, flavours = source.data, source.components // SPINOR

        def pack(out: Array, delivery: Delivery) -> None:
            count, lanes = len(delivery.table), data.shape[2]
            quads = 3 * flavours * count * lanes
            quad_bytes = data.shape[3] * data.itemsize
            self.launch(
                "wilson_pack",
                {"FIELD": PRECISION_CODES[source.precision], "DAGGER": dagger, "SPINORS": flavours},
                (*delivery_arguments(out, delivery), data, lanes, source.sites.start),
                cover(quads, 256),
                Cost(source.components * count * source.vectors, 3 * quads * quad_bytes),
            )

        return Packer((3 * flavours, *data.shape[2:]), data.dtype, pack)

    def wilson_hop(
        self, out: Field, source: Field, links: HopLinks, neighbours: Neighbours, form: HopForm
    ) -> None:
        scale, dagger, after, diagonal, plus, adjoint_last = form
        count = len(out.sites if neighbours.sites is None else neighbours.sites)
        lanes, flavours = out.data.shape[2], out.components // SPINOR
        weight, term, local = diagonal or (0, None, None)
        constants = {
            "FIELD": PRECISION_CODES[out.precision],
            "MATRIX": BYTE if links.data.itemsize == 1 else PRECISION_CODES[links.precision],
            "LANES": lanes,
            "DAGGER": dagger,
            "COMPRESSED": links.third_row is not None,
            "LISTED": neighbours.sites is not None,
            "GHOSTS": neighbours.ghost is not None,
            "TEMPORAL": links.is_unit is not None,
            "PLUS": len(plus),
            **term_kind(after, "AFTER_"),
            "DIAGONAL": diagonal is not None,
            **term_kind(term, "DIAGONAL_"),
            "ADJOINT_LAST": adjoint_last,
            "FLAVOURS": flavours,
            "AFTER_FACTOR": _factor_kind(after),
            "DIAGONAL_FACTOR": _factor_kind(term),
        }
        arguments = (
            *(out.data, source.data, neighbours.ghost, neighbours.table, neighbours.sites),
            *(links.data, links.third_row, count, out.sites.start, source.sites.start),
            *(neighbours.first_ghost, len(neighbours.table), float(scale)),
            *term_arguments(after),
            *term_arguments(term),
            *(local and local.data, float(weight)),
            *added_arguments(plus),
            *(links.is_unit, *_parts(links.unit)),
        )
        added = [*plus, (weight, local)] if local else plus
        terms, vectors = _blocks_read(after, term), out.vectors * flavours
        spinors = (2 + len(added)) * 24 * vectors * out.data.itemsize
        flops = HOP_FLOPS + (len(terms) + adjoint_last) * TERM_FLOPS + 48 * len(added)
        self.launch(
            "wilson_hop",
            constants,
            arguments,
            lambda: [
                cover(count * lanes * flavours, threads, THREADS=threads, RESIDENT_BLOCKS=resident)
                for threads, resident in HOP_SHAPES[out.precision]
            ],
            Cost(
                count * vectors * flops,
                count * (spinors + 2 * _site_bytes(links.data) + sum(map(_site_bytes, terms))),
                f"{out.precision}/{8 * links.data.itemsize} bits ×{out.vectors} +{len(added)}"
                + " doublet" * (flavours - 1),
            ),
            count,
            also_read(out, added),
        )
