"""Reads any box of a stored array from whichever shards hold it."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mgsetup.storage.manifest import Manifest, Segment, Shape, StoredFile
from mgsetup.storage.shards import check_frame, read_piece

_CHUNKS_AHEAD = 3

T = TypeVar("T")
Box = tuple[range, ...]


def _box(origin: Shape, extent: Shape) -> Box:
    return tuple(range(first, first + count) for first, count in zip(origin, extent, strict=True))


def _overlap(one: Box, other: Box) -> Box:
    return tuple(
        range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True)
    )


def _within(part: Box, whole: Box) -> tuple[slice, ...]:
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, whole, strict=True)
    )


def _piece_box(segment: Segment, piece: int) -> Box:
    rows, *rest = _box(segment.origin, segment.extent)
    within = segment.rows(piece)
    return (rows[within.start : within.stop], *rest)


def read_box(
    directory: Path, manifest: Manifest, array: str, origin: Shape, extent: Shape
) -> Iterator[NDArray[Any]]:
    """Yields the box in chunks along its first axis, reading a few ahead in threads.

    Axes that `origin` and `extent` leave out are read whole. A chunk's buffer is reused once the
    next is asked for. Raises `DamageError` rather than yield a byte that fails its checksum.
    """
    stored = manifest.arrays[array]
    given = len(extent)
    wanted = _box(origin + (0,) * (len(stored.shape) - given), extent + stored.shape[given:])
    if _overlap(wanted, _box((0,) * len(stored.shape), stored.shape)) != wanted:
        raise ValueError(f"the box {wanted} lies outside {array} of shape {stored.shape}")
    pieces: list[tuple[StoredFile, int, Box]] = [
        (file, piece, box)
        for file in manifest.files
        if (segment := file.segments.get(array))
        for piece in range(segment.pieces)
        if all(_overlap(box := _piece_box(segment, piece), wanted))
    ]
    for file in {file.name: file for file, _, _ in pieces}.values():
        check_frame(directory / file.name, file)
    cuts = sorted({max(box[0].start, wanted[0].start) for _, _, box in pieces} | {wanted[0].stop})
    chunks = [(range(*rows), *wanted[1:]) for rows in itertools.pairwise(cuts)]
    largest = (max((len(chunk[0]) for chunk in chunks), default=0), *map(len, wanted[1:]))

    def fill(chunk: Box, buffer: NDArray[Any]) -> NDArray[Any]:
        out = buffer[: len(chunk[0])]
        for file, piece, box in pieces:
            if box == chunk:
                read_piece(directory / file.name, file, array, piece, out)
            elif all(common := _overlap(box, chunk)):
                values = np.empty([len(axis) for axis in box], stored.dtype)
                read_piece(directory / file.name, file, array, piece, values)
                out[_within(common, chunk)] = values[_within(common, box)]
        return out

    buffers = [np.empty(largest, stored.dtype) for _ in chunks[: _CHUNKS_AHEAD + 1]]
    reads = (partial(fill, *pair) for pair in zip(chunks, itertools.cycle(buffers)))
    yield from read_ahead(reads) if len(chunks) > 1 else (read() for read in reads)


def read_ahead(reads: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Their results in order, while threads are at the next few."""
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(_CHUNKS_AHEAD) as pool:
        for read in reads:
            pending.append(pool.submit(read))
            if len(pending) > _CHUNKS_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
