"""Launches long sums of products on the tensor cores, and lays them out. See long_product.cu."""

from enum import IntEnum
from functools import cache

from mgsetup.kernels.cuda.launcher import Cost, Shape
from mgsetup.kernels.cuda.products import (
    TILE,
    WARP,
    CudaProducts,
    added_arguments,
    even_split,
    matrix_code,
)
from mgsetup.kernels.records import Array, Neighbours, Terms

MOST_TILES = 18
"""Of a warp, which keeps them in registers."""
BLOCK_PIECES = 96
"""The static shared memory of a block, in the 512 bytes that a warp copies at once."""
MOST_STAGES = 4
BUSY_BLOCKS = 200
"""With fewer, part of a GPU would idle."""


class Sum(IntEnum):
    STENCIL = 0
    RESTRICT = 1
    GRAM = 2


class Rounding(IntEnum):
    """Of the right side. Both keep 11 bits, but the faster one needs entries of order one."""

    EXACT = 0
    TO_TF32 = 1
    TO_HALF = 2


@cache
def _layout(jobs: int, rows: int, lanes: int, is_half: bool, is_square: bool) -> Shape:
    """The shape of one job. The order of its sum depends on `lanes` and `is_square` alone."""
    row_tiles, lane_tiles = -(-rows // TILE), -(-lanes // TILE)
    across = even_split(lane_tiles, 4)
    down = even_split(row_tiles, min(8, MOST_TILES // across))
    teams, row_warps, lane_warps = 4, 1, 1
    hermitian = is_square and across == lane_tiles
    if across < lane_tiles:
        teams, lane_warps = 1, even_split(-(-lane_tiles // across), 4)
        row_warps = even_split(-(-row_tiles // down), 8 // lane_warps)

    def patches() -> int:
        return -(-row_tiles // (down * row_warps)) * -(-lane_tiles // (across * lane_warps))

    while not hermitian and down > 2 and jobs * patches() < BUSY_BLOCKS:
        down = even_split(row_tiles, -(-down // 2))
    left_pieces = 0 if hermitian else -(-down * row_warps // (1 + is_half))
    pieces = teams * (left_pieces + across * lane_warps)
    warps = teams * row_warps * lane_warps
    constants = {
        "HERMITIAN": hermitian,
        "TEAMS": teams,
        "ROW_WARPS": row_warps,
        "LANE_WARPS": lane_warps,
        "ROW_TILES": down,
        "LANE_TILES": across,
        "STAGES": min(MOST_STAGES, BLOCK_PIECES // pieces),
    }
    return Shape(patches(), warps * WARP, constants)


class CudaLongProducts(CudaProducts):
    def _long_product(
        self,
        mode: Sum,
        arrays: tuple[Array, Array, Array],
        *,
        results: int,
        terms: int,
        k_quads: int,
        rounding: Rounding = Rounding.EXACT,
        reach: Neighbours | None = None,
        firsts: tuple[int, int, int] = (0, 0, 0),
        extent: int = 0,
        scale: float = 1,
        plus: Terms = (),
    ) -> None:
        """`arrays` and `firsts` are out, left and right. `out` holds so many `results`."""
        _, left, right = arrays
        reach = reach or Neighbours(None)
        rows, lanes = left.shape[-2], right.shape[-2]
        jobs = results if reach.sites is None else len(reach.sites)
        job = _layout(results, rows, lanes, left.itemsize == 2, left is right)
        constants = {
            "MODE": mode,
            "MATRIX": matrix_code(left),
            "ROUNDING": rounding,
            "TERMS": terms,
            "K_QUADS": k_quads,
            "LANES": lanes,
            "LEFT_LANES": rows,
            **job.constants,
        }
        pointers = (*arrays, reach.ghost, reach.table, reach.sites)
        entries = 2 * jobs * terms * k_quads * rows
        moved = 2 * entries * left.itemsize + 8 * jobs * rows * lanes * (1 + len(plus))
        self.launch(
            "long_product",
            constants,
            (*pointers, *firsts, reach.first_ghost, extent, float(scale), *added_arguments(plus)),
            Shape(jobs * job.blocks, job.threads),
            Cost(
                8 * entries * lanes,
                moved + (right is not left) * right.nbytes,
                f"{mode.name.lower()} {jobs}×{rows}×{lanes}",
                tensor_cores=True,
            ),
        )
