"""Qlua's HDF5 gauge files: datasets `0` to `3` of 3×3 matrices in one group.

Qlua orders the axes (X, Y, Z, T). QDP++ writes the same layout as (T, Z, Y, X), and the file does
not say which it is.
"""

import math
import posixpath
from dataclasses import replace
from pathlib import Path
from typing import Any

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats import hdf5
from mgsetup.storage.formats.gauge_file import ASK_FOR_SIZES, GaugeFile
from mgsetup.storage.formats.measure import clearly_higher, sample_plaquette
from mgsetup.storage.formats.slab import Dims, dims_text


def _datasets(group: str) -> tuple[str, ...]:
    return tuple(posixpath.join(group, str(mu)) for mu in range(4))


def find_groups(shapes: hdf5.Shapes) -> list[str]:
    groups = sorted({posixpath.dirname(name) for name in shapes})
    return [g for g in groups if all(len(shapes.get(name, ())) == 6 for name in _datasets(g))]


def open_qlua(path: Path, file: Any, group: str, given_dims: Dims | None) -> GaugeFile:
    shape = hdf5.one_lattice_shape(path, [file[name] for name in _datasets(group)])
    t_first = hdf5.Hdf5File(format="qlua", path=path, dims=shape[::-1], datasets=_datasets(group))
    x_first = replace(t_first, dims=shape, time_first=False)
    symmetric = x_first.dims == t_first.dims
    if given_dims and not symmetric:
        return t_first if given_dims == t_first.dims else x_first
    samples = sample_plaquette(x_first), sample_plaquette(t_first)
    (x_mean, _), (t_mean, _) = samples
    if clearly_higher(max(samples), min(samples)):
        return x_first if x_mean > t_mean else t_first
    # A free field reads the same both ways, and a non-finite one is refused once it is read.
    if (symmetric and x_mean == t_mean) or not math.isfinite(x_mean + t_mean):
        return x_first
    remedy = (
        "save it in another format"
        if symmetric
        else f"{ASK_FOR_SIZES}: {dims_text(shape)} or {dims_text(shape[::-1])}"
    )
    raise FormatError(
        f"{path}: the plaquette does not show whether the axes of this Qlua file are "
        f"(X, Y, Z, T) or (T, Z, Y, X); {remedy}"
    )
