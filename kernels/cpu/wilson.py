"""The Wilson operator. Hop links are complex (sites and ghost sites, 4, 3, 3)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mgsetup.kernels.cpu.clover import LEAVES, clover_sites, spin_weights
from mgsetup.kernels.cpu.doublet import CoupledTerm, couple_sites, doublet_hop_sites
from mgsetup.kernels.cpu.fields import added_terms, require_alike
from mgsetup.kernels.cpu.gauge import link_data
from mgsetup.kernels.cpu.hop import Term, apply_sites, hop_sites, pack_sites
from mgsetup.kernels.cpu.neighbours import source_of, written_sites
from mgsetup.kernels.cpu.stencil import CpuStencil, invert_into
from mgsetup.kernels.cpu.su3 import PRODUCT_COST
from mgsetup.kernels.records import (
    Array,
    Delivery,
    Field,
    HostArray,
    LinkSites,
    Neighbours,
    Packer,
    Precision,
    Projected,
    Projection,
    complex_type,
)
from mgsetup.kernels.wilson import SPINOR, Coupling, HopForm, HopLinks, SiteTerm

IDENTITY = SiteTerm(None, True, "double", 1)
UNCOUPLED = Coupling(np.zeros((2, 2)), np.zeros(2), 0)
# Operations on one vector of one site, as `_spread` counts them.
HOP_COST = 150
TERM_COST = 50


def _plain(term: SiteTerm, field: Field) -> Term:
    """The term as kernels take it, once it is known to suit the field."""
    if term.blocks is None:
        return np.empty((0, 2, 6, 6), field.data.dtype), complex(term.shift)
    require_alike((field.sites.stop, 2, 6, 6), field.data.dtype, term.blocks[: field.sites.stop])
    return term.blocks, complex(term.shift)


def _coupled(term: SiteTerm, field: Field) -> CoupledTerm:
    own, other, first_odd, factor = term.coupling or UNCOUPLED
    numbers = np.column_stack([own + term.shift, other]).astype(np.complex128)
    return _plain(term, field)[0], numbers, first_odd, _plain(factor or IDENTITY, field)[0]


def _for_flavours(field: Field) -> tuple[Callable[..., Any], ...]:
    """The hop's kernel, the term's, and what makes a term fit for them."""
    if field.components == 2 * SPINOR:
        return doublet_hop_sites, couple_sites, _coupled
    return hop_sites, apply_sites, _plain


def _spinors(field: Field) -> int:
    """The components that the kernels take it to have."""
    return 2 * SPINOR if field.components == 2 * SPINOR else SPINOR


def _cost(field: Field, per_vector: int) -> int:
    """A register costs the same however few of its lanes are in use."""
    return (
        per_vector * field.components // SPINOR * max(8, field.vectors * field.data.itemsize // 8)
    )


class CpuWilson(CpuStencil):
    def hop_links(
        self, sites: LinkSites, factors: HostArray, precision: Precision, compress: bool
    ) -> HopLinks:
        # Links stay whole: rebuilding a row would cost a CPU more than reading it.
        links, _, positions, last_slice = sites
        out = self.empty((len(positions), 4, 3, 3), complex_type(precision))
        by_site, mu = links.data.reshape(-1, 4, 3, 3), np.arange(4)

        def scale(rows: slice) -> None:
            weights = np.asarray(factors)[mu, last_slice[rows, None] >> mu & 1]
            out[rows] = by_site[positions[rows]] * weights[..., None, None]

        self._spread_rows(scale, len(out), 2 * PRODUCT_COST)
        return HopLinks(out, precision)

    def clover(self, sites: LinkSites, csw: Sequence[float], rho: float, on: range) -> SiteTerm:
        blocks, diagonal = self.empty((sites.volume, 2, 6, 6), np.complex128), np.ones(sites.volume)
        diagonal[on.start : on.stop] += rho
        field = (link_data(sites.links.data), sites.positions, LEAVES, spin_weights(csw))
        self._spread(clover_sites, len(blocks), 90 * PRODUCT_COST, blocks, *field, diagonal)
        return SiteTerm(blocks, True, "double")

    def term_polynomial(
        self,
        term: SiteTerm,
        coefficients: Sequence[float],
        weights: tuple[Array, Array] | None = None,
    ) -> SiteTerm:
        blocks, unit = np.asarray(term.blocks), np.eye(6)
        out = self.empty(blocks.shape, np.complex128)

        def evaluate(rows: slice) -> None:
            matrix = blocks[rows] + term.shift * unit
            total = coefficients[-1] * unit
            for coefficient in coefficients[-2::-1]:
                total = matrix @ total + coefficient * unit
            if weights:
                scale, offset = (each[rows, None, None, None] for each in weights)
                total = scale * total + offset * unit
            out[rows] = total

        self._spread_rows(evaluate, len(out), 16 * len(coefficients) * PRODUCT_COST)
        return SiteTerm(out, True, "double")

    def convert_term(self, term: SiteTerm, precision: Precision, inverse: bool) -> SiteTerm:
        blocks, shift = np.asarray(term.blocks), complex(term.shift)
        if not inverse:
            converted = blocks.astype(complex_type(precision), copy=False)
            return SiteTerm(converted, term.hermitian, precision, shift)
        inverted = self.general_term(term, precision, True, 0j, range(0))
        return replace(inverted, hermitian=shift.imag == 0)

    def general_term(
        self, term: SiteTerm, precision: Precision, inverse: bool, more: complex, on: range
    ) -> SiteTerm:
        blocks = np.asarray(term.blocks)
        out = self.empty(blocks.shape, complex_type(precision))
        shifts = np.full(len(out), complex(term.shift))
        shifts[on.start : on.stop] += more

        def convert(rows: slice) -> None:
            by_chirality = np.stack([shifts[rows], shifts[rows].conj()], 1)
            shifted = blocks[rows] + by_chirality[..., None, None] * np.eye(6)
            (invert_into if inverse else np.copyto)(out[rows], shifted)

        self._spread_rows(convert, len(out), 50 * PRODUCT_COST)
        return SiteTerm(out, False, precision)

    def rough_hop(self, links: HopLinks, largest: float, after: SiteTerm) -> None:
        return None

    def apply_term(self, out: Field, source: Field, term: SiteTerm, dagger: bool) -> None:
        values = source.part(out.sites).data
        _, apply, prepared = _for_flavours(out)
        require_alike((len(values), _spinors(out), out.vectors), out.data.dtype, out.data, values)
        arguments = (out.data, out.sites.start, values, prepared(term, out), dagger)
        self._spread(apply, len(values), _cost(out, TERM_COST), *arguments)

    def spinor_packer(self, source: Field, dagger: bool) -> Packer:
        def pack(out: Array, delivery: Delivery) -> None:
            table, firsts = delivery.table, (delivery.first_row, source.sites.start)
            arguments = (out, source.data, table, *firsts, dagger)
            self._spread(pack_sites, len(table), _cost(source, TERM_COST), *arguments)

        return Packer((source.components // 2, source.vectors), source.data.dtype, pack)

    def wilson_hop(
        self, out: Field, source: Field, links: HopLinks, neighbours: Neighbours, form: HopForm
    ) -> None:
        weight, term, field = form.diagonal or (0.0, IDENTITY, out)
        values, sites = field.part(out.sites).data, written_sites(out.sites, neighbours)
        (kernel, _, prepared), dtype = _for_flavours(out), links.data.dtype
        require_alike((len(values), _spinors(out), out.vectors), dtype, out.data, values)
        require_alike((len(source.sites), out.components, out.vectors), dtype, source.data)
        target = sites, out.data, out.sites.start
        found = source_of(source, neighbours, out.components // 2)
        hop = found, links.data, float(form.scale), form.dagger
        terms = prepared(form.after or IDENTITY, out), (float(weight), prepared(term, out), values)
        last = added_terms(out, form.plus), form.adjoint_last
        self._spread(kernel, len(sites), _cost(out, HOP_COST), *target, *hop, *terms, *last)

    def wilson_galerkin(
        self, job: Projection, links: HopLinks, term: SiteTerm, preconditioned: bool
    ) -> Projected:
        basis = job.basis
        require_alike((len(basis.sites), SPINOR, basis.vectors), links.data.dtype, basis.data)
        return self._coarsen(job, links.data, _plain(term, basis), preconditioned, preconditioned)
