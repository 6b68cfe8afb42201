"""The HDF5 wrapping of checkpoint arrays.

HDF5 only lays a file out, in memory. The bytes then move by plain system calls, which release the
interpreter's lock, can be hashed on their way, and report a full disk as an `OSError`.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgsetup.storage.manifest import Shape, StoredArray, StoredFile, version_for

_PAGE = 4096


class SparseImage(io.RawIOBase):
    """A file in memory that keeps only what was written."""

    def __init__(self) -> None:
        self.size = 0
        self._position = 0
        self._writes: list[tuple[int, bytes]] = []

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size

    def write(self, data: Any) -> int:
        written = bytes(data)
        self._writes.append((self._position, written))
        self._position += len(written)
        self.size = max(self.size, self._position)
        return len(written)

    def readinto(self, buffer: Any) -> int:
        count = len(buffer)
        buffer[:] = self.between(self._position, self._position + count)
        self._position += count
        return count

    def between(self, start: int, stop: int) -> bytes:
        result = bytearray(stop - start)
        for position, data in self._writes:
            first, last = max(start, position), min(stop, position + len(data))
            if first < last:
                result[first - start : last - start] = data[first - position : last - position]
        return bytes(result)


@dataclass(frozen=True)
class Layout:
    """A file without its arrays' values, and the byte at which each array starts."""

    image: SparseImage
    offsets: dict[str, int]


@contextmanager
def _new_file(image: SparseImage, arrays: Mapping[str, StoredArray]) -> Iterator[Any]:
    import h5py

    with h5py.File(image, "w", alignment_threshold=16 * _PAGE, alignment_interval=_PAGE) as file:
        file.attrs["format_version"] = version_for(arrays.values())
        yield file


def _label(dataset: Any, array: StoredArray) -> None:
    dataset.attrs["axes"] = list(array.axes)


def reserve(file: Any, name: str, shape: Shape, dtype: str) -> Any:
    """A contiguous dataset that has its place in the file, and nothing written there."""
    import h5py

    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    return file.create_dataset(name, shape, dtype, dcpl=properties, fill_time="never")


def contiguous_layout(
    arrays: Mapping[str, StoredArray], boxes: Mapping[str, tuple[Shape, Shape]]
) -> Layout:
    """A file with room for each (origin, extent) box."""
    image = SparseImage()
    offsets = {}
    with _new_file(image, arrays) as file:
        for name, (origin, extent) in boxes.items():
            dataset = reserve(file, name, extent, arrays[name].dtype)
            _label(dataset, arrays[name])
            if extent != arrays[name].shape:
                dataset.attrs["origin"] = origin
            offsets[name] = dataset.id.get_offset()
    return Layout(image, offsets)


def virtual_layout(arrays: Mapping[str, StoredArray], shards: Sequence[StoredFile]) -> Layout:
    """A file that shows the shards to any HDF5 reader as whole arrays. A lost one reads as NaN."""
    import h5py

    image = SparseImage()
    with _new_file(image, arrays) as file:
        for name, array in arrays.items():
            whole = h5py.VirtualLayout(array.shape, array.dtype)
            whole.dcpl.set_obj_track_times(False)  # Equal fields must give equal files.
            for shard in shards:
                if segment := shard.segments.get(name):
                    box = zip(segment.origin, segment.extent, strict=True)
                    whole[tuple(slice(first, first + count) for first, count in box)] = (
                        h5py.VirtualSource(shard.name, name, segment.extent, array.dtype)
                    )
            missing = np.array(np.nan, array.dtype)
            _label(file.create_virtual_dataset(name, whole, fillvalue=missing), array)
    return Layout(image, {})
