"""QDP++'s HDF5 gauge files: one (T, Z, Y, X, 4) dataset of 3×3 matrices, under any name."""

from pathlib import Path
from typing import Any

from mgsetup.storage.formats import hdf5
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.links import LINK_SHAPE


def find_datasets(shapes: hdf5.Shapes) -> list[str]:
    return [name for name, shape in shapes.items() if len(shape) == 7 and shape[4] == 4]


def open_qdpxx(path: Path, file: Any, dataset: str) -> GaugeFile:
    dims = hdf5.lattice_shape(path, file[dataset], LINK_SHAPE)[::-1]
    return hdf5.Hdf5File(format="qdpxx", path=path, dims=dims, datasets=(dataset,))
