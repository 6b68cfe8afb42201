"""A model of one rank's peak memory, and the choices that make a set-up fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from mgsetup.actions.wilson import WilsonOperator
from mgsetup.errors import InputError
from mgsetup.grid import divide
from mgsetup.kernels.records import SPINOR, Dims
from mgsetup.lattice import Flags
from mgsetup.multigrid.bootstrap import bootstrap_block
from mgsetup.multigrid.nullspace import Method
from mgsetup.operators.coarse import stencil_products

COMPLEX = 8
GAUGE_SITE = 4 * 9 * 16
CLOVER_SITE = 72 * 8
TABLES_SITE = 56
SOLVE_SPINORS = 24
"""Full-lattice vectors that the verifying solve holds when its GCR cycles take some ten steps."""
WORK_FIELDS = {"filter": 4, "cg": 6, "bicgstab": 7}
"""Half-lattice batches that each method holds."""
WRITER_BYTES = 128 << 20
"""The most that a checkpoint's slabs and bursts take on the host, which on a CPU is the device."""
USABLE = 0.97


@dataclass(frozen=True)
class LevelShape:
    block: Dims
    vectors: int
    method: Method = "filter"
    batch: int | None = None
    """A batch size that the user has fixed."""


@dataclass(frozen=True)
class MemoryPlan:
    peak_bytes: int
    batches: list[int]
    """How many vectors each level relaxes at once."""
    in_place: bool
    """V must replace the vectors, and each checkpoint be written before the next stage starts."""
    waits_to_solve: bool = False
    """The verifying solve waits for the disk, which a CPU leaves little to do by then."""


def _matrix_bytes(local: Dims, block: Dims, vectors: int) -> int:
    """Of one matrix on every block."""
    return prod(local) // prod(block) * (2 * vectors) ** 2 * COMPLEX


def _surface(local: Dims, cut: Flags) -> float:
    """Ghost sites for each local site. An exchange holds them twice: to send and to receive."""
    return sum(2 / extent for extent, is_cut in zip(local, cut, strict=True) if is_cut)


def _relaxing(
    local: Dims, surface: float, components: int, level: LevelShape, narrow: bool, room: float
) -> tuple[int, int]:
    """The largest batch that fits in `room`, or 1, and the bytes that the null stage then needs."""
    spinor = prod(local) * components * COMPLEX
    vectors, field = level.vectors * spinor, spinor // (4 if narrow else 2)
    # Fine spinors travel spin-projected, at half their size.
    halos = surface * (1 if components == SPINOR else 2)
    fewest = min(level.batch or 1, level.vectors)
    for batch in range(fewest if level.batch else level.vectors, fewest - 1, -1):
        work = round(batch * field * (WORK_FIELDS[level.method] + halos))
        needed = work + vectors if batch < level.vectors else max(work, batch * field + vectors)
        if needed <= room:
            break
    products = (
        WilsonOperator.site_products if components == SPINOR else stencil_products(components)
    )
    block = bootstrap_block(local, local, components, products, level.vectors)
    if block and level.method == "filter":
        matrices = 20 * _matrix_bytes(local, block, level.vectors)
        needed = max(needed, vectors + max(matrices, round(2 * surface * vectors)))
    return batch, needed


def _model(
    local: Dims,
    cut: Flags,
    levels: Sequence[LevelShape],
    clover: bool,
    has_half: bool,
    in_place: bool,
    available: float,
) -> MemoryPlan:
    sites, components = prod(local), SPINOR
    hop_links, double_links = (320 + 160 + 96, 384) if has_half else (288, GAUGE_SITE)
    held = sites * (GAUGE_SITE + TABLES_SITE + hop_links + clover * CLOVER_SITE)
    double_operator = sites * (double_links + clover * CLOVER_SITE)
    if any(cut):
        extended = prod(extent + 2 * is_cut for extent, is_cut in zip(local, cut, strict=True))
        ghosts = round(sites * _surface(local, cut))
        held += extended * GAUGE_SITE + ghosts * hop_links
        double_operator += ghosts * double_links
    if not has_half:
        held += min(WRITER_BYTES, 4 * sites * SPINOR * COMPLEX * levels[0].vectors)
    peak, unwritten, batches = held + double_operator, 0, list[int]()
    for level in levels:
        narrow = has_half and level.method == "filter" and not batches
        surface, room = _surface(local, cut), available - held - unwritten
        batch, needed = _relaxing(local, surface, components, level, narrow, room)
        batches.append(batch)
        peak = max(peak, held + unwritten + needed)
        matrix = _matrix_bytes(local, level.block, level.vectors)
        basis = (level.vectors + 1) * prod(local) * components * COMPLEX
        # R, X, X⁻¹, Ŷ and its 16-bit copy stay. The vectors and Y only wait for the disk.
        held += basis + matrix // 2 + (10 + 4 * has_half) * matrix
        unwritten += 0 if in_place else basis + 8 * matrix
        peak = max(
            peak, held + unwritten + max(8 * matrix, round(2 * surface * basis) - 10 * matrix)
        )
        local, components = divide(local, level.block, "block"), 2 * level.vectors
    solving = SOLVE_SPINORS * sites * SPINOR * COMPLEX + (0 if in_place else double_operator)
    released = sites * (160 + clover * CLOVER_SITE // 4) * has_half
    peak = max(peak, held - released + unwritten * has_half + solving)
    return MemoryPlan(peak, batches, in_place, waits_to_solve=not has_half)


def plan_memory(
    local: Dims,
    cut: Flags,
    levels: Sequence[LevelShape],
    clover: bool,
    has_half: bool,
    available: int,
) -> MemoryPlan:
    """The fastest plan that fits in `available` bytes.

    `cut` marks the partitioned directions, and `has_half` says that 16 bits are in use.
    """
    for in_place in (False, True):
        plan = _model(local, cut, levels, clover, has_half, in_place, USABLE * available)
        if plan.peak_bytes <= USABLE * available:
            return plan
    raise InputError(
        f"this set-up needs {plan.peak_bytes / 1e9:.3g} GB of memory per rank and "
        f"{USABLE * available / 1e9:.3g} GB can be had; use more GPUs or nodes, or fewer vectors"
    )
