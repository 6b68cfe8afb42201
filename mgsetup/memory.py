"""A model of one rank's peak memory, and the choices that make a set-up fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims
from mgsetup.multigrid.nullspace import Method

COMPLEX = 8
GAUGE_SITE = 4 * 9 * 16
TABLES_SITE = 64
SOLVE_SPINORS = 23
"""Full-lattice vectors that the verifying solve holds when its GCR cycles take some ten steps."""
WORK_FIELDS = {"filter": 4, "cg": 6, "bicgstab": 7}
"""Half-lattice batches that each method holds."""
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


def _model(
    local: Dims,
    levels: Sequence[LevelShape],
    clover: bool,
    has_half: bool,
    in_place: bool,
    available: float,
) -> MemoryPlan:
    sites, components = prod(local), 12
    links = 320 + 160 + 96 if has_half else 288
    terms = 576 if clover else 0
    held = sites * (GAUGE_SITE + TABLES_SITE + links + terms)
    double_operator = sites * (GAUGE_SITE + terms)
    peak, unwritten, batches = held + double_operator, 0, []
    derived_links = 0
    for level in levels:
        spinor = sites * components * COMPLEX
        vectors = level.vectors * spinor
        narrow = has_half and level.method == "filter" and not batches
        per_vector = WORK_FIELDS[level.method] * spinor // (4 if narrow else 2)
        for batch in [level.batch] if level.batch else range(level.vectors, 0, -1):
            batch = min(batch, level.vectors)
            work = batch * per_vector
            relaxing = work + vectors if batch < level.vectors else max(work, work // 4 + vectors)
            if held + unwritten + derived_links + relaxing <= available:
                break
        batches.append(batch)
        peak = max(peak, held + unwritten + derived_links + relaxing)
        sites, components = sites // prod(level.block), 2 * level.vectors
        matrix = sites * components**2 * COMPLEX
        held += vectors + spinor + matrix // 2 + 10 * matrix
        unwritten += 0 if in_place else vectors + 8 * matrix
        peak = max(peak, held + derived_links + (unwritten or 8 * matrix))
        derived_links += 8 * matrix
    solving = SOLVE_SPINORS * prod(local) * 12 * COMPLEX + derived_links // 2 * has_half
    peak = max(peak, held + unwritten + solving + (0 if in_place else double_operator))
    return MemoryPlan(peak, batches, in_place)


def plan_memory(
    local: Dims, levels: Sequence[LevelShape], clover: bool, has_half: bool, available: int
) -> MemoryPlan:
    """The fastest plan that fits in `available` bytes. `has_half` says that 16 bits are in use."""
    for in_place in (False, True):
        plan = _model(local, levels, clover, has_half, in_place, USABLE * available)
        if plan.peak_bytes <= USABLE * available:
            return plan
    raise InputError(
        f"this set-up needs {plan.peak_bytes / 1e9:.3g} GB of memory per rank and "
        f"{available / 1e9:.3g} GB are free; use more GPUs or nodes, or fewer vectors"
    )
