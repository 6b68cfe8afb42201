"""What QUDA and PyQUDA must be told to load exported vectors, and where QUDA would not follow."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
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
    pyquda_lattice: str
    """The keywords of `LatticeInfo`."""
    pyquda_dirac: tuple[str, str]
    """The function of `core` that makes the operator, and its keywords."""
    pyquda_lines: list[str]
    """What that function cannot say. `mg` is the multigrid's parameters, `enums` the enums."""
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


def _local(dims: Dims, parts: Dims) -> Dims:
    return tuple(size // each for size, each in zip(dims, parts, strict=True))


def quda_flags(setup: QudaSetup) -> str:
    """Arguments for QUDA's invert_test, quoted for a shell. The gauge file is left to the user.

    Its defaults do not serve: CG takes no multigrid, the MR smoother never returns (commit
    9521952), and BiCGStab can diverge in making the vectors of a level whose file is left out.
    """
    lines: list[list[object]] = [
        ["--dim", *_local(setup.dims, setup.grid), "--gridsize", *setup.grid],
        *setup.action.quda_flags,
        ["--inv-type", "gcr", "--ngcrkrylov", 16, "--tol", "1e-10", "--reliable-delta", "1e-5"],
        ["--prec", "double", "--prec-sloppy", "single", "--prec-precondition", "half"],
        ["--solve-type", "direct-pc" if setup.preconditioned else "direct"],
        ["--inv-multigrid", "true", "--mg-levels", len(setup.levels) + 1],
        ["--mg-generate-nullspace", "true"],
    ]
    for n, level in enumerate(setup.levels):
        lines += [
            ["--mg-block-size", n, *level.block, "--mg-nvec", n, level.vectors],
            ["--mg-smoother", n, "ca-gcr", "--mg-nu-pre", n, 0, "--mg-nu-post", n, 8],
            ["--mg-setup-inv", n, "cg", "--mg-load-vec", n, setup.prefix],
        ]
        if not setup.preconditioned:
            # An even-odd smoother of the full system has its source overwritten, and stalls.
            lines.append(["--mg-smoother-solve-type", n, "direct"])
    return " \\\n".join(shlex.join(map(str, line)) for line in lines)


def pyquda_settings(setup: QudaSetup) -> str:
    """Python to run between making a Dirac operator and loading its gauge field."""
    count, action = len(setup.levels), setup.action
    maker, keywords = action.pyquda_dirac
    blocks = [list(level.block) for level in setup.levels]
    vectors = [level.vectors for level in setup.levels]
    lines = [
        "# The vectors belong to this operator; choose tol and maxiter:",
        f"# info = core.LatticeInfo({list(setup.dims)}, {action.pyquda_lattice})",
        f"# dirac = core.{maker}(info, {keywords}, tol=tol, maxiter=maxiter, multigrid={blocks})",
        "from pyquda import enum_quda as enums",
        f"prefix = {os.fsencode(setup.prefix)!r}.ljust({PREFIX_BYTES}, b'\\0')",
        "mg = dirac.multigrid.param",
        pyquda_per_level("n_vec", str(vectors), count, str(vectors[-1])),
        pyquda_per_level("vec_load", f"[1] * {count}", count, "0"),
        pyquda_per_level("vec_infile", f"[prefix] * {count}", count, f"bytes({PREFIX_BYTES})"),
        *action.pyquda_lines,
    ]
    if not setup.preconditioned:
        lines += [
            "full = enums.QudaSolutionType.QUDA_MAT_SOLUTION",
            "mg.coarse_grid_solution_type = [full] * enums.QUDA_MAX_MG_LEVEL",
            "dirac.invert_param.solve_type = enums.QudaSolveType.QUDA_DIRECT_SOLVE",
            "mg.smoother_solve_type = [dirac.invert_param.solve_type] * enums.QUDA_MAX_MG_LEVEL",
        ]
    return "\n".join(lines)


def pyquda_per_level(name: str, values: str, count: int, rest: str) -> str:
    """PyQUDA's lists must have a value for every level that QUDA can have."""
    return f"mg.{name} = {values} + [{rest}] * (enums.QUDA_MAX_MG_LEVEL - {count})"


def quda_side(extent: int, side: int) -> int:
    """The block side that QUDA ends up with on a rank's extent; 0 if it gives up."""
    while side and extent % (2 * side):
        side //= 2
    return side


def quda_warnings(setup: QudaSetup) -> list[str]:
    return [
        *block_objections(setup.dims, setup.grid, [level.block for level in setup.levels]),
        *vector_objections([level.vectors for level in setup.levels]),
        *prefix_objections(setup.prefix),
    ]


def prefix_objections(prefix: Path) -> Iterator[str]:
    if len(os.fsencode(prefix)) >= PREFIX_BYTES:
        yield (
            f"QUDA takes a prefix of at most {PREFIX_BYTES - 1} bytes: move the files to a "
            "shorter path"
        )


def block_objections(dims: Dims, grid: Dims, blocks: Sequence[Dims]) -> Iterator[str]:
    local = _local(dims, grid)
    for number, asked in enumerate(blocks):
        block = tuple(map(quda_side, local, asked))
        named = f"level {number}'s {dims_text(asked)} block"
        where = f"on a {dims_text(grid)} grid a rank holds {dims_text(local)} sites"
        if not all(block):
            yield f"QUDA cannot use {named}, even halved: {where}, and coarse extents must be even"
            return
        if block != asked:
            is_last = number + 1 == len(blocks)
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
        local = _local(local, block)


def vector_objections(counts: Sequence[int]) -> Iterator[str]:
    for number, count in enumerate(counts):
        if count not in STOCK_VECTORS:
            yield (
                f"a stock QUDA build takes 6, 24 or 32 vectors, not level {number}'s "
                f"{count}: add it to QUDA_MULTIGRID_NVEC_LIST"
            )
    yield from order_objections(counts)


def order_objections(counts: Sequence[int]) -> Iterator[str]:
    for number, (finer, count) in enumerate(pairwise(counts), 1):
        if count < finer:
            yield (
                f"QUDA cannot take fewer vectors on level {number} ({count}) than on "
                f"level {number - 1} ({finer})"
            )
