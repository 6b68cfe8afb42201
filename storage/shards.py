"""Writes, checks and reads one checkpoint file, hashing its bytes as they pass."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from mgsetup.storage.container import Layout, contiguous_layout, virtual_layout
from mgsetup.storage.errors import DamageError
from mgsetup.storage.manifest import Segment, Shape, StoredArray, StoredFile
from mgsetup.storage.stream import Stream, synced_stream

_PIECE_BYTES = 4 << 20
_STEP_BYTES = 4 << 20
"""Bytes are hashed and copied in steps that stay in the processor's cache."""


@dataclass(frozen=True)
class Slab:
    """One rank's box of an array. A rank that owns none of it has an extent with a zero."""

    array: StoredArray
    origin: Shape
    extent: Shape
    chunks: Iterable[NDArray[Any]]
    """The box, cut along its first axis. A chunk's buffer may be reused for the next."""

    @classmethod
    def whole(cls, values: NDArray[Any], axes: Sequence[str], owned: bool = True) -> "Slab":
        """A small array that every rank knows and one of them stores."""
        array = StoredArray(axes=tuple(axes), shape=values.shape, dtype=values.dtype.name)
        nothing = (0,) * values.ndim
        return cls(array, nothing, values.shape if owned else nothing, [values])


def _gaps(size: int, segments: Iterable[Segment]) -> Iterator[tuple[int, int]]:
    position = 0
    for segment in sorted(segments, key=lambda each: each.offset):
        yield position, segment.offset
        position = segment.offset + segment.size
    yield position, size


class _PieceHasher:
    """Hashes a stream in pieces of one size, however it is cut when it arrives."""

    def __init__(self, piece_bytes: int) -> None:
        self._piece_bytes = piece_bytes
        self._pieces: list[xxhash.xxh3_64] = []
        self.length = 0

    def update(self, data: memoryview) -> None:
        while data:
            filled = self.length % self._piece_bytes
            if not filled:
                self._pieces.append(xxhash.xxh3_64())
            head = data[: self._piece_bytes - filled]
            self._pieces[-1].update(head)
            self.length += len(head)
            data = data[len(head) :]

    def checksums(self) -> tuple[str, ...]:
        return tuple(piece.hexdigest() for piece in self._pieces)


def _write_segment(stream: Stream, slab: Slab, segment: Segment) -> Segment:
    hasher = _PieceHasher(segment.rows_per_piece * segment.row_bytes)
    for chunk in slab.chunks:
        data = np.ascontiguousarray(chunk, slab.array.dtype).reshape(-1).view(np.uint8)
        for first in range(0, data.size, _STEP_BYTES):
            step = data[first : first + _STEP_BYTES].data
            hasher.update(step)
            stream.write(step)
    if hasher.length != segment.size:
        raise ValueError(f"chunks of {hasher.length} bytes do not fill a box of {segment.size}")
    return segment.model_copy(update={"checksums": hasher.checksums()})


def _empty_segment(slab: Slab, offset: int) -> Segment:
    row_bytes = math.prod(slab.extent[1:]) * np.dtype(slab.array.dtype).itemsize
    return Segment(
        origin=slab.origin,
        extent=slab.extent,
        offset=offset,
        row_bytes=row_bytes,
        rows_per_piece=max(1, _PIECE_BYTES // row_bytes),
    )


def _write_file(path: Path, name: str, layout: Layout, slabs: Mapping[str, Slab]) -> StoredFile:
    size = layout.image.size
    order = sorted(slabs, key=layout.offsets.__getitem__)
    segments = {array: _empty_segment(slabs[array], layout.offsets[array]) for array in order}
    gaps = [layout.image.between(*gap) for gap in _gaps(size, segments.values())]
    with synced_stream(path, size) as stream:
        for array, gap in zip(order, gaps[:-1], strict=True):
            stream.write(gap)
            segments[array] = _write_segment(stream, slabs[array], segments[array])
        stream.write(gaps[-1])
    frame = xxhash.xxh3_64_hexdigest(b"".join(gaps))
    return StoredFile(name=name, size=size, frame=frame, segments=segments)


def write_shard(path: Path, name: str, slabs: Mapping[str, Slab]) -> StoredFile:
    """Writes and syncs this rank's boxes at `path`, as a file that will be called `name`."""
    owned = {array: slab for array, slab in slabs.items() if all(slab.extent)}
    layout = contiguous_layout(
        {array: slab.array for array, slab in owned.items()},
        {array: (slab.origin, slab.extent) for array, slab in owned.items()},
    )
    return _write_file(path, name, layout, owned)


def write_index(
    path: Path, name: str, arrays: Mapping[str, StoredArray], shards: Sequence[StoredFile]
) -> StoredFile:
    """Writes the file that joins the shards."""
    return _write_file(path, name, virtual_layout(arrays, shards), {})


def check_size(path: Path, stored: StoredFile) -> None:
    try:
        size = path.stat().st_size
    except FileNotFoundError:
        raise DamageError(f"{path} is missing") from None
    if size != stored.size:
        change = "is truncated" if size < stored.size else "has grown"
        raise DamageError(f"{path} {change}: {size} bytes instead of {stored.size}")


@contextmanager
def _opened(path: Path, stored: StoredFile) -> Iterator[BinaryIO]:
    check_size(path, stored)
    with path.open("rb") as file:
        yield file


def check_frame(path: Path, stored: StoredFile) -> None:
    """Checks the size, and every byte that is not an array's value."""
    frame = xxhash.xxh3_64()
    with _opened(path, stored) as file:
        for start, stop in _gaps(stored.size, stored.segments.values()):
            file.seek(start)
            frame.update(file.read(stop - start))
    if frame.hexdigest() != stored.frame:
        raise DamageError(f"{path} fails its checksum in the HDF5 metadata")


def read_piece(
    path: Path, stored: StoredFile, array: str, piece: int, out: NDArray[Any] | None = None
) -> None:
    """Checks one piece of a segment and, given a contiguous `out` of its size, keeps it there."""
    segment = stored.segments[array]
    rows = segment.rows(piece)
    size = len(rows) * segment.row_bytes
    kept = None if out is None else out.reshape(-1).view(np.uint8)
    scratch = np.empty(min(size, _STEP_BYTES) if kept is None else 0, np.uint8)
    checksum = xxhash.xxh3_64()
    with _opened(path, stored) as file:
        file.seek(segment.offset + rows.start * segment.row_bytes)
        for first in range(0, size, _STEP_BYTES):
            step = scratch[: size - first] if kept is None else kept[first : first + _STEP_BYTES]
            file.readinto(step.data)  # type: ignore[attr-defined]
            checksum.update(step.data)
    if checksum.hexdigest() != segment.checksums[piece]:
        raise DamageError(f"{path} fails its checksum in the array {array}")
