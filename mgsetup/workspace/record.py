"""What a set-up folder says of itself. Needs no device.

The record has all that later commands need, so a folder works without its set-up file or sources.
"""

from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from mgsetup.config.levels import level_dims
from mgsetup.config.setup import Setup
from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims
from mgsetup.lattice.shape import FieldShape
from mgsetup.lattice.stencil import Stencil
from mgsetup.multigrid.settings import FullLevel
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.documents import Document, read_document
from mgsetup.storage.folder import Folder
from mgsetup.storage.manifest import Provenance

GIVEN_UP = "given_up"
"""Among a stage's diagnostics: the error for which it has no fields. See `Action.falls_back`."""


class Stage(Document):
    name: str
    """With a list of masses, the second one's stages end in @2. They share the directories."""
    kind: str
    level: int
    target: int
    """The index into `Action.targets`."""
    key: str
    inputs: tuple[str, ...]
    settings: dict[str, Any]
    label: str = Field("", exclude_if=lambda label: not label)
    """The name of the table that asks for it, if there is one."""
    uses: tuple[str, ...] = Field((), exclude_if=lambda names: not names)
    """Stages that must be made first, but that leave no trace in its result or its key."""

    @property
    def directory(self) -> str:
        return self.name.partition("@")[0]


class LevelLayout(NamedTuple):
    dims: Dims
    shape: FieldShape
    stencil: Stencil


class Source(Document):
    """Content from outside the folder, as it was when it was hashed."""

    path: Path
    digest: str
    size: int = 0
    mtime_ns: int = 0

    def is_unchanged(self) -> bool:
        """Judged by size and time alone."""
        try:
            now = self.path.stat()
        except OSError:
            return False
        return (now.st_size, now.st_mtime_ns) == (self.size, self.mtime_ns)


class SetupRecord(Document):
    """`mgsetup.json`: the settings of the latest run."""

    setup: Setup
    """Without its `output`, which is wherever the record lies."""
    dims: Dims
    levels: tuple[FullLevel, ...]
    sources: dict[str, Source]
    """By the name of the stage that reads each."""
    stages: tuple[Stage, ...]

    def stage(self, name: str) -> Stage:
        return next(stage for stage in self.stages if stage.name == name)

    def find(self, kind: str, level: int = 0, target: int = 0) -> Stage:
        return next(s for s in self.stages if (s.kind, s.level, s.target) == (kind, level, target))

    def needed_for(self, *names: str) -> list[str]:
        """Those stages and all that they are made from, in running order."""
        needed = set(names)
        for stage in reversed(self.stages):
            needed.update(stage.inputs if stage.name in needed else ())
        return [stage.name for stage in self.stages if stage.name in needed]

    def steps_to(self, name: str) -> list[str]:
        """The same for one stage and those that it uses."""
        return self.needed_for(name, *self.stage(name).uses)

    def layout(self, level: int) -> LevelLayout:
        """With the shape of the level's null vectors, and the stencil that is coarsened."""
        action = self.setup.action
        shape, stencil = action.shape.one_copy, action.coarsened_stencil
        for finer in self.levels[:level]:
            shape, stencil = shape.coarsened(finer.vectors), stencil.coarsened(finer.block)
        return LevelLayout(level_dims(self.dims, self.levels)[level], shape, stencil)

    def field_shape(self, level: int) -> FieldShape:
        """That of the fields which the level's operator takes."""
        return reduce(
            FieldShape.coarsened,
            (each.vectors for each in self.levels[:level]),
            self.setup.action.shape,
        )

    def target_index(self, number: int) -> int:
        """From the number that users give, which counts from 1."""
        if number not in range(1, 1 + (count := len(self.setup.action.targets))):
            raise InputError(f"target {number} is not among 1 to {count}")
        return number - 1


def checkpoint_of(folder: Folder, stage: Stage) -> Checkpoint:
    return folder.checkpoint(stage.directory, stage.key)


def given_up(made: Provenance | None) -> str:
    """Why a stage has no fields, if it was given up."""
    return str(made.diagnostics.get(GIVEN_UP, "")) if made else ""


def read_record(folder: Folder) -> SetupRecord:
    if folder.path.is_file():
        raise InputError(f"{folder.path} is a file; name the set-up's output folder")
    record = read_document(folder.record_path, SetupRecord)
    if record is None:
        problem = "it has no mgsetup.json" if folder.path.is_dir() else "no such folder"
        raise InputError(f"{folder.path} is not a set-up folder: {problem}")
    return record
