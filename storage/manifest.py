"""What a committed stage says about itself: enough to inspect it without opening a field."""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import Any, ClassVar

from pydantic import ConfigDict, Field

from mgsetup.storage.documents import FORMAT_VERSION, Document, fingerprint

Shape = tuple[int, ...]
HALF_X = "x/2"
"""The axis of an array that holds one parity."""
PARITY_VERSION = 2
"""The format version that brought such arrays."""


class StoredArray(Document):
    """One array in global order."""

    axes: tuple[str, ...]
    shape: Shape
    dtype: str


def version_for(arrays: Iterable[StoredArray]) -> int:
    return PARITY_VERSION if any(HALF_X in array.axes for array in arrays) else FORMAT_VERSION


class Segment(Document):
    """The box of an array that one file holds, in C order from byte `offset`."""

    origin: Shape
    extent: Shape
    offset: int
    row_bytes: int
    """The size of one index of the first axis."""
    rows_per_piece: int
    checksums: tuple[str, ...] = ()
    """One for each piece, so that a reader checks just what it reads."""

    @property
    def size(self) -> int:
        return self.extent[0] * self.row_bytes

    def rows(self, piece: int) -> range:
        """The rows of a piece, counted from the segment's first."""
        first = piece * self.rows_per_piece
        return range(first, min(first + self.rows_per_piece, self.extent[0]))

    @property
    def pieces(self) -> int:
        return math.ceil(self.extent[0] / self.rows_per_piece)


class StoredFile(Document):
    """One HDF5 file. Its segments' checksums and `frame` together cover every byte."""

    name: str
    size: int
    frame: str
    """The checksum of all bytes outside the segments."""
    segments: dict[str, Segment]


class Input(Document):
    """A stage that this one was computed from."""

    key: str
    content: str


class Provenance(Document):
    """How a stage was computed."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    settings: dict[str, Any] = Field(default_factory=dict)
    """The settings in the key."""
    seconds: float = 0.0
    """Computing alone: no checkpoint I/O, no compiling or loading of kernels."""
    compile_seconds: float = 0.0
    load_seconds: float = 0.0
    """Reading files, rebuilding what earlier stages made, and waiting for the disk."""
    diagnostic_seconds: float = 0.0
    """Measuring the figures in `diagnostics`, which only reports need."""
    versions: dict[str, str] = Field(default_factory=dict)
    backend: str = ""
    device: str = ""
    grid: Shape = (1, 1, 1, 1)
    seed: int | None = None
    peak_bytes: int = 0
    """The most device memory that a rank had held when the stage ended."""
    part_bytes: int = Field(default=0, exclude_if=lambda size: not size)
    """Of the further checkpoints that belong to the stage."""
    diagnostics: dict[str, Any] = Field(default_factory=dict)


class Manifest(Provenance):
    """Written last: a stage is committed exactly when its manifest exists."""

    stage: str
    key: str
    created: datetime
    write_seconds: float
    inputs: dict[str, Input]
    arrays: dict[str, StoredArray]
    files: tuple[StoredFile, ...]
    dropped: bool = False
    """The fields were deleted on purpose; the manifest stays as a record."""
    stands_for: str = ""
    """The `content` of the fields that these bring back, or that they had before a supplement."""

    newest_version: ClassVar[int] = PARITY_VERSION

    def least_version(self) -> int:
        return version_for(self.arrays.values())

    @property
    def size(self) -> int:
        """Bytes on disk."""
        return 0 if self.dropped else self.part_bytes + sum(file.size for file in self.files)

    @property
    def content(self) -> str:
        """Identifies the stored bits and their ancestry.

        Another device rounds differently under the same key, so keys alone cannot say whether two
        checkpoints belong together.
        """
        checksums = [segment.checksums for file in self.files for segment in file.segments.values()]
        inputs = {name: each.content for name, each in self.inputs.items()}
        return self.stands_for or fingerprint([checksums, inputs])
