"""The variations of a set-up that a scan tries."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import log, prod

from mgsetup.config.levels import full_levels, level_dims
from mgsetup.config.setup import Setup
from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims
from mgsetup.multigrid.settings import MOST_VECTORS, FullLevel, effort_of
from mgsetup.parallel.grid import as_dims, divide, divisors, spell
from mgsetup.pipeline.sources import check_setup
from mgsetup.storage.formats.quda_settings import (
    STOCK_VECTORS,
    block_objections,
    vector_objections,
)

MOST_CANDIDATES = 1000
LONGEST_SIDE = 8
LEAST_EFFORT, MOST_EFFORT = -4.0, 6.0


@dataclass(frozen=True)
class QudaRules:
    grid: Dims = (1, 1, 1, 1)
    """The ranks that will load the vectors."""
    binding: bool = False
    """Whether a candidate that breaks them is a misfit."""

    def against_blocks(self, dims: Dims, levels: Sequence[FullLevel]) -> list[str]:
        return list(block_objections(dims, self.grid, [level.block for level in levels]))


ADVISORY = QudaRules()


@dataclass(frozen=True)
class Candidate:
    block: Dims
    vectors: int
    effort: float
    setup: Setup
    """Without an output folder. Unless it is a misfit, every block and count is spelled out."""
    misfit: str = ""
    objections: tuple[str, ...] = ()
    """Why QUDA cannot take its vectors."""

    def __str__(self) -> str:
        return f"{spell(self.block)} blocks, {self.vectors} vectors, effort {self.effort:g}"


def _with_level(setup: Setup, number: int, **changes: object) -> Setup:
    levels = list(setup.level)
    levels[number] = levels[number].model_copy(update=changes)
    return setup.model_copy(update={"level": tuple(levels)})


def _neighbouring_blocks(setup: Setup, dims: Dims, number: int, rules: QudaRules) -> list[Dims]:
    """The level's own block, and those nearest half and twice its volume that all levels allow."""
    levels = full_levels(setup, dims)
    own, lattice = levels[number].block, level_dims(dims, levels)[number]

    def fits(block: Dims) -> bool:
        try:
            changed = full_levels(_with_level(setup, number, block=block), dims)
        except InputError:
            return False
        return not (rules.binding and rules.against_blocks(dims, changed))

    def drawbacks(block: Dims, volume: float) -> tuple[object, ...]:
        # An odd coarse extent loses the even-odd form.
        odd = any(extent // side % 2 for extent, side in zip(lattice, block, strict=True))
        return odd, round(abs(log(prod(block) / volume)), 9), max(block) / min(block), block

    sides = [
        [side for side in divisors(extent) if side == ours or 2 <= side <= LONGEST_SIDE]
        for extent, ours in zip(lattice, own, strict=True)
    ]
    chosen = [own]
    # If only the client's rules forbid the own block, another of its volume stands in.
    for factor in (0.5, 2) if fits(own) else (0.5, 1, 2):
        volume = factor * prod(own)
        near = [as_dims(b) for b in product(*sides) if volume / 2 < prod(b) < volume * 2]
        chosen += sorted(filter(fits, near), key=lambda block: drawbacks(block, volume))[:1]
    return sorted(chosen, key=prod)


def _neighbouring_counts(level: FullLevel, rules: QudaRules) -> list[int]:
    if rules.binding and not level.quda_file:
        return list(STOCK_VECTORS)
    step = 0 if level.quda_file else max(1, round(level.vectors / 12)) * min(4, level.vectors // 2)
    return [n for n in (level.vectors + k * step for k in (-1, 0, 1)) if 1 <= n <= MOST_VECTORS]


def _neighbouring_efforts(level: FullLevel) -> list[float]:
    own = round(effort_of(level.tolerance), 3)
    steps = (0,) if level.quda_file else (-1, 0, 1)
    return [min(max(round(own + step, 3), LEAST_EFFORT), MOST_EFFORT) for step in steps]


def _candidate(
    base: Setup, number: int, block: Dims, vectors: int, effort: float, rules: QudaRules
) -> Candidate:
    setup = _with_level(base, number, block=block, vectors=vectors, effort=effort, tolerance=None)
    try:
        request = check_setup(setup)
    except InputError as error:
        return Candidate(block, vectors, effort, setup, str(error))
    for index, level in enumerate(request.levels):
        setup = _with_level(setup, index, block=level.block, vectors=level.vectors)
    if not setup.action.exports_vectors:
        return Candidate(block, vectors, effort, setup)
    objections = (
        *rules.against_blocks(request.dims, request.levels),
        *vector_objections([level.vectors for level in request.levels]),
    )
    misfit = "; ".join(objections) if rules.binding else ""
    return Candidate(block, vectors, effort, setup, misfit, objections)


def candidates_of(
    setup: Setup,
    number: int = 0,
    blocks: Sequence[Dims] = (),
    counts: Sequence[int] = (),
    efforts: Sequence[float] = (),
    rules: QudaRules = ADVISORY,
) -> list[Candidate]:
    """Every combination for the level `number`; what is not given varies about the set-up's own.

    Those that share their vectors come in a row.
    """
    setup = setup.model_copy(update={"output": None})
    if rules.binding and not setup.action.exports_vectors:
        raise InputError(f"QUDA takes no vectors of the action {setup.action.kind}")
    request = check_setup(setup)
    divide(request.dims, rules.grid, "the client's grid")
    if number >= len(request.levels):
        raise InputError(
            f"level {number} has no vectors; the last that has is {len(request.levels) - 1}"
        )
    listed = setup.level or (setup.action.level_table(),) * len(request.levels)
    setup = setup.model_copy(update={"level": listed})
    # Automatic levels deflate, and listed ones only if they say so.
    setup = _with_level(setup, -1, deflate=request.levels[-1].deflate)
    for index, level in enumerate(request.levels):
        if level.quda_file:
            setup = _with_level(setup, index, vectors=level.vectors)
    own = request.levels[number]
    if own.quda_file and efforts:
        raise InputError(f"level {number}'s vectors are imported, so there is no effort to vary")
    tried_efforts = dict.fromkeys(efforts or _neighbouring_efforts(own))
    tried_counts = dict.fromkeys(counts or _neighbouring_counts(own, rules))
    tried_blocks = dict.fromkeys(blocks or _neighbouring_blocks(setup, request.dims, number, rules))
    if (total := len(tried_efforts) * len(tried_counts) * len(tried_blocks)) > MOST_CANDIDATES:
        raise InputError(f"that is {total} candidates; a scan takes at most {MOST_CANDIDATES}")
    return [
        _candidate(setup, number, block, count, effort, rules)
        for effort, count, block in product(tried_efforts, tried_counts, tried_blocks)
    ]
