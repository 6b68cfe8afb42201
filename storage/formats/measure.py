"""Measurements on a gauge file, a few time slices at a time and with NumPy alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.checksums import Checksum
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.links import SITE_BYTES, Links, site_plaquettes, unitarity_defect
from mgsetup.storage.formats.slab import Box

_SAMPLE_SIDE = 6


@dataclass(frozen=True)
class Survey:
    plaquette: float
    unitarity_defect: float
    time_sign_built_in: bool
    """Whether the last slice's time links already carry the antiperiodic sign."""


def _slabs(file: GaugeFile, parts: list[Checksum]) -> Iterator[Links]:
    for _, slab in Box((0, 0, 0, 0), file.dims).slabs(SITE_BYTES):
        links, part = file.read(slab.origin, slab.extent)
        parts.append(part)
        yield links


def time_slices(file: GaugeFile) -> Iterator[Links]:
    """The field in runs of whole time slices. The checksum is checked after the last."""
    parts: list[Checksum] = []
    yield from _slabs(file, parts)
    file.check_checksums(parts)


def measure(file: GaugeFile) -> Survey:
    """Checks the checksum and finiteness, but not the header's plaquette."""
    slabs = time_slices(file)
    links = next(slabs)
    first_slice = links[:1].copy()
    total, defect, finite = 0.0, 0.0, True
    with np.errstate(all="ignore"):
        while True:
            following = next(slabs, None)
            finite &= bool(np.isfinite(links).all())
            total += site_plaquettes(
                links, first_slice if following is None else following[:1]
            ).sum()
            defect = max(defect, unitarity_defect(links))
            if following is None:
                break
            links = following
        if not finite:
            raise FormatError(f"{file.path}: the links hold non-finite numbers (NaN or infinity)")
        negated = bool((np.abs(np.linalg.det(links[-1, :, :, :, 3]) + 1) < 0.1).all())
    return Survey(float(total) / math.prod(file.dims), defect, negated)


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
