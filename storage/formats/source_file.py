"""A user's source: the HDF5 dataset `source`, in the shape of a field or of a batch of fields."""

from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.hdf5 import opened, referred_files
from mgsetup.storage.formats.slab import Box

DATASET = "source"
MOST_VECTORS = 24


def source_vectors(path: Path, dims: Sequence[int], site_axes: Sequence[int]) -> int:
    """How many the file holds. Raises `FormatError` unless they are fields of this lattice."""
    shape = (*dims[::-1], *site_axes)
    if referred_files(path):
        raise FormatError(f"{path} points to other files; a source's must hold its own numbers")
    with opened(path) as file:
        dataset = file.get(DATASET)
        if not hasattr(dataset, "shape"):
            raise FormatError(f"{path} has no dataset named {DATASET!r}")
        if dataset.dtype.kind not in "iufc":
            raise FormatError(f"{path}: the source must be real or complex, not {dataset.dtype}")
        if dataset.shape not in (shape, (*dataset.shape[:1], *shape)):
            raise FormatError(
                f"{path}: the source must have the shape {shape}, or that with an axis of vectors "
                f"in front, not {dataset.shape}"
            )
        vectors = int(dataset.size) // prod(shape)
    if not 1 <= vectors <= MOST_VECTORS:
        raise FormatError(f"{path}: a source has 1 to {MOST_VECTORS} vectors, not {vectors}")
    return vectors


def source_slabs(path: Path, box: Box, site_axes: Sequence[int]) -> Iterator[NDArray[Any]]:
    """The box as complex128 (t, Z, Y, X, vector, component)."""
    components = prod(site_axes)
    with opened(path) as file:
        for _, slab in box.slabs(16 * components):
            values = file[DATASET][(..., *slab.slices, *[slice(None)] * len(site_axes))]
            batch = values.reshape(-1, *slab.shape, components)
            yield np.moveaxis(batch, 0, 4).astype(np.complex128, order="C")
