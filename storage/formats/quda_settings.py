"""What QUDA and PyQUDA must be told to load exported vectors, and where QUDA would not follow."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path

from mgsetup.storage.formats.slab import Dims, dims_text

STOCK_VECTORS = (6, 24, 32)
MOST_BLOCK_SITES = 1024
PREFIX_BYTES = 256
"""The size of QUDA's `vec_infile`, with its closing NUL."""


@dataclass(frozen=True)
class QudaLevel:
    block: Dims
    vectors: int


@dataclass(frozen=True)
class ClientNotes:
    """An action's part of the settings."""

    quda_flags: list[list[object]]
    """Line by line."""
    pyquda_arguments: str
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class QudaSetup:
    prefix: Path
    dims: Dims
    levels: tuple[QudaLevel, ...]
    action: ClientNotes
    grid: Dims = (1, 1, 1, 1)
    """The consumer's ranks. It divides `dims`."""
    preconditioned: bool = True
    """Whether A⁻¹M was coarsened, and not M."""

    @property
    def local_dims(self) -> Dims:
        return tuple(size // ranks for size, ranks in zip(self.dims, self.grid, strict=True))


def quda_flags(setup: QudaSetup) -> str:
    """Arguments for QUDA's invert_test, quoted for a shell. The gauge file is left to the user."""
    lines: list[list[object]] = [
        ["--dim", *setup.local_dims, "--gridsize", *setup.grid],
        *setup.action.quda_flags,
        ["--solve-type", "direct-pc" if setup.preconditioned else "direct"],
        ["--inv-multigrid", "true", "--mg-levels", len(setup.levels) + 1],
        ["--mg-generate-nullspace", "true"],
    ]
    for number, level in enumerate(setup.levels):
        lines.append(["--mg-block-size", number, *level.block, "--mg-nvec", number, level.vectors])
        lines.append(["--mg-load-vec", number, setup.prefix])
    return " \\\n".join(shlex.join(map(str, line)) for line in lines)


def pyquda_settings(setup: QudaSetup) -> str:
    """Python to run between making a Dirac operator and loading its gauge field."""
    count = len(setup.levels)

    def per_level(values: str, rest: str) -> str:
        return f"{values} + [{rest}] * (QUDA_MAX_MG_LEVEL - {count})"

    vectors = [level.vectors for level in setup.levels]
    lines = [
        "from pyquda.enum_quda import QUDA_MAX_MG_LEVEL",
        f"# Make dirac with {setup.action.pyquda_arguments}, "
        f"multigrid={[list(level.block) for level in setup.levels]}.",
        f"prefix = {os.fsencode(setup.prefix)!r}.ljust({PREFIX_BYTES}, b'\\0')",
        "mg = dirac.multigrid.param",
        f"mg.n_vec = {per_level(str(vectors), str(vectors[-1]))}",
        f"mg.vec_load = {per_level(f'[1] * {count}', '0')}",
        f"mg.vec_infile = {per_level(f'[prefix] * {count}', f'bytes({PREFIX_BYTES})')}",
    ]
    if not setup.preconditioned:
        lines += [
            "from pyquda.enum_quda import QudaSolutionType, QudaSolveType",
            "full = QudaSolutionType.QUDA_MAT_SOLUTION",
            "mg.coarse_grid_solution_type = [full] * QUDA_MAX_MG_LEVEL",
            "dirac.invert_param.solve_type = QudaSolveType.QUDA_DIRECT_SOLVE",
        ]
    return "\n".join(lines)


def quda_side(extent: int, side: int) -> int:
    """The block side that QUDA ends up with on a rank's extent; 0 if it gives up."""
    while side and extent % (2 * side):
        side //= 2
    return side


def quda_warnings(setup: QudaSetup) -> list[str]:
    warnings = [*_block_warnings(setup), *_vector_warnings(setup)]
    if len(os.fsencode(setup.prefix)) >= PREFIX_BYTES:
        warnings.append(
            f"QUDA takes a prefix of at most {PREFIX_BYTES - 1} bytes: move the files to a "
            "shorter path"
        )
    return warnings


def _block_warnings(setup: QudaSetup) -> Iterator[str]:
    local = setup.local_dims
    for number, level in enumerate(setup.levels):
        block = tuple(map(quda_side, local, level.block))
        named = f"level {number}'s {dims_text(level.block)} block"
        where = f"on a {dims_text(setup.grid)} grid a rank holds {dims_text(local)} sites"
        if not all(block):
            yield f"QUDA cannot use {named}, even halved: {where}, and coarse extents must be even"
            return
        if block != level.block:
            is_last = number + 1 == len(setup.levels)
            lost = "" if is_last else "; the vectors of coarser levels would not load"
            yield (
                f"QUDA would change {named} to {dims_text(block)}: {where}, and a side must "
                f"divide its extent an even number of times{lost}"
            )
        if prod(block) % 2 or prod(block) > MOST_BLOCK_SITES:
            yield (
                f"QUDA cannot use a block of {prod(block)} sites on level {number}: it needs an "
                f"even number, at most {MOST_BLOCK_SITES}"
            )
        local = tuple(extent // side for extent, side in zip(local, block, strict=True))


def _vector_warnings(setup: QudaSetup) -> Iterator[str]:
    finer = 0
    for number, level in enumerate(setup.levels):
        if level.vectors not in STOCK_VECTORS:
            yield (
                f"a stock QUDA build takes 6, 24 or 32 vectors, not level {number}'s "
                f"{level.vectors}: add it to QUDA_MULTIGRID_NVEC_LIST"
            )
        if level.vectors < finer:
            yield (
                f"QUDA cannot take fewer vectors on level {number} ({level.vectors}) than on "
                f"level {number - 1} ({finer})"
            )
        finer = level.vectors
