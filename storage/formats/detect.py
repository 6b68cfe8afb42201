"""Tells a gauge file's format by its content. Extensions mislead."""

from collections.abc import Sequence
from pathlib import Path

from mgsetup.storage.errors import FormatError, TruncatedError
from mgsetup.storage.formats import hdf5, ildg, lime, milc, native, nersc, pyquda, qdpxx, qlua
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.slab import Dims, checked_dims, dims_text, first_bytes
from mgsetup.storage.formats.unmarked import open_unmarked, starts_with_sizes


def open_gauge(path: str | Path, dims: Sequence[int] | None = None) -> GaugeFile:
    """Checks the header against the file's size. `dims` is for files that do not state theirs."""
    path = Path(path)
    given = None if dims is None else checked_dims(path, dims)
    file = _open_by_content(path, given)
    if given and given != file.dims:
        raise FormatError(
            f"{path}: the lattice is {dims_text(file.dims)}, not {dims_text(given)} as given"
        )
    return file


def _open_by_content(path: Path, given: Dims | None) -> GaugeFile:
    start = first_bytes(path)
    for magic, opener in _OPENERS.items():
        if start.startswith(magic):
            return opener(path, given)
    if starts_with_sizes(start):
        return open_unmarked(path, given)
    if len(start) < 4 or any(magic.startswith(start) for magic in _OPENERS):
        raise TruncatedError(f"{path}: the file is truncated: it has only {len(start)} bytes")
    raise FormatError(
        f"{path}: not a gauge file in a known format "
        "(HDF5, ILDG, SciDAC, NERSC, MILC, openQCD or DD-alphaAMG)"
    )


def _open_hdf5(path: Path, given: Dims | None) -> GaugeFile:
    with hdf5.opened(path) as file:
        if hasattr(file.get(native.DATASET), "shape"):
            return native.open_native(path, file)
        if all(hasattr(file.get(name), "shape") for name in pyquda.DATASETS):
            return pyquda.open_pyquda(path, file)
        shapes = hdf5.complex_shapes(path, file)
        datasets, groups = qdpxx.find_datasets(shapes), qlua.find_groups(shapes)
        if len(datasets + groups) > 1:
            names = ", ".join(map(repr, (datasets + groups)[:5]))
            raise FormatError(f"{path}: the file holds several gauge fields ({names})")
        if datasets:
            return qdpxx.open_qdpxx(path, file, datasets[0])
        if groups:
            return qlua.open_qlua(path, file, groups[0], given)
    raise FormatError(
        f"{path}: the HDF5 file has no complex dataset 'gauge' of shape (T, Z, Y, X, 4, 3, 3), "
        "and no gauge field of PyQUDA, QDP++ or Qlua"
    )


_OPENERS = {
    hdf5.MAGIC: _open_hdf5,
    lime.MAGIC: ildg.open_ildg,
    nersc.MAGIC: nersc.open_nersc,
    **dict.fromkeys(milc.BYTE_ORDERS, milc.open_milc),
}
