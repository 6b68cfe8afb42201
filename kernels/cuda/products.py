"""Launches batches of small products on the tensor cores."""

from enum import IntEnum
from typing import Any

import numpy as np

from mgsetup.kernels.cuda.fields import CudaFields, half_quads
from mgsetup.kernels.cuda.launcher import PRECISION_CODES, Cost, Shape, cover
from mgsetup.kernels.records import (
    Array,
    Field,
    Matrices,
    Neighbours,
    Terms,
)

WARP = 32
TILE = 8
MOST_TERMS = 3
NO_TERM = (None, 0.0, 0.0)


class Mode(IntEnum):
    STENCIL = 0
    DIAGONAL = 1
    MULTIPLY = 2
    RESTRICT = 3
    PROLONG = 4
    GRAM = 5
    ROTATE = 6


def added_arguments(plus: Terms, most: int = MOST_TERMS) -> list[Any]:
    arguments = [value for weight, field in plus for value in (field.data, float(weight))]
    return arguments + [None, 0.0] * (most - len(plus))


def also_read(out: Field, plus: Terms) -> Array | None:
    """`out`'s array if it is among the added fields, which cover the same sites."""
    return out.data if any(field.data is out.data for _, field in plus) else None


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

    def _product(
        self,
        mode: Mode,
        arrays: tuple[Array, Array, Array],
        *,
        jobs: int,
        out_quads: int,
        k_quads: int,
        terms: int = 1,
        out_items: int = 1,
        transposed: bool = False,
        conjugate: bool = False,
        rough: bool = False,
        table: Array | None = None,
        neighbours: Neighbours | None = None,
        firsts: tuple[int, int, int] = (0, 0, 0),
        extent: int = 0,
        scale: float = 1,
        plus: Terms = (),
        overwritten: Array | None = None,
    ) -> None:
        """See product.cu. `arrays` and `firsts` are out, left and right."""
        out, left, right = arrays
        ghost, sites = (neighbours.ghost, neighbours.sites) if neighbours else (None, None)
        lanes, left_lanes = right.shape[-2], left.shape[-2]
        constants = {
            "MODE": mode,
            "MATRIX": PRECISION_CODES["half" if left.itemsize == 2 else "single"],
            "TERMS": terms,
            "K_QUADS": k_quads,
            "OUT_ITEMS": out_items,
            "OUT_QUADS": out_quads,
            "LANES": lanes,
            "LEFT_LANES": left_lanes,
            "TRANSPOSED": transposed,
            "CONJUGATE": conjugate,
            "ROUGH": rough,
            "LISTED": sites is not None,
            "GHOSTS": ghost is not None,
            "PLUS": len(plus),
        }
        places = (jobs, *firsts, neighbours.first_ghost if neighbours else 0, extent)
        pointers = (out, left, right, ghost, table, sites)
        rows = 2 * out_items * out_quads
        entries = 2 * jobs * terms * k_quads * rows
        moved = 2 * entries * left.itemsize + 8 * jobs * rows * lanes * (1 + len(plus))
        self.launch(
            "product",
            constants,
            (*pointers, *places, float(scale), *added_arguments(plus)),
            # Only a warp that owns whole rows can write them in place.
            lambda: _product_shapes(jobs, rows, lanes, mode in (Mode.PROLONG, Mode.ROTATE)),
            Cost(
                8 * entries * lanes,
                moved + (right is not left) * right.nbytes,
                f"{mode.name.lower()} {jobs}×{rows}×{lanes}",
                tensor_cores=True,
            ),
            jobs,
            overwritten,
        )
