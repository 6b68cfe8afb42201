"""Launches batches of small products on the tensor cores."""

from enum import IntEnum
from typing import Any

import numpy as np

from mgsetup.kernels.cuda.fields import CudaFields
from mgsetup.kernels.cuda.launcher import PRECISION_CODES, Cost, Shape, cover
from mgsetup.kernels.records import (
    Array,
    Field,
    Matrices,
    Terms,
    half_quads,
)

WARP = 32
TILE = 8
MOST_TERMS = 3
NO_TERM = (None, 0.0, 0.0)


class Mode(IntEnum):
    DIAGONAL = 0
    MULTIPLY = 1
    PROLONG = 2
    ROTATE = 3


def added_arguments(plus: Terms, most: int = MOST_TERMS) -> list[Any]:
    arguments = [value for weight, field in plus for value in (field.data, float(weight))]
    return arguments + [None, 0.0] * (most - len(plus))


def also_read(out: Field, plus: Terms) -> Array | None:
    """`out`'s array if it is among the added fields, which cover the same sites."""
    return out.data if any(field.data is out.data for _, field in plus) else None


def matrix_code(data: Array) -> int:
    return PRECISION_CODES["half" if data.itemsize == 2 else "single"]


def even_split(tiles: int, most: int) -> int:
    """The tiles per warp, at most `most`, that leave the fewest idle."""
    return -(-tiles // -(-tiles // most))


def _product_shapes(jobs: int, rows: int, lanes: int, whole_rows: bool) -> list[Shape]:
    row_tiles, lane_tiles = -(-rows // TILE), -(-lanes // TILE)
    limits = [(3, 4), (6, 3), (2, 4), (1, 4)] if jobs > 1024 else [(1, 4), (2, 4), (3, 4)]
    shapes = {}
    for most_rows, most_lanes in limits:
        across = lane_tiles if whole_rows else even_split(lane_tiles, most_lanes)
        down = even_split(row_tiles, max(1, min(most_rows, 18 // across)))
        warps = jobs * -(-row_tiles // down) * -(-lane_tiles // across)
        unrolled = 2 if down * across > 9 else 3 if down * across > 3 else 6
        constants = {"ROW_TILES": down, "LANE_TILES": across, "UNROLLED_STEPS": unrolled}
        shapes[down, across] = cover(warps * WARP, 128, THREADS=128, **constants)
    return list(shapes.values())


class CudaProducts(CudaFields):
    def matrices(self, volume: int, slots: int, size: int) -> Matrices:
        quads = 2 * half_quads(size)
        data = self.empty((volume, slots, quads, 2 * quads, 4), np.float32)
        return Matrices(data, slots, size, "single")

    def _lowered(self, data: Array) -> Array:
        """Quads in 16 bits, with an even number of lanes."""
        lanes = data.shape[-2]
        out = self.empty((*data.shape[:-2], lanes + lanes % 2, 4), np.float16)
        self.launch(
            "matrix_moves.lower_quads",
            {"MATRIX": matrix_code(out)},
            (out, data, out.size // 8, lanes),
            cover(out.size // 8, 256),
            Cost(0, out.nbytes + data.nbytes),
        )
        return out

    def _product(
        self,
        mode: Mode,
        arrays: tuple[Array, Array, Array],
        *,
        jobs: int,
        out_quads: int,
        k_quads: int,
        out_items: int = 1,
        transposed: bool = False,
        conjugate: bool = False,
        aggregates: Array | None = None,
        firsts: tuple[int, int] = (0, 0),
        extent: int = 0,
        overwritten: Array | None = None,
    ) -> None:
        """See product.cu. `arrays` are out, left and right, and `firsts` of the first two."""
        _, left, right = arrays
        lanes, left_lanes = right.shape[-2], left.shape[-2]
        constants = {
            "MODE": mode,
            "MATRIX": matrix_code(left),
            "K_QUADS": k_quads,
            "OUT_ITEMS": out_items,
            "OUT_QUADS": out_quads,
            "LANES": lanes,
            "LEFT_LANES": left_lanes,
            "TRANSPOSED": transposed,
            "CONJUGATE": conjugate,
        }
        rows = 2 * out_items * out_quads
        entries = 2 * jobs * k_quads * rows
        moved = 2 * entries * left.itemsize + 8 * jobs * rows * lanes
        self.launch(
            "product",
            constants,
            (*arrays, aggregates, jobs, *firsts, extent),
            # Only a warp that owns whole rows can write them in place.
            lambda: _product_shapes(jobs, rows, lanes, mode in (Mode.PROLONG, Mode.ROTATE)),
            Cost(
                8 * entries * lanes,
                moved + right.nbytes,
                f"{mode.name.lower()} {jobs}×{rows}×{lanes}",
                tensor_cores=True,
            ),
            jobs,
            overwritten,
        )
