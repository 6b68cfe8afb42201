"""MILC version 5 gauge files: single precision, in the byte order of their first word."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mgsetup.storage.errors import FormatError, TruncatedError
from mgsetup.storage.formats.checksums import Checksum, milc_sums
from mgsetup.storage.formats.gauge_file import SINGLE_ROUNDING, GaugeFile
from mgsetup.storage.formats.links import SITE_BYTES, Links, unpack_rows
from mgsetup.storage.formats.slab import Box, Dims, SiteArray, checked_dims, read_bytes

BYTE_ORDERS = {struct.pack(f"{order}i", 20103): order for order in "<>"}

_HEADER = "4x4i64xi2I"
_HEADER_BYTES = struct.calcsize(_HEADER)


@dataclass(frozen=True, kw_only=True)
class MilcFile(GaugeFile):
    format = "milc"

    sites: SiteArray
    byte_order: str

    def _read_slab(self, box: Box, out: Links) -> Checksum:
        stored = self.sites.read(box)
        unpack_rows(stored, np.dtype(f"{self.byte_order}c8"), out)
        return milc_sums(stored, box.site_ranks(self.dims), self.byte_order)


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
    return MilcFile(
        path=path,
        dims=dims,
        sites=sites,
        byte_order=byte_order,
        stated_checksum=(sum29, sum31),
        rounding=SINGLE_ROUNDING,
    )
