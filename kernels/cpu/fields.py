"""Linear algebra on batches. A field's data is complex (sites, components, vectors)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mgsetup.kernels.cpu.jit import kernel
from mgsetup.kernels.cpu.memory import CpuMemory
from mgsetup.kernels.cpu.pointers import at, from_address
from mgsetup.kernels.cpu.randomness import as_key, draw, fraction
from mgsetup.kernels.cpu.tiles import add_lanewise, load, store, width, zeros
from mgsetup.kernels.records import Array, Field, HostArray, Precision, Terms, complex_type

# Elementwise kernels see a field as flat. Its vectors repeat with a period that is a whole number
# of registers, so that a batch of any size fills every lane.
WIDEST_REGISTER = 8
# Periods whose products are summed in registers while they are in the cache.
STRIP = 32
# A sum is split in at most this many parts, whatever the number of threads.
PARTIAL_SUMS = 64
# What streaming one number through memory costs, in the operations that `_spread` counts.
STREAM_COST = 3
MOST_TERMS = 3


@kernel
def _noise(
    start: int, stop: int, out: Array, sites: Array, key: Any, first_vector: int, offset: float
) -> None:
    for row in range(start, stop):
        site_key = draw(key, sites[row])
        for component in range(out.shape[1]):
            for vector in range(out.shape[2]):
                bits = draw(site_key, ((first_vector + vector) << 32) + component + 1)
                real, imaginary = fraction(bits, 40, 24), fraction(bits, 16, 24)
                out[row, component, vector] = complex(offset + real, offset + imaginary)


@kernel
def _combine(start: int, stop: int, out: Array, weights: Array, like: Array, fields: Array) -> None:
    period = weights.shape[1]
    blank = zeros(weights, 1)
    for base in range(start * period, stop * period, period):
        length = min(period, out.size - base)
        for phase in range(0, length, width(weights)):
            lanes = length - phase
            total = blank
            for term in range(len(fields)):
                weight = load(blank, at(weights, term * period + phase), 0, 1, lanes)
                values = load(
                    blank, at(from_address(like, fields[term]), base + phase), 0, 1, lanes
                )
                total = add_lanewise(total, weight, False, values)
            store(total, at(out, base + phase), 0, 1, lanes)


@kernel
def _dots(
    start: int,
    stop: int,
    sums: Array,
    span: int,
    left_like: Array,
    lefts: Array,
    right_like: Array,
    rights: Array,
) -> None:
    period = sums.shape[3]
    blank = zeros(sums, 1)
    for base in range(start * span, min(stop * span, left_like.size), STRIP * period):
        end = min(base + STRIP * period, left_like.size)
        for pair in range(len(lefts) * len(rights)):
            left = from_address(left_like, lefts[pair // len(rights)])
            right = from_address(right_like, rights[pair % len(rights)])
            partial = at(sums, (base // span * len(lefts) * len(rights) + pair) * period)
            for phase in range(0, period, width(sums)):
                total = load(blank, at(partial, phase), 0, 1, width(sums))
                for index in range(base + phase, end, period):
                    factors = load(blank, at(left, index), 0, 1, end - index)
                    values = load(blank, at(right, index), 0, 1, end - index)
                    total = add_lanewise(total, factors, True, values)
                store(total, at(partial, phase), 0, 1, width(sums))


def require_alike(shape: tuple[int, ...], dtype: Any, *arrays: Array) -> None:
    """Kernels work on raw pointers, so a mismatch would read or write out of bounds."""
    for array in arrays:
        if array.shape != shape or array.dtype != dtype or not array.flags.c_contiguous:
            raise ValueError(
                f"expected contiguous {np.dtype(dtype)} {shape}, got {array.dtype} {array.shape}"
            )


def added_terms(out: Field, plus: Terms, most: int = MOST_TERMS) -> tuple[Array, tuple[Array, ...]]:
    """The weights, and the fields padded to a fixed number so that one kernel takes them all."""
    fields = tuple(field.part(out.sites).data for _, field in plus)
    require_alike(out.data.shape, out.data.dtype, *fields)
    weights = np.array([weight for weight, _ in plus], np.float64)
    return weights, fields + (out.data,) * (most - len(fields))


def _addresses(fields: Sequence[Field], shape: tuple[int, ...]) -> Array:
    require_alike(shape, fields[0].data.dtype, *(field.data for field in fields))
    return np.array([field.data.ctypes.data for field in fields], np.uintp)


def _held(field: Field, sites: Array) -> tuple[Array | slice, Array]:
    """Which of the listed sites the field has, and their rows."""
    rows = sites - field.sites.start
    held = (rows >= 0) & (rows < len(field.sites))
    return (slice(None), rows) if held.all() else (held, rows[held])


class CpuFields(CpuMemory):
    def field(self, sites: range, components: int, vectors: int, precision: Precision) -> Field:
        data = self.empty((len(sites), components, vectors), complex_type(precision))
        return Field(data, sites, components, vectors, precision)

    def zero(self, out: Field) -> None:
        out.data.view(np.uint8).fill(0)

    def load(self, out: Field, values: Array, sites: Array) -> None:
        held, rows = _held(out, sites)
        out.data[rows] = values[held].swapaxes(1, 2)

    def unload(self, source: Field, sites: Array) -> Array:
        held, rows = _held(source, sites)
        values = np.zeros((len(sites), source.vectors, source.components), source.data.dtype)
        values[held] = source.data[rows].swapaxes(1, 2)
        return values

    def copy(self, out: Field, source: Field, *, out_start: int = 0, source_start: int = 0) -> None:
        count = min(out.vectors - out_start, source.vectors - source_start)
        values = source.data[..., source_start : source_start + count]
        out.data[..., out_start : out_start + count] = values

    def noise(
        self, out: Field, global_sites: Array, key: int, first_vector: int, offset: float
    ) -> None:
        sites = global_sites[out.sites.start : out.sites.stop]
        require_alike((len(out.sites),), np.int64, sites)
        arguments = (out.data, sites, as_key(key), first_vector, float(offset))
        self._spread(_noise, len(sites), 10 * out.components * out.vectors, *arguments)

    def combine(self, out: Field, weights: HostArray, fields: Sequence[Field]) -> None:
        like, last = fields[0].data, fields[-1]
        if last.precision != fields[0].precision:
            fields = [*fields[:-1], replace(fields[0], data=last.data.astype(like.dtype))]
        period = math.lcm(out.vectors, WIDEST_REGISTER)
        repeats = (len(fields), period // out.vectors, out.vectors)
        repeated = np.empty(repeats, np.promote_types(out.data.dtype, like.dtype))
        repeated[:] = np.asarray(weights)[:, None]
        addresses = _addresses(fields, out.data.shape)
        arguments = (out.data, repeated.reshape(-1, period), like, addresses)
        cost = STREAM_COST * period * (len(fields) + 1)
        self._spread(_combine, -(-like.size // period), cost, *arguments)

    def dots(self, lefts: Sequence[Field], rights: Sequence[Field]) -> HostArray:
        like, vectors = lefts[0].data, lefts[0].vectors
        period = math.lcm(vectors, WIDEST_REGISTER)
        span = STRIP * period * (like.size // (STRIP * period * PARTIAL_SUMS) + 1)
        sums = np.zeros((-(-like.size // span), len(lefts), len(rights), period), np.complex128)
        left = (like, _addresses(lefts, like.shape))
        right = (rights[0].data, _addresses(rights, like.shape))
        cost = 2 * STREAM_COST * span * len(lefts) * len(rights)
        self._spread(_dots, len(sums), cost, sums, span, *left, *right)
        by_vector = sums.sum(axis=0).reshape(len(lefts), len(rights), -1, vectors)
        return np.asarray(by_vector.sum(axis=2))
