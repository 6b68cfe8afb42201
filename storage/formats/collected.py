"""The HDF5 file of `mgsetup collect`: groups of arrays whose axes are dimension scales."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mgsetup.storage.container import SparseImage, reserve
from mgsetup.storage.formats.output import replacing
from mgsetup.storage.manifest import StoredArray

FORMAT = "mgsetup collection"
FORMAT_VERSION = 1


class Labelled(NamedTuple):
    axes: tuple[str, ...]
    values: ArrayLike


def is_collection(path: Path) -> bool:
    import h5py

    with suppress(OSError):
        if path.is_file():
            with h5py.File(path, "r", locking=False) as file:
                return str(file.attrs.get("format")) == FORMAT
    return False


class Rows:
    """Arrays that grow together along their first axis. They wait on disk for their length."""

    def __init__(self, path: Path, spool: IO[bytes]) -> None:
        self._path, self._spool, self.count = path, spool, 0
        self.layout: dict[str, StoredArray] = {}
        """Of one row, by GROUP/NAME. The axes are those of the whole array."""

    def append(self, row: Mapping[str, Labelled]) -> str:
        """Or says how the row differs from the first, and leaves it out."""
        arrays = {name: np.asarray(each.values) for name, each in row.items()}
        layout = {
            name: StoredArray(axes=row[name].axes, shape=array.shape, dtype=array.dtype.name)
            for name, array in arrays.items()
        }
        self.layout = self.layout or layout
        for name in self.layout | layout:
            if (own := layout.get(name)) != (first := self.layout.get(name)):
                return f"{name} is {_described(own)}, where the first has {_described(first)}"
        for name in self.layout:
            self._spool.write(arrays[name].tobytes())
        self.count += 1
        return ""

    def finish(
        self, labels: Mapping[str, Labelled], attributes: Mapping[str, Mapping[str, Any]]
    ) -> None:
        """Axes without labels count from 0. HDF5 only lays the file out; see `container`."""
        import h5py

        image = SparseImage()
        with h5py.File(image, "w") as file:
            for name, each in labels.items():
                file[name] = _storable(np.asarray(each.values))
            offsets = {
                name: reserve(file, name, (self.count, *row.shape), row.dtype).id.get_offset()
                for name, row in self.layout.items()
            }
            axes = {name: each.axes for name, each in labels.items()}
            for name, own in (axes | {n: row.axes for n, row in self.layout.items()}).items():
                _attach_scales(file[name], own)
            for name, values in attributes.items():
                file[name].attrs.update(values)
            file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION)
        self._write(image, offsets)

    def _write(self, image: SparseImage, offsets: Mapping[str, int]) -> None:
        places, row_bytes = {}, 0
        for name, row in self.layout.items():
            size = int(np.prod(row.shape)) * np.dtype(row.dtype).itemsize
            places[name], row_bytes = (row_bytes, size), row_bytes + size
        self._spool.flush()
        with self._path.open("wb") as out:
            for name in sorted(offsets, key=offsets.__getitem__):
                out.write(image.between(out.tell(), offsets[name]))
                start, size = places[name]
                for position in range(start, self.count * row_bytes, row_bytes):
                    out.write(os.pread(self._spool.fileno(), size, position))
            out.write(image.between(out.tell(), image.size))


def _described(array: StoredArray | None) -> str:
    return f"{array.dtype} of shape {array.shape}" if array else "nothing"


def _storable(values: NDArray[Any]) -> NDArray[Any]:
    import h5py

    if values.dtype.kind != "U":
        return values
    texts = [text.encode(errors="backslashreplace") for text in values.tolist()]
    return np.array(texts, h5py.string_dtype())


def _attach_scales(dataset: Any, axes: tuple[str, ...]) -> None:
    group = dataset.parent
    dataset.attrs["axes"] = list(axes)
    for dimension, axis, size in zip(dataset.dims, axes, dataset.shape, strict=True):
        scale = group[axis] if axis in group else group.create_dataset(axis, data=np.arange(size))
        if not scale.is_scale:
            scale.make_scale(axis)
        if scale != dataset:
            dimension.attach_scale(scale)


@contextmanager
def collecting(path: Path) -> Iterator[Rows]:
    """The block calls `finish`, or raises and leaves `path` as it was."""
    with replacing(path) as temporary, tempfile.TemporaryFile(dir=path.parent) as spool:
        yield Rows(temporary, spool)
