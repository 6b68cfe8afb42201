"""mgsetup's own gauge file: an HDF5 dataset `gauge` of shape (T, Z, Y, X, 4, 3, 3)."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mgsetup.storage.container import SparseImage, reserve
from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats import hdf5
from mgsetup.storage.formats.fields import parse_integer, parse_plaquette
from mgsetup.storage.formats.gauge_file import GaugeFile, rounding_of
from mgsetup.storage.formats.links import LINK_SHAPE, SITE_BYTES, Links
from mgsetup.storage.formats.slab import Dims

DATASET = "gauge"
FORMAT_VERSION = 1


def open_native(path: Path, file: Any) -> GaugeFile:
    dataset = file[DATASET]

    def attribute(name: str) -> str | None:
        value = dataset.attrs.get(name, file.attrs.get(name))
        return None if value is None else hdf5.attribute_text(value)

    version = parse_integer(path, "format_version", attribute("format_version") or "1")
    if version > FORMAT_VERSION:
        raise FormatError(
            f"{path}: the file has format version {version}, and this mgsetup reads up to "
            f"{FORMAT_VERSION}; upgrade mgsetup"
        )
    plaquette = attribute("plaquette")
    dims = hdf5.lattice_shape(path, dataset, LINK_SHAPE)[::-1]
    return hdf5.Hdf5File(
        format="hdf5",
        datasets=(DATASET,),
        path=path,
        dims=dims,
        sites=hdf5.plain_sites(path, dataset, dims, SITE_BYTES),
        stated_plaquette=None if plaquette is None else parse_plaquette(path, plaquette),
        rounding=rounding_of(dataset.dtype.base.itemsize),
    )


def write_native(path: Path, dims: Dims, slabs: Iterable[Links], plaquette: float) -> None:
    """HDF5 only lays the file out, because it cannot report a full disk; see `container`."""
    import h5py

    image = SparseImage()
    with h5py.File(image, "w") as file:
        dataset = reserve(file, DATASET, (*dims[::-1], *LINK_SHAPE), "complex128")
        file.attrs["format_version"] = FORMAT_VERSION
        dataset.attrs["plaquette"] = plaquette
        offset = dataset.id.get_offset()
    with path.open("wb") as out:
        out.write(image.between(0, offset))
        for slab in slabs:
            out.write(np.ascontiguousarray(slab, np.complex128).data)
        out.write(image.between(out.tell(), image.size))
