"""PyQUDA's HDF5 gauge files: one (T, Z, Y, X, 3, 3) dataset and checksum for each direction."""

from pathlib import Path
from typing import Any

from mgsetup.storage.formats import hdf5
from mgsetup.storage.formats.checksums import parse_sum
from mgsetup.storage.formats.gauge_file import GaugeFile, rounding_of

DATASETS = tuple(f"LatticeColorMatrix/{direction}" for direction in "XYZT")


def open_pyquda(path: Path, file: Any) -> GaugeFile:
    datasets = [file[name] for name in DATASETS]
    summed = tuple(name for name in DATASETS if "sum29" in file[name].attrs)
    return hdf5.Hdf5File(
        format="pyquda",
        datasets=DATASETS,
        path=path,
        dims=hdf5.one_lattice_shape(path, datasets)[::-1],
        summed=summed,
        stated_checksum=tuple(
            parse_sum(path, key, hdf5.attribute_text(file[name].attrs.get(key, "")))
            for name in summed
            for key in ("sum29", "sum31")
        ),
        rounding=rounding_of(datasets[0].dtype.base.itemsize),
    )
