"""MILC version 5 gauge files: single precision, in the byte order of their first word."""

import struct
from functools import partial
from pathlib import Path

import numpy as np

from mgsetup.storage.errors import FormatError, TruncatedError
from mgsetup.storage.formats.checksums import milc_sums
from mgsetup.storage.formats.gauge_file import SINGLE_ROUNDING, GaugeFile, RowFile
from mgsetup.storage.formats.links import SITE_BYTES
from mgsetup.storage.formats.slab import Dims, SiteArray, checked_dims, read_bytes

BYTE_ORDERS = {struct.pack(f"{order}i", 20103): order for order in "<>"}

_HEADER = "4x4i64xi2I"
_HEADER_BYTES = struct.calcsize(_HEADER)


def open_milc(path: Path, given_dims: Dims | None) -> GaugeFile:
    header = read_bytes(path, 0, _HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        raise TruncatedError(f"{path}: the file is truncated inside its MILC header")
    byte_order = BYTE_ORDERS[header[:4]]
    *sizes, site_order, sum29, sum31 = struct.unpack(byte_order + _HEADER, header)
    dims = checked_dims(path, sizes)
    if site_order:
        raise FormatError(
            f"{path}: this MILC file lists its sites in the order of the nodes that wrote it; "
            "save it again with save_serial or save_parallel"
        )
    sites = SiteArray(path, _HEADER_BYTES, dims, SITE_BYTES // 2)
    sites.require_rest_of_file()
    return RowFile(
        format="milc",
        path=path,
        dims=dims,
        sites=sites,
        dtype=np.dtype(f"{byte_order}c8"),
        sums=partial(milc_sums, byte_order=byte_order),
        stated_checksum=(sum29, sum31),
        rounding=SINGLE_ROUNDING,
    )
