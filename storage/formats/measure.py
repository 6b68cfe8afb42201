"""Measurements on a gauge file, a few time slices at a time and with NumPy alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.links import (
    FEWEST_OPEN_SLICES,
    SITE_BYTES,
    UNITARITY_TOLERANCE,
    Links,
    determinants,
    site_plaquettes,
    unitarity_defect,
    unitarity_fault,
)
from mgsetup.storage.formats.slab import Box

SAMPLE_SIDE = 6
_STANDARD_ERRORS = 6


@dataclass(frozen=True)
class Survey:
    plaquette: float
    unitarity_defect: float
    determinant_defect: float
    """The largest |det U − 1|, without a built-in time sign."""
    time_sign_built_in: bool
    """Whether the last slice's time links already carry the antiperiodic sign."""
    open_boundary: bool
    """Whether they are zero. The defects are then those of the other links."""


def _closed(file: GaugeFile, links: Links) -> tuple[Links, bool]:
    """Links that end on the last slice, with 1 for time links that are all zero there."""
    if file.dims[3] < FEWEST_OPEN_SLICES or links[-1, ..., 3, :, :].any():
        return links, False
    closed = links.copy()
    closed[-1, ..., 3, :, :] = np.eye(3)
    return closed, True


def time_slices(file: GaugeFile) -> Iterator[Links]:
    """The field in runs of whole time slices. The checksum is checked after the last."""
    parts = []
    for _, slab in Box((0, 0, 0, 0), file.dims).slabs(SITE_BYTES):
        links, part = file.read(slab.origin, slab.extent)
        parts.append(part)
        yield links
    file.check_checksums(parts)


def measure(file: GaugeFile) -> Survey:
    """Checks the checksum and finiteness, but neither unitarity nor the header's plaquette."""
    first_slice, _ = file.read((0, 0, 0, 0), (*file.dims[:3], 1))
    total, defect, determinant, finite = 0.0, 0.0, 0.0, True
    with np.errstate(all="ignore"):
        for links, following in pairwise(chain(time_slices(file), [first_slice])):
            finite &= bool(np.isfinite(links).all())
            total += float(site_plaquettes(links, following[:1]).sum())
            if following is first_slice:
                links, is_open = _closed(file, links)
            defect = max(defect, unitarity_defect(links))
            values = determinants(links)
            if following is first_slice:
                last = values[-1, ..., 3]
                negated = bool((np.abs(last + 1) < UNITARITY_TOLERANCE).all())
                last *= -1 if negated else 1
            determinant = max(determinant, float(np.abs(values - 1).max()))
    if not finite:
        raise _not_finite(file)
    return Survey(total / math.prod(file.dims), defect, determinant, negated, is_open)


def _not_finite(file: GaugeFile) -> FormatError:
    return FormatError(f"{file.path}: the file holds links that are not finite")


def require_unitary(file: GaugeFile, defect: float) -> None:
    if fault := unitarity_fault(defect):
        raise FormatError(f"{file.path}: the field {fault}")


def survey(file: GaugeFile) -> Survey:
    """Reads the whole file once, and makes the checks of a run, in the same order."""
    found = measure(file)
    require_unitary(file, found.unitarity_defect)
    file.check_plaquette(found.plaquette)
    return found


def sample_figures(file: GaugeFile) -> dict[str, float] | None:
    """Checks the first and the last corner, for some of a `Survey`. None if both are blank."""
    extent = [min(size, SAMPLE_SIDE) for size in file.dims]
    far = [size - side for size, side in zip(file.dims, extent, strict=True)]
    links = np.concatenate([file.read(origin, extent)[0] for origin in ((0, 0, 0, 0), far)])
    if not np.isfinite(links).all():
        raise _not_finite(file)
    if not links.any():
        return None
    with np.errstate(all="ignore"):
        links, is_open = _closed(file, links)
        require_unitary(file, defect := unitarity_defect(links))
    return {"unitarity_defect": defect, "open_boundary": is_open}


def mean_and_error(values: NDArray[np.float64]) -> tuple[float, float]:
    return float(values.mean()), float(values.std()) / math.sqrt(values.size)


def sample_plaquette(file: GaugeFile) -> tuple[float, float]:
    """The plaquette of one corner and its standard error, to tell look-alike layouts apart."""
    extent = [min(size, SAMPLE_SIDE) for size in file.dims]
    links, _ = file.read((0, 0, 0, 0), extent)
    # Where the corner is cut from a longer side, its last layer lacks true neighbours.
    inner = tuple(slice(-1 if size > SAMPLE_SIDE else None) for size in file.dims[::-1])
    with np.errstate(all="ignore"):
        return mean_and_error(site_plaquettes(links, links[:1])[inner])


def clearly_higher(one: tuple[float, float], other: tuple[float, float]) -> bool:
    """Compares two sampled plaquettes. A wrong order of axes parts links from their neighbours."""
    return one[0] - other[0] > _STANDARD_ERRORS * math.hypot(one[1], other[1]) + 1e-12
