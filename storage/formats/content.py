"""The bytes of a user's file, or those inside it if it is gzipped."""

import os
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import FileIO
from pathlib import Path
from typing import IO, Any

from mgsetup.storage.errors import FormatError, TruncatedError
from mgsetup.storage.formats import gzipped


@contextmanager
def _stored(path: Path) -> Iterator[FileIO]:
    try:
        with path.open("rb", buffering=0) as file:
            yield file
    except OSError as error:
        raise FormatError(f"{path}: cannot be read: {error.strerror}") from error


def _starts_as_gzip(file: FileIO) -> bool:
    return os.pread(file.fileno(), len(gzipped.MAGIC), 0) == gzipped.MAGIC


def is_gzipped(path: Path) -> bool:
    with _stored(path) as file:
        return _starts_as_gzip(file)


@contextmanager
def reading(path: Path) -> Iterator[FileIO | gzipped.Unpacked]:
    """Unbuffered, so that no more is read than is asked for."""
    with _stored(path) as file:
        yield gzipped.Unpacked(path, file) if _starts_as_gzip(file) else file


def read_bytes(path: Path, offset: int, most: int) -> bytes:
    with reading(path) as file:
        file.seek(offset)
        return file.read(most) or b""


def read_header(path: Path, layout: str) -> tuple[tuple[Any, ...], int]:
    """The numbers of a binary header with this `struct` layout, and its size."""
    header = read_bytes(path, 0, size := struct.calcsize(layout))
    if len(header) < size:
        raise TruncatedError(f"{path}: the file is truncated inside its header")
    return struct.unpack(layout, header), size


def size_of(path: Path) -> int:
    with reading(path) as file:
        return file.seek(0, os.SEEK_END)


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell its format."""
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a forbidden folder)
        in_parts = os.path.exists(f"{path}.vol0000")  # noqa: PTH110
        hint = ", only the parts of a SciDAC multi-file volume; save it as a single file"
        raise FormatError(f"{path}: no such file{hint * in_parts}")
    if not path.is_file():  # Opening a pipe would hang.
        raise FormatError(f"{path}: not a regular file")
    return read_bytes(path, 0, 20)


@lru_cache(maxsize=1)
def _unpacked_copy(path: Path, version: object) -> IO[bytes]:
    copy = tempfile.TemporaryFile()  # noqa: SIM115 (it closes on leaving the cache)
    with reading(path) as file:
        try:
            shutil.copyfileobj(file, copy)
            copy.flush()
        except OSError as error:
            raise FormatError(
                f"{path}: cannot be unpacked into {tempfile.gettempdir()}: {error.strerror}; "
                "unpack it yourself, or set TMPDIR"
            ) from error
    return copy


def unpacked_copy(path: Path) -> IO[bytes]:
    """A gzip file's content on disk. It has no name, so not even a kill leaves it behind."""
    with _stored(path) as file:
        return _unpacked_copy(path, gzipped.version_of(file))
