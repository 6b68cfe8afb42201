"""MILC and Fermilab gauge files: single precision, in the byte order of their first word."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.checksums import milc_sums
from mgsetup.storage.formats.content import read_bytes, read_header
from mgsetup.storage.formats.gauge_file import SINGLE_ROUNDING, GaugeFile, Hints, RowFile
from mgsetup.storage.formats.group import require_three_colours
from mgsetup.storage.formats.links import SITE_BYTES
from mgsetup.storage.formats.slab import SiteArray, checked_dims

_SAVE_AGAIN = "save it again with MILC's save_serial or save_parallel"


def _links_from(
    path: Path, offset: int, byte_order: str, sizes: Sequence[int], site_order: int = 0
) -> RowFile:
    dims, dtype = checked_dims(path, sizes), np.dtype(f"{byte_order}c8")
    if site_order:
        raise FormatError(
            f"{path}: this file lists its sites in the order of the nodes that wrote it; "
            + _SAVE_AGAIN
        )
    require_three_colours(path, offset, dtype)
    sites = SiteArray(path, offset, dims, SITE_BYTES // 2)
    sites.require_rest_of_file()
    return RowFile(
        format="milc", path=path, dims=dims, sites=sites, dtype=dtype, rounding=SINGLE_ROUNDING
    )


def _version_5(path: Path, byte_order: str) -> GaugeFile:
    (*sizes, site_order, sum29, sum31), offset = read_header(path, f"{byte_order}4x4i64xi2I")
    return replace(
        _links_from(path, offset, byte_order, sizes, site_order),
        sums=partial(milc_sums, byte_order=byte_order),
        stated_checksum=(sum29, sum31),
    )


def _versions_1_to_4(path: Path, byte_order: str) -> GaugeFile:
    sizes, offset = read_header(path, f"{byte_order}4x4i8x")
    return _links_from(path, offset, byte_order, sizes)


def _fermilab(path: Path, byte_order: str) -> GaugeFile:
    (number_bytes, numbers, *sizes, site_order), offset = read_header(path, f"{byte_order}8x7i")
    if (number_bytes, numbers) != (4, 72):
        raise FormatError(
            f"{path}: this Fermilab file holds {numbers} numbers of {number_bytes} bytes at each "
            "site, not a gauge field, which has 72 of 4"
        )
    return replace(_links_from(path, offset, byte_order, sizes, site_order), format="fermilab")


def _of_1996(path: Path, byte_order: str) -> GaugeFile:
    """MILC's notes and its reader disagree on where the links start."""
    raise FormatError(f"{path}: MILC's format of 1996 is not supported; {_SAVE_AGAIN}")


_VERSIONS = {20103: _version_5, 59354: _versions_1_to_4, 0x71626434: _fermilab, 53546: _of_1996}
MAGICS = {
    struct.pack(f"{byte_order}i", number): partial(opener, byte_order=byte_order)
    for number, opener in _VERSIONS.items()
    for byte_order in "<>"
}


def open_milc(path: Path, hints: Hints) -> GaugeFile:
    return MAGICS[read_bytes(path, 0, 4)](path)
