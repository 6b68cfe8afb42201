"""Tells a gauge file's format by its content. Extensions mislead."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from mgsetup.storage.errors import FormatError, TruncatedError
from mgsetup.storage.formats import (
    gzipped,
    hdf5,
    hirep,
    ildg,
    lime,
    milc,
    native,
    nersc,
    pyquda,
    qdpxx,
    qlua,
)
from mgsetup.storage.formats.content import first_bytes, is_gzipped
from mgsetup.storage.formats.gauge_file import GaugeFile, Hints
from mgsetup.storage.formats.slab import checked_dims, dims_text
from mgsetup.storage.formats.unmarked import open_unmarked, starts_with_sizes

Opener = Callable[[Path, Hints], GaugeFile]

_OTHER_PACKERS = {
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"PK\x03\x04": "zip",
    gzipped.MAGIC: "gzip twice",
}


def open_gauge(
    path: str | Path, dims: Sequence[int] | None = None, trust_links: bool = False
) -> GaugeFile:
    """Checks the header against the file's size. `dims` is for files that do not state theirs."""
    path = Path(path)
    given = None if dims is None else checked_dims(path, dims)
    file = _opener_of(path)(path, Hints(given, trust_links))
    if given and given != file.dims:
        raise FormatError(
            f"{path}: the lattice is {dims_text(file.dims)}, not {dims_text(given)} as given"
        )
    return replace(file, trust_links=trust_links)


def _opener_of(path: Path) -> Opener:
    start = first_bytes(path)
    for magic, opener in _BY_MAGIC.items():
        if start.startswith(magic):
            return opener
    if len(start) < 4 or any(magic.startswith(start) for magic in _BY_MAGIC):
        raise TruncatedError(f"{path}: the file is truncated: it has only {len(start)} bytes")
    for fits, opener in _BY_HEADER.items():
        if fits(start):
            return opener
    for magic, packer in _OTHER_PACKERS.items():
        if start.startswith(magic):
            raise FormatError(f"{path}: the file is packed with {packer}; unpack it first")
    raise FormatError(
        f"{path}: not a gauge file in a known format "
        "(HDF5, ILDG, SciDAC, NERSC, MILC, Fermilab, HiRep, openQCD or DD-alphaAMG)"
    )


def _open_hdf5(path: Path, hints: Hints) -> GaugeFile:
    if is_gzipped(path) and hdf5.referred_files(path):
        raise FormatError(f"{path}: the gzipped HDF5 file refers to other files; unpack it first")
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
            return qlua.open_qlua(path, file, groups[0], hints.dims)
    raise FormatError(
        f"{path}: the HDF5 file has no complex dataset 'gauge' of shape (T, Z, Y, X, 4, 3, 3), "
        "and no gauge field of PyQUDA, QDP++ or Qlua"
    )


_BY_MAGIC: dict[bytes, Opener] = {
    hdf5.MAGIC: _open_hdf5,
    lime.MAGIC: ildg.open_ildg,
    nersc.MAGIC: nersc.open_nersc,
    **dict.fromkeys(milc.MAGICS, milc.open_milc),
}
_BY_HEADER: dict[Callable[[bytes], bool], Opener] = {
    starts_with_sizes: open_unmarked,
    hirep.is_hirep: hirep.open_hirep,
}
"""For the formats that have no magic number."""
