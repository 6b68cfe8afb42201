"""A model of one rank's peak memory, and the choices that make a set-up fit."""

from dataclasses import dataclass
from math import prod

from mgsetup.errors import NoResourcesError
from mgsetup.kernels.inbox import INBOX_BYTES
from mgsetup.kernels.records import COMPLEX_BYTES, Dims, vector_site_bytes
from mgsetup.lattice.gauge import LINK_SITE_BYTES
from mgsetup.multigrid.bootstrap import bootstrap_block
from mgsetup.parallel.grid import divide
from mgsetup.stages.registry import KINDS
from mgsetup.workspace.record import SetupRecord

TABLES_SITE_BYTES = 24
"""Beside the neighbour table."""
GHOST_TABLES_BYTES = 96
WORK_FIELDS = {"filter": 4, "cg": 6, "bicgstab": 7}
"""Batches on the kept sites that each method holds."""
WRITER_BYTES = 128 << 20
"""The most that a checkpoint's slabs and bursts take on the host, which on a CPU is the device."""
PROCESS_BYTES = 205_000_000
"""Python, the libraries and the compiled kernels, which on the CPU share the fields' memory."""
USABLE = 0.97


@dataclass(frozen=True)
class MemoryPlan:
    peak_bytes: int
    batches: list[int]
    """How many vectors each level relaxes at once."""
    in_place: bool
    """V must replace the vectors, and each checkpoint be written before the next stage starts."""
    waits_to_solve: bool = False
    """The verifying solve waits for the disk, which a CPU leaves little to do by then."""


class _Model:
    def __init__(self, record: SetupRecord, grid: Dims, has_half: bool) -> None:
        self.record, self.grid, self.has_half = record, grid, has_half
        self.fine = record.setup.action.footprint(has_half)
        forced = record.setup.forced_partition
        self.cut = [n > 1 or cut for n, cut in zip(grid, forced, strict=True)]
        self.halo_copies = 1 + (prod(grid) > 1)
        """Messages are held twice: to send and to receive."""

    def _local(self, level: int) -> Dims:
        return divide(self.record.layout(level).dims, self.grid, "grid")

    def _vector_bytes(self, level: int) -> int:
        """Of a null vector."""
        shape = self.record.layout(level).shape
        site = vector_site_bytes(shape.components, self.has_half)
        return prod(self._local(level)) * site // (1 + shape.is_squared)

    def _surface(self, level: int) -> float:
        """Ghost sites for each local site."""
        depth = (self.record.layout(level) if level else self.record.setup.action).stencil.depth
        return sum(2 * depth * cut / n for n, cut in zip(self._local(level), self.cut, strict=True))

    def _matrices(self, level: int, block: Dims) -> tuple[int, int]:
        """The bytes of one matrix on every block, and of the links."""
        _, shape, stencil = self.record.layout(level)
        size = shape.coarsened(self.record.levels[level].vectors).components
        matrix = prod(self._local(level)) // prod(block) * size**2 * COMPLEX_BYTES
        return matrix, len(stencil.coarsened(block)) * matrix

    def _relaxing(self, number: int, room: float) -> tuple[int, int]:
        """The largest batch that fits in `room`, or 1, and the bytes that the stage then needs."""
        level, (dims, shape, stencil) = self.record.levels[number], self.record.layout(number)
        vector, surface = self._vector_bytes(number), self._surface(number)
        fixed = self.record.setup.batch
        narrow = self.has_half and level.method == "filter" and not number
        vectors = level.vectors * vector
        field = vector // (1 + narrow) // (1 + stencil.joins_parities)
        halos = self.halo_copies * surface * (1 if number else self.fine.halo_share)
        fewest = min(fixed or 1, level.vectors)
        for batch in range(fewest if fixed else level.vectors, fewest - 1, -1):
            work = round(batch * field * (WORK_FIELDS[level.method] + shape.is_squared + halos))
            needed = work + vectors if batch < level.vectors else max(work, batch * field + vectors)
            if needed <= room:
                break
        products = len(stencil) * shape.components**2 if number else self.fine.products
        block = bootstrap_block(self._local(number), dims, shape, stencil, products, level.vectors)
        if block and level.method == "filter":
            matrix, links = self._matrices(number, block)
            temporary = max(4 * matrix + 2 * links, round(self.halo_copies * surface * vectors))
            needed = max(needed, vectors + temporary)
        return batch, needed

    def plan(self, in_place: bool, available: float) -> MemoryPlan:
        fine, has_half, stencil = self.fine, self.has_half, self.record.setup.action.stencil
        sites = prod(local := self._local(0))
        ghosts = round(sites * self._surface(0))
        held = sites * (LINK_SITE_BYTES + TABLES_SITE_BYTES + 4 * len(stencil) + fine.held)
        in_double = sites * fine.in_double + ghosts * fine.ghost_in_double
        if any(self.cut):
            extended = (n + 2 * stencil.depth * cut for n, cut in zip(local, self.cut, strict=True))
            held += prod(extended) * LINK_SITE_BYTES + ghosts * (
                GHOST_TABLES_BYTES + fine.ghost_held
            )
        if has_half and prod(self.grid) > 1:
            held += INBOX_BYTES
        if not has_half:
            held += min(WRITER_BYTES, 4 * self._vector_bytes(0) * self.record.levels[0].vectors)
        copies, squared = (shape := self.record.setup.action.shape).copies, shape.is_squared
        peak, unwritten, batches = held + in_double, 0, list[int]()
        for number, level in enumerate(self.record.levels):
            batch, needed = self._relaxing(number, available - held - unwritten)
            batches.append(batch)
            peak = max(peak, held + unwritten + needed)
            matrix, links = self._matrices(number, level.block)
            basis = (level.vectors + 1) * self._vector_bytes(number)
            factors, matrix, links = matrix // 2, copies**2 * matrix, copies**2 * links
            # R, X, X⁻¹, Ŷ and its 16-bit copy stay. The vectors and Y only wait for the disk.
            narrowed = squared and has_half
            held += basis // (1 + narrowed) + factors + 2 * matrix + links + has_half * links // 2
            unwritten += 0 if in_place else basis + links
            exchanging = (
                round(self.halo_copies * self._surface(number) * basis) - 2 * matrix - links
            )
            if squared:
                exchanging = narrowed * basis - links
            if not number and fine.coarsening_bases:
                exchanging += fine.coarsening_bases * basis + links
            peak = max(peak, held + unwritten + max(links, exchanging))
        solved = sites * vector_site_bytes(shape.components, has_half)
        solving = fine.solve_fields * solved + (0 if in_place else in_double)
        held += solving - sites * fine.released
        beside = max(KINDS[s.kind].held_vectors(self.record, s) for s in self.record.stages)
        # A measurement waits for the disk.
        peak = max(peak, held + unwritten * has_half, held + beside * solved)
        return MemoryPlan(peak, batches, in_place, waits_to_solve=not has_half)


def memory_plan(record: SetupRecord, grid: Dims, has_half: bool, available: int) -> MemoryPlan:
    """The fastest plan that fits in `available` bytes. `has_half` says that 16 bits are in use."""
    for in_place in (False, True)[record.setup.checkpoints == "results" :]:
        plan = _Model(record, grid, has_half).plan(in_place, USABLE * available)
        if plan.peak_bytes <= USABLE * available:
            return plan
    raise NoResourcesError(
        f"this set-up needs {plan.peak_bytes / 1e9:.3g} GB of memory per rank and "
        f"{USABLE * available / 1e9:.3g} GB can be had; use more GPUs or nodes, or fewer vectors"
    )
