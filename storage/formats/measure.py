"""Measurements on a gauge file, a few time slices at a time and with NumPy alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.links import SITE_BYTES, Links, site_plaquettes, unitarity_defect
from mgsetup.storage.formats.slab import Box

_SAMPLE_SIDE = 6
_SIGN_TOLERANCE = 1e-4
_STANDARD_ERRORS = 6


@dataclass(frozen=True)
class Survey:
    plaquette: float
    unitarity_defect: float
    time_sign_built_in: bool
    """Whether the last slice's time links already carry the antiperiodic sign."""


def time_slices(file: GaugeFile) -> Iterator[Links]:
    """The field in runs of whole time slices. The checksum is checked after the last."""
    parts = []
    for _, slab in Box((0, 0, 0, 0), file.dims).slabs(SITE_BYTES):
        links, part = file.read(slab.origin, slab.extent)
        parts.append(part)
        yield links
    file.check_checksums(parts)


def measure(file: GaugeFile) -> Survey:
    """Checks the checksum and finiteness, but not the header's plaquette."""
    first_slice, _ = file.read((0, 0, 0, 0), (*file.dims[:3], 1))
    total, defect, finite = 0.0, 0.0, True
    with np.errstate(all="ignore"):
        for links, following in pairwise(chain(time_slices(file), [first_slice])):
            finite &= bool(np.isfinite(links).all())
            total += float(site_plaquettes(links, following[:1]).sum())
            defect = max(defect, unitarity_defect(links))
        if not finite:
            raise FormatError(f"{file.path}: the file holds links that are not finite")
        negated = bool((np.abs(np.linalg.det(links[-1, :, :, :, 3]) + 1) < _SIGN_TOLERANCE).all())
    return Survey(total / math.prod(file.dims), defect, negated)


def survey(file: GaugeFile) -> Survey:
    """Reads the whole file once, and checks its checksum and its header's plaquette."""
    found = measure(file)
    file.check_plaquette(found.plaquette)
    return found


def sample_plaquette(file: GaugeFile) -> tuple[float, float]:
    """The plaquette of one corner and its standard error, to tell look-alike layouts apart."""
    extent = [min(size, _SAMPLE_SIDE) for size in file.dims]
    links, _ = file.read((0, 0, 0, 0), extent)
    # Where the corner is cut from a longer side, its last layer lacks true neighbours.
    inner = tuple(slice(-1 if size > _SAMPLE_SIDE else None) for size in file.dims[::-1])
    with np.errstate(all="ignore"):
        values = site_plaquettes(links, links[:1])[inner]
        return float(values.mean()), float(values.std()) / math.sqrt(values.size)


def clearly_higher(one: tuple[float, float], other: tuple[float, float]) -> bool:
    """Compares two sampled plaquettes. A wrong order of axes parts links from their neighbours."""
    return one[0] - other[0] > _STANDARD_ERRORS * math.hypot(one[1], other[1]) + 1e-12
