"""The memory and disk that a set-up will take."""

import shutil
from collections.abc import Collection
from math import prod
from pathlib import Path

from mgsetup.grid import divide
from mgsetup.kernels.records import DIRECTIONS, Dims
from mgsetup.memory import LevelShape, MemoryPlan, plan_memory
from mgsetup.stages.graph import Stage
from mgsetup.stages.record import SetupRecord

LINK_BYTES = 9 * 16
COMPLEX_BYTES = 8
FILE_BYTES = 8 << 10
"""The manifest and HDF5's own bytes."""
PROCESS_BYTES = 205_000_000
"""Python, the libraries and the compiled kernels, which on the CPU share the fields' memory."""


def memory_plan(record: SetupRecord, grid: Dims, has_half: bool, available: int) -> MemoryPlan:
    """Raises `InputError` if no plan fits."""
    action = record.setup.action
    clover = any([action.csw, action.csw_space, action.csw_time, action.rho])
    batch = record.setup.batch
    shapes = [LevelShape(each.block, each.vectors, each.method, batch) for each in record.levels]
    forced = record.setup.forced_partition
    x, y, z, t = (ranks > 1 or cut for ranks, cut in zip(grid, forced, strict=True))
    local = divide(record.dims, grid, "grid")
    return plan_memory(local, (x, y, z, t), shapes, clover, has_half, available)


def stored_bytes(record: SetupRecord, stage: Stage) -> int:
    (dims, components), (coarse, size) = map(record.field_shape, (stage.level, stage.level + 1))
    sites, matrix = prod(dims), prod(coarse) * size**2 * COMPLEX_BYTES
    by_kind = {
        "gauge": sites * 4 * LINK_BYTES,
        "smear": sites * 4 * LINK_BYTES,
        "ghost": sum(sites // extent for extent in dims) * LINK_BYTES,
        "null": sites * components * size // 2 * COMPLEX_BYTES,
        "transfer": matrix // 2,
        "coarse": (DIRECTIONS + 1) * matrix,
        "verify": 0,
    }
    return by_kind[stage.kind] + FILE_BYTES


def disk_notes(folder: Path, record: SetupRecord, to_do: Collection[str]) -> list[str]:
    """Only a warning, since room may be freed while the run computes. The folder need not exist."""
    needed = sum(stored_bytes(record, record.stage(name)) for name in to_do)
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    warning = f"{needed / 1e9:.3g} GB are to be written, but the disk has {free / 1e9:.3g} GB free"
    return [warning] * (needed > free)
