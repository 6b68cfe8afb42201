"""The `FieldKernels` part of the CUDA back end."""

from collections.abc import Sequence
from functools import cache
from math import prod

import numpy as np

from mgsetup.kernels.cuda.launcher import PRECISION_CODES, Cost, Shape, cover
from mgsetup.kernels.cuda.memory import REAL_TYPES, CudaMemory, signed
from mgsetup.kernels.records import Array, Field, HostArray, Precision, complex_type, half_quads
from mgsetup.kernels.staggered import COLOURS

MOST_THREADS = 256
"""Of a block, which holds whole rows. So this is also the most vectors in a field."""
MOST_FIELDS = 34
ROWS_PER_THREAD = 4
MOST_CHUNKS = 1024
"""Of an inner product. Fixed, so that the order of the sum is the same on every device."""
HALF_COLOURS = 4
"""See field_access.cuh."""


def _quads(field: Field) -> int:
    return 2 * half_quads(field.components)


def _rows(field: Field) -> int:
    return len(field.sites) * _quads(field)


def _by_rows(rows: int, vectors: int, rows_per_thread: int = 1) -> Shape:
    groups = MOST_THREADS // vectors
    return Shape(-(-rows // (groups * rows_per_thread)), groups * vectors)


def _layout(field: Field) -> int:
    return HALF_COLOURS if field.data.shape[1] == COLOURS else PRECISION_CODES[field.precision]


def _layouts(out: Field, source: Field) -> dict[str, int]:
    return {"OUT": _layout(out), "IN": _layout(source)}


def _pointers(fields: Sequence[Field]) -> list[Array | None]:
    if len(fields) > MOST_FIELDS:
        raise ValueError(f"a kernel takes at most {MOST_FIELDS} fields")
    return [field.data for field in fields] + [None] * (MOST_FIELDS - len(fields))


@cache
def _below_diagonal(size: int) -> HostArray:
    return np.tri(size, k=-1, dtype=bool)[..., None]


class CudaFields(CudaMemory):
    def field(self, sites: range, components: int, vectors: int, precision: Precision) -> Field:
        if vectors > MOST_THREADS:
            raise ValueError(f"a field on the GPU holds at most {MOST_THREADS} vectors")
        rows, lanes, reals = 2 * half_quads(components), vectors, 4
        if precision == "half":
            lanes = (vectors + 1) // 2
            rows, reals = (COLOURS, 4) if components == COLOURS else (rows, 8)
        data = self.empty((len(sites), rows, lanes, reals), REAL_TYPES[precision])
        if rows * lanes * reals > 2 * components * vectors:
            self.device.zero(data)
        return Field(data, sites, components, vectors, precision)

    def zero(self, out: Field) -> None:
        self.device.zero(out.data)

    def _move_listed(
        self, kernel: str, constants: dict[str, int], field: Field, values: Array, sites: Array
    ) -> None:
        quads = _quads(field)
        sizes = (len(sites) * quads, field.vectors, field.components, quads)
        arguments = (field.data, values, sites, *sizes, field.sites.start, len(field.sites))
        shape, cost = _by_rows(*sizes[:2]), Cost(0, 2 * values.nbytes)
        self.launch(f"field_moves.{kernel}", constants, arguments, shape, cost)

    def load(self, out: Field, values: Array, sites: Array) -> None:
        given: Precision = "double" if values.dtype == np.complex128 else "single"
        constants = {"OUT": _layout(out), "IN": PRECISION_CODES[given]}
        self._move_listed("load_sites", constants, out, values, sites)

    def unload(self, source: Field, sites: Array) -> Array:
        shape = (len(sites), source.vectors, source.components)
        values = self.empty(shape, complex_type(source.precision))
        self._move_listed("unload_sites", _layouts(source, source), source, values, sites)
        return values

    def copy(self, out: Field, source: Field, *, out_start: int = 0, source_start: int = 0) -> None:
        rows, count = _rows(out), min(out.vectors - out_start, source.vectors - source_start)
        windows = (out.vectors, out_start, source.vectors, source_start)
        self.launch(
            "field_moves.copy_vectors",
            _layouts(out, source),
            (out.data, source.data, rows, count, *windows),
            _by_rows(rows, count),
            Cost(0, 4 * rows * count * (out.data.itemsize + source.data.itemsize)),
        )

    def noise(
        self, out: Field, global_sites: Array, key: int, first_vector: int, offset: float
    ) -> None:
        sizes = (len(out.sites), out.vectors, out.components, _quads(out))
        stream = (out.sites.start, first_vector, signed(key), float(offset))
        self.launch(
            "field_moves.fill_noise",
            _layouts(out, out),
            (out.data, global_sites, *sizes, *stream),
            _by_rows(*sizes[:2]),
            Cost(0, out.data.nbytes),
        )

    def combine(self, out: Field, weights: HostArray, fields: Sequence[Field]) -> None:
        constants = _layouts(out, fields[0]) | {"LAST": _layout(fields[-1])}
        constants.update(MOST_FIELDS=MOST_FIELDS, ROWS_PER_THREAD=ROWS_PER_THREAD)
        rows, count, weights = _rows(out), len(fields), np.ascontiguousarray(weights, np.complex128)
        # An upload waits for the device, which would then wait for the host.
        on_device = self.to_device(weights) if weights.size > MOST_FIELDS else None
        few = weights.ravel()[:MOST_FIELDS].tobytes().ljust(16 * MOST_FIELDS, b"\0")
        self.launch(
            "combine",
            constants,
            (out.data, on_device, rows, out.vectors, count, *_pointers(fields), few),
            _by_rows(rows, out.vectors, ROWS_PER_THREAD),
            Cost(16 * count * rows * out.vectors, out.data.nbytes + count * fields[0].data.nbytes),
        )

    def dots(self, lefts: Sequence[Field], rights: Sequence[Field]) -> HostArray:
        first, counts = lefts[0], (len(lefts), len(rights))
        rows, vectors = _rows(first), first.vectors
        hermitian = counts[0] > 3 and list(lefts) == list(rights)
        tile = (min(counts[0], 3), min(counts[1], 3))
        tiles = -(-counts[0] // tile[0]) * -(-counts[1] // tile[1])
        shape = _by_rows(rows, vectors, 2 * ROWS_PER_THREAD)
        chunks = max(1, min(shape.blocks, MOST_CHUNKS))
        partials = self.empty((chunks, *counts, vectors, 2), np.float64)
        constants = {
            "IN": _layout(first),
            "LEFT_TILE": tile[0],
            "RIGHT_TILE": tile[1],
            "MOST_FIELDS": MOST_FIELDS,
            "MOST_THREADS": MOST_THREADS,
        }
        sizes = (rows, vectors, chunks, *counts, hermitian)
        self.launch(
            "dots",
            constants,
            (partials, *sizes, *_pointers(lefts), *_pointers(rights)),
            Shape(chunks * tiles, shape.threads),
            Cost(16 * prod(counts) * rows * vectors, len({*lefts, *rights}) * first.data.nbytes),
        )
        products = self._column_sums(partials).view(np.complex128)[..., 0]
        if hermitian:
            return np.where(_below_diagonal(counts[0]), products.swapaxes(0, 1).conj(), products)
        return products

    def _column_sums(self, partials: Array) -> HostArray:
        """The sum over axis 0 of a real array, in double precision on the host."""
        if len(partials) <= 8:
            return np.asarray(self.to_host(partials).sum(axis=0, dtype=np.float64))
        sums = self.empty(partials.shape[1:], np.float64)
        precision = PRECISION_CODES["double" if partials.dtype == np.float64 else "single"]
        self.launch(
            "column_sums",
            {"IN": precision, "COLUMNS_PER_BLOCK": 8, "GROUPS": 64},
            (sums, partials, len(partials), sums.size),
            cover(sums.size * 64, 8 * 64),
            Cost(partials.size, partials.nbytes),
        )
        return self.to_host(sums)
