"""Tells DD-αAMG from openQCD. Neither has a magic number, and their headers look the same."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.content import read_header
from mgsetup.storage.formats.ddalphaamg import HEADER
from mgsetup.storage.formats.fields import StatedPlaquette
from mgsetup.storage.formats.gauge_file import (
    ASK_FOR_SIZES,
    OFFER_TO_TRUST,
    GaugeFile,
    Hints,
    RowFile,
)
from mgsetup.storage.formats.group import require_three_colours
from mgsetup.storage.formats.links import SITE_BYTES
from mgsetup.storage.formats.measure import (
    clearly_higher,
    measure,
    require_unitary,
    sample_plaquette,
)
from mgsetup.storage.formats.openqcd import OpenQCDFile
from mgsetup.storage.formats.slab import MAX_EXTENT, SiteArray, dims_text

_STANDARD_ERRORS = 10


def starts_with_sizes(start: bytes) -> bool:
    """Whether the file opens, as far as it goes, with four plausible lattice sizes."""
    sizes = struct.unpack_from(f"<{min(len(start) // 4, 4)}i", start)
    return bool(sizes) and all(1 <= size <= MAX_EXTENT for size in sizes)


def open_unmarked(path: Path, hints: Hints) -> GaugeFile:
    readings = _readings(path)
    readings = [file for file in readings if file.dims == hints.dims] or readings
    if len(readings) == 1:
        return readings[0]
    samples = {file.format: sample_plaquette(file) for file in readings}
    is_clear = clearly_higher(max(samples.values()), min(samples.values()))
    if is_clear and hints.trust_links:
        return max(readings, key=lambda file: samples[file.format])
    # A corner nearly always settles it, and the whole plaquette is checked on reading anyway.
    likely = [file for file in readings if _corner_matches(file, *samples[file.format])]
    if len(likely) == 1:
        return likely[0]
    surveys = [measure(file) for file in readings]
    # In the wrong layout, an open boundary's zeros lie elsewhere.
    require_unitary(readings[0], min(each.unitarity_defect for each in surveys))
    plaquettes = [each.plaquette for each in surveys]
    matching = [f for f, p in zip(readings, plaquettes, strict=True) if f.plaquette_matches(p)]
    if not matching:
        stated = read_header(path, HEADER.format)[0][4] / 3
        raise FormatError(
            f"{path}: the header's plaquette is {stated:.12g}, but the links give "
            f"{plaquettes[0]:.12g} as a DD-alphaAMG file and {plaquettes[1]:.12g} as an openQCD one"
            + f"; {OFFER_TO_TRUST}"
            * is_clear
        )
    if matching[0].dims != matching[-1].dims:
        raise FormatError(
            f"{path}: this may be a {dims_text(matching[0].dims)} DD-alphaAMG file or a "
            f"{dims_text(matching[1].dims)} openQCD file; {ASK_FOR_SIZES}"
        )
    return matching[0]


def _readings(path: Path) -> list[GaugeFile]:
    (t, *space, trace), _ = read_header(path, HEADER.format)
    require_three_colours(path, HEADER.size, np.dtype("<c16"))
    sites = SiteArray(path, HEADER.size, (*space[::-1], t), SITE_BYTES)
    sites.require_rest_of_file()
    facts: dict[str, Any] = {"path": path, "stated_plaquette": StatedPlaquette(trace / 3)}
    layout: dict[str, Any] = {"sites": sites, "dtype": np.dtype("<c16"), "time_link_first": True}
    dd = RowFile(format="ddalphaamg", dims=sites.dims, **layout, **facts)
    if any(size % 2 for size in sites.dims):
        return [dd]
    return [dd, OpenQCDFile(format="openqcd", dims=(*space, t), offset=HEADER.size, **facts)]


def _corner_matches(file: GaugeFile, mean: float, error: float) -> bool:
    return file.plaquette_matches(mean, margin=_STANDARD_ERRORS * error)
