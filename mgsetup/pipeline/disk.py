"""The disk space that a set-up will take."""

import shutil
from pathlib import Path

from mgsetup.stages.registry import KINDS, part_keys
from mgsetup.workspace.record import SetupRecord, Stage

FILE_BYTES = 8 << 10
"""The manifest and HDF5's own bytes."""


def is_stored(record: SetupRecord, stage: Stage) -> bool:
    """Whether its arrays are, and not just its manifest."""
    return record.setup.checkpoints == "all" or not KINDS[stage.kind].sets_up


def stored_bytes(record: SetupRecord, stage: Stage) -> int:
    arrays = KINDS[stage.kind].stored_bytes(record, stage) if is_stored(record, stage) else 0
    return arrays + FILE_BYTES * (1 + len(part_keys(stage)))


def disk_notes(folder: Path, needed: int) -> list[str]:
    """Only a warning, since room may be freed while the run computes. The folder need not exist."""
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    warning = f"{needed / 1e9:.3g} GB are to be written, but the disk has {free / 1e9:.3g} GB free"
    return [warning] * (needed > free)
