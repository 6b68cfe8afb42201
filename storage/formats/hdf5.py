"""What the HDF5 layouts share. h5py is loaded on first use."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mgsetup.storage.errors import FormatError, TruncatedError
from mgsetup.storage.formats.checksums import Checksum, pyquda_sums
from mgsetup.storage.formats.content import first_bytes, is_gzipped, reading, size_of, unpacked_copy
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.group import wrong_group
from mgsetup.storage.formats.links import Links
from mgsetup.storage.formats.slab import Box, Dims, SiteArray, checked_dims

MAGIC = b"\x89HDF\r\n\x1a\n"

# A dataset's shape with its element's own shape appended, by the dataset's name.
Shapes = dict[str, tuple[int, ...]]

_MAX_OBJECTS = 10_000
_SMALLEST_FILE_BYTES = 96


@contextmanager
def _source(path: Path, scattered: bool) -> Iterator[Any]:
    if not is_gzipped(path):
        yield path
    elif scattered:
        yield unpacked_copy(path)
    else:
        with reading(path) as content:
            yield content


@contextmanager
def opened(path: Path, scattered: bool = False) -> Iterator[Any]:
    """The file for reading. Whatever h5py makes of a damaged one becomes a FormatError.

    `scattered` says that each read touches all of the file, which must not unpack it anew.
    """
    import h5py

    try:
        with _source(path, scattered) as source, h5py.File(source, "r") as file:
            yield file
    except FormatError:
        raise
    except BlockingIOError as error:
        raise TruncatedError(f"{path}: another program is still writing the file") from error
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        if "truncated" in str(error) or size_of(path) < _SMALLEST_FILE_BYTES:
            raise TruncatedError(f"{path}: the HDF5 file is truncated") from error
        raise FormatError(f"{path}: the HDF5 file cannot be read: {error}") from error


def complex_shapes(path: Path, file: Any) -> Shapes:
    import h5py

    names: list[str] = []

    def note(name: str) -> None:
        names.append(name)
        if len(names) > _MAX_OBJECTS:
            raise FormatError(f"{path}: the HDF5 file has more than {_MAX_OBJECTS} objects")

    file.visit(note)
    return {
        name: (*item.shape, *item.dtype.shape)
        for name in names
        if isinstance(item := file[name], h5py.Dataset)
        and item.shape
        and item.dtype.base.kind == "c"
    }


def referred_files(path: Path) -> list[Path]:
    """Those that an HDF5 file's external links and virtual or external datasets name."""
    if not first_bytes(path).startswith(MAGIC):
        return []
    import h5py

    names: list[str] = []
    with opened(path) as file:

        def note(name: str, link: Any) -> None:
            if isinstance(link, h5py.ExternalLink):
                names.append(link.filename)
            elif isinstance(link, h5py.HardLink) and isinstance(item := file[name], h5py.Dataset):
                names.extend(each[0] for each in item.external or ())
                names.extend(
                    s.file_name for s in (item.virtual_sources() if item.is_virtual else ())
                )

        file.visititems_links(note)
    return [path.parent / name for name in dict.fromkeys(names)]


def lattice_shape(path: Path, dataset: Any, per_site: tuple[int, ...]) -> Dims:
    """The four lattice axes, as stored, of a whole dataset of `per_site` complex numbers."""
    shape = (*(dataset.shape or ()), *dataset.dtype.shape)
    if dataset.dtype.base.kind != "c":
        raise FormatError(f"{path}: {dataset.name!r} holds {dataset.dtype}, not complex numbers")
    if shape[4:] != per_site or dataset.ndim < 4:
        if len(shape) > 5 and shape[4:-2] == per_site[:-2] and shape[-2] == shape[-1] != 3:
            raise wrong_group(path, shape[-1])
        raise FormatError(
            f"{path}: {dataset.name!r} has shape {shape}, not four lattice axes and {per_site}"
        )
    sizes = checked_dims(path, shape[:4])
    _require_written(path, dataset)
    return sizes


def _holder(path: Path, dataset: Any) -> Path:
    """Not `path`, if an external link led to the dataset. A gzipped file has no such links."""
    return path if is_gzipped(path) else Path(dataset.file.filename)


def _require_written(path: Path, dataset: Any) -> None:
    """HDF5 would give zeros for the parts that nobody wrote."""
    if dataset.is_virtual or dataset.external:
        return
    if dataset.chunks:
        sides = zip(dataset.shape, dataset.chunks, strict=True)
        whole = dataset.id.get_num_chunks() >= math.prod(-(-size // side) for size, side in sides)
    else:
        held = min(dataset.id.get_storage_size(), size_of(_holder(path, dataset)))
        whole = dataset.nbytes <= held
    if not whole:
        raise TruncatedError(
            f"{path}: the file is truncated: {dataset.name!r} promises {dataset.nbytes} bytes, "
            "and not all have been written"
        )


def plain_sites(path: Path, dataset: Any, dims: Dims, site_bytes: int) -> SiteArray | None:
    """Where a dataset lies in its file, if that is one run of this machine's complex128.

    h5py reads in one thread at a time, which would hold up a large field's start.
    """
    import h5py

    offset = dataset.id.get_offset()
    if offset is None or dataset.id.get_type() != h5py.h5t.py_create(np.dtype(np.complex128)):
        return None
    return SiteArray(_holder(path, dataset), offset, dims, site_bytes)


def one_lattice_shape(path: Path, datasets: list[Any]) -> Dims:
    """The lattice axes of four datasets that hold one direction each."""
    shapes = {lattice_shape(path, dataset, (3, 3)) for dataset in datasets}
    if len(shapes) > 1:
        raise FormatError(f"{path}: the four directions have different sizes")
    return shapes.pop()


def attribute_text(value: Any) -> str:
    """A number or string attribute, be it a scalar or an array of one."""
    values = np.ravel(value)
    return str(values.astype(str)[0] if values.size == 1 else value)


@dataclass(frozen=True, kw_only=True)
class Hdf5File(GaugeFile):
    datasets: tuple[str, ...]
    """One for all directions, or one for each."""
    time_first: bool = True
    summed: tuple[str, ...] = ()
    """Those that have PyQUDA's checksum."""
    sites: SiteArray | None = None
    """See `plain_sites`."""

    def _read_slab(self, box: Box, out: Links) -> Checksum:
        sums: Checksum = ()
        if self.sites:
            self.sites.read_into(box, out)
            return sums
        where = box.slices if self.time_first else box.slices[::-1]
        out = out if self.time_first else out.transpose(3, 2, 1, 0, 4, 5, 6)
        targets = np.moveaxis(out, 4, 0) if self.datasets[1:] else out[None]
        with opened(self.path, scattered=not self.time_first) as file:
            for name, target in zip(self.datasets, targets, strict=True):
                target[...] = stored = file[name][where]
                if name in self.summed:
                    sums += pyquda_sums(stored, box.site_ranks(self.dims))
        return sums
