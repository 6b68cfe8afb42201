"""Completes a set-up's levels from its lattice, and checks that they fit it."""

from collections.abc import Sequence
from math import prod

from mgsetup.actions.protocol import Action, UsualLevel
from mgsetup.config.setup import Setup
from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims
from mgsetup.multigrid.settings import FullLevel, Level
from mgsetup.parallel.grid import as_dims, choose_grid, divide, spell


def _side(extent: int, sides: Sequence[int], last_resorts: Sequence[int] = (1,)) -> int:
    """Even coarse extents come first, because they keep the even-odd form."""
    fitting = [side for side in sides if extent % side == 0]
    last_resort = next(side for side in last_resorts if extent % side == 0)
    return min(fitting, key=lambda side: extent // side % 2, default=last_resort)


def _block(dims: Dims, usual: UsualLevel) -> Dims:
    return as_dims(_side(extent, usual.sides, usual.last_resorts) for extent in dims)


def _automatic_levels(action: Action, dims: Dims) -> list[Level]:
    levels: list[Level] = []
    for usual in action.usual_levels:
        block = _block(dims, usual)
        if levels and (prod(dims) <= usual.above_sites or prod(block) == 1):
            break
        levels.append(action.level_table(block=block))
        dims = divide(dims, block, "block")
    return levels


def full_levels(setup: Setup, dims: Dims) -> list[FullLevel]:
    """The listed levels, completed; or automatic ones, if none is listed. Grids play no part."""
    levels, action, shape = [], setup.action, setup.action.shape
    if objection := action.lattice_objection(dims):
        raise InputError(objection)
    modes = action.usual_modes(prod(dims))
    for number, level in enumerate(setup.level or _automatic_levels(action, dims)):
        usual = action.usual_levels[: number + 1][-1]
        block = level.block or _block(dims, usual)
        if not number and (objection := action.block_objection(dims, block)):
            raise InputError(f"level 0's {spell(block)} block {objection}")
        dims = divide(dims, block, f"level {number}'s block")
        roomy = shape.vector_multiple * max(1, shape.capacity(block) // 2 // shape.vector_multiple)
        vectors = level.vectors or min(usual.vectors, roomy)
        shape.check_block(block, vectors, f"level {number}'s")
        chosen = {
            "block": block,
            "vectors": vectors,
            "method": level.method or setup.method or "filter",
            "effort": None,
            "tolerance": level.goal or setup.goal or action.usual_tolerance,
            "max_iterations": level.max_iterations or setup.max_iterations,
        }
        levels.append(FullLevel.model_validate(dict(level) | chosen))
        shape = shape.coarsened(vectors)
    most = prod(dims) * shape.components // 4
    if not setup.level and modes:
        levels[-1] = levels[-1].model_copy(update={"deflate": min(modes, most)})
    if levels[-1].deflate > most:
        raise InputError(
            f"deflate = {levels[-1].deflate} is too many for the coarsest lattice, {spell(dims)} "
            f"with {shape.components} components; it takes at most {most}"
        )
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
