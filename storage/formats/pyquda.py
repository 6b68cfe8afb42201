"""PyQUDA's HDF5 gauge files: one (T, Z, Y, X, 3, 3) dataset and checksum for each direction."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mgsetup.storage.formats import hdf5
from mgsetup.storage.formats.checksums import Checksum, parse_sum, pyquda_sums
from mgsetup.storage.formats.gauge_file import GaugeFile, rounding_of
from mgsetup.storage.formats.links import Links
from mgsetup.storage.formats.slab import Box

DATASETS = tuple(f"LatticeColorMatrix/{direction}" for direction in "XYZT")


@dataclass(frozen=True, kw_only=True)
class PyQudaFile(GaugeFile):
    format = "pyquda"

    summed: tuple[str, ...]

    def _read_slab(self, box: Box, out: Links) -> Checksum:
        sums: Checksum = ()
        with hdf5.opened(self.path) as file:
            for mu, name in enumerate(DATASETS):
                out[..., mu, :, :] = stored = file[name][box.slices]
                if name in self.summed:
                    sums += pyquda_sums(stored, box.site_ranks(self.dims))
        return sums


def open_pyquda(path: Path, file: Any) -> GaugeFile:
    datasets = [file[name] for name in DATASETS]
    summed = tuple(name for name in DATASETS if "sum29" in file[name].attrs)
    return PyQudaFile(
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
