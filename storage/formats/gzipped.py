"""Reads anywhere in a gzip file, without unpacking it to memory or disk.

`gzip.GzipFile` starts again from the beginning for every step back, which makes reading by slabs
quadratic. Here one pass checks the file and keeps copies of zlib's state along the way.
"""

import io
import os
import zlib
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from mgsetup.storage.errors import FormatError, TruncatedError

MAGIC = b"\x1f\x8b\x08"

PIECE_BYTES = 2**16
_MOST_BOOKMARKS = 1024
"""Of about 50 kB each."""


def _new_inflater() -> Any:
    return zlib.decompressobj(16 + zlib.MAX_WBITS)


@dataclass
class _Bookmark:
    position: int = 0
    packed_position: int = 0
    inflater: Any = field(default_factory=_new_inflater)

    def copy(self) -> "_Bookmark":
        return _Bookmark(self.position, self.packed_position, self.inflater.copy())

    def advance(self, path: Path, file: io.FileIO) -> bytes:
        """The next piece of the content, which is empty at its end."""
        piece = b""
        while not piece:
            packed = os.pread(file.fileno(), PIECE_BYTES, self.packed_position)
            if self.inflater.eof:
                if not packed.startswith(MAGIC):  # Like gzip, ignore padding after the last member.
                    break
                self.inflater = _new_inflater()
            try:
                piece = self.inflater.decompress(packed, 2 * PIECE_BYTES)
            except zlib.error as error:
                raise FormatError(f"{path}: the gzip file is damaged: {error}") from None
            if not (packed or piece or self.inflater.eof):
                raise TruncatedError(f"{path}: the gzip file is truncated")
            left = self.inflater.unused_data if self.inflater.eof else self.inflater.unconsumed_tail
            self.packed_position += len(packed) - len(left)
        self.position += len(piece)
        return piece


def version_of(file: io.FileIO) -> object:
    """Changes when the file does. Its last bytes hold a CRC."""
    found = os.fstat(file.fileno())
    return found.st_size, found.st_mtime_ns, os.pread(file.fileno(), 8, max(found.st_size - 8, 0))


@lru_cache(maxsize=8)
def _bookmarks_of(path: Path, version: object) -> list[_Bookmark]:
    """Evenly spread, with the last at the end of the content."""
    place, spacing = _Bookmark(), 4 * PIECE_BYTES
    bookmarks = [place.copy()]
    with path.open("rb", buffering=0) as file:
        while place.advance(path, file):
            if place.position >= bookmarks[-1].position + spacing:
                bookmarks.append(place.copy())
            if len(bookmarks) > _MOST_BOOKMARKS:
                bookmarks, spacing = bookmarks[::2], 2 * spacing
    return [*bookmarks, place]


class Unpacked(io.RawIOBase):
    """The content of an open gzip file. Reading only its start does not go through the rest."""

    def __init__(self, path: Path, file: io.FileIO) -> None:
        self._path, self._file = path, file
        self._position = 0
        self._place, self._piece = _Bookmark(), b""  # The piece ends at the place.

    @cached_property
    def _bookmarks(self) -> list[_Bookmark]:
        return _bookmarks_of(self._path, version_of(self._file))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self._bookmarks[-1].position
        self._position = offset + self._position * (whence == os.SEEK_CUR)
        return self._position

    def readinto(self, buffer: Any) -> int:
        out, filled = memoryview(buffer).cast("B"), 0
        while filled < len(out) and (ahead := self._ahead()):
            count = min(len(ahead), len(out) - filled)
            out[filled : filled + count] = ahead[:count]
            filled, self._position = filled + count, self._position + count
        return filled

    def _ahead(self) -> memoryview:
        """Some bytes from the present position on."""
        is_behind = self._position < self._place.position - len(self._piece)
        if is_behind or self._position > self._place.position + PIECE_BYTES:
            after = bisect_right(self._bookmarks, self._position, key=lambda each: each.position)
            nearest = self._bookmarks[after - 1]
            if is_behind or nearest.position > self._place.position:
                self._place, self._piece = nearest.copy(), b""
        while self._place.position <= self._position:
            self._piece = self._place.advance(self._path, self._file)
            if not self._piece:
                break
        return memoryview(self._piece)[self._position - self._place.position :]
