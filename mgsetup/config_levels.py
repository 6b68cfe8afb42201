"""Completes a set-up's levels from its lattice, and checks that they fit it."""

from collections.abc import Sequence
from math import prod

from mgsetup.config import Extents, Level, Method, Setup
from mgsetup.effort import STANDARD_TOLERANCE
from mgsetup.errors import InputError
from mgsetup.grid import as_dims, choose_grid, divide, spell
from mgsetup.kernels.records import SPINOR, Dims

USUAL_VECTORS = 24
FINE_SIDES = (4, 3, 2, 6, 5, 7)
COARSE_SIDES = (2, 3)
WORTH_COARSENING = (0, 256, 4096)
"""An automatic level is added while the lattice has more sites than this."""


class FullLevel(Level):
    """A level with nothing left to choose."""

    block: Extents
    vectors: int
    method: Method
    tolerance: float


def _side(extent: int, sides: Sequence[int]) -> int:
    """Even coarse extents come first, because they keep the even-odd form."""
    fitting = [side for side in sides if extent % side == 0]
    return min(fitting, key=lambda side: extent // side % 2, default=1)


def _block(dims: Dims, number: int) -> Dims:
    return as_dims(_side(extent, COARSE_SIDES if number else FINE_SIDES) for extent in dims)


def _automatic_levels(dims: Dims) -> list[Level]:
    levels: list[Level] = []
    for number, enough in enumerate(WORTH_COARSENING):
        block = _block(dims, number)
        if levels and (prod(dims) <= enough or prod(block) == 1):
            break
        levels.append(Level(block=block))
        dims = divide(dims, block, "block")
    return levels


def full_levels(setup: Setup, dims: Dims) -> list[FullLevel]:
    """The listed levels, completed; or automatic ones, if none is listed. Grids play no part."""
    levels, components = [], SPINOR
    for number, level in enumerate(setup.level or _automatic_levels(dims)):
        block = level.block or _block(dims, number)
        dims = divide(dims, block, f"level {number}'s block")
        capacity = prod(block) * components // 2
        vectors = level.vectors or min(USUAL_VECTORS, max(1, capacity // 2))
        if vectors > capacity:
            raise InputError(
                f"level {number}'s {spell(block)} block holds at most {capacity} vectors, "
                f"not {vectors}"
            )
        levels.append(
            FullLevel(
                block=block,
                vectors=vectors,
                mu_factor=level.mu_factor,
                quda_file=level.quda_file,
                method=level.method or setup.method or "filter",
                tolerance=level.goal or setup.goal or STANDARD_TOLERANCE,
                max_iterations=level.max_iterations or setup.max_iterations,
            )
        )
        components = 2 * vectors
    return levels


def level_dims(dims: Dims, levels: Sequence[FullLevel]) -> list[Dims]:
    """Every level's lattice, from the finest to the coarsest."""
    lattices = [dims]
    for level in levels:
        lattices.append(divide(lattices[-1], level.block, "block"))
    return lattices


def fitting_grid(dims: Dims, levels: Sequence[FullLevel], ranks: int, grid: Dims | None) -> Dims:
    """The given grid if it cuts no block, or the best one for this many ranks."""
    coarsest = level_dims(dims, levels)[-1]
    if grid is None:
        return choose_grid(dims, coarsest, ranks)
    if prod(grid) != ranks:
        raise InputError(f"grid {spell(grid)} needs {prod(grid)} ranks, but {ranks} were started")
    divide(coarsest, grid, "grid", "coarsest lattice, and ranks hold whole blocks")
    return grid
