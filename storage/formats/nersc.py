"""NERSC gauge files: `KEY = value` lines, then two or three rows of every link."""

import re
from collections.abc import Iterable
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from mgsetup.storage.errors import FormatError, TruncatedError
from mgsetup.storage.formats.checksums import Checksum, add_parts, nersc_sum, parse_sum
from mgsetup.storage.formats.content import read_bytes
from mgsetup.storage.formats.fields import parse_integer, parse_plaquette
from mgsetup.storage.formats.gauge_file import GaugeFile, Hints, RowFile, rounding_of
from mgsetup.storage.formats.gparity import gparity_error, require_periodic
from mgsetup.storage.formats.group import require_three_colours, wrong_group
from mgsetup.storage.formats.links import SITE_BYTES, Links, starts_unitary
from mgsetup.storage.formats.slab import Dims, SiteArray, checked_dims

MAGIC = b"BEGIN_HEADER"

_MAX_HEADER_BYTES = 2**16


def open_nersc(path: Path, hints: Hints) -> GaugeFile:
    header, offset = _read_header(path)
    keys = [f"DIMENSION_{axis}" for axis in (1, 2, 3, 4)]
    dims = checked_dims(path, [parse_integer(path, key, header.get(key)) for key in keys])
    rows = _rows(path, header.get("DATATYPE", ""))
    dtype = _complex_type(path, header.get("FLOATING_POINT", "IEEE32"), offset)
    require_three_colours(path, offset, dtype)
    if axes := [a for n, a in enumerate("xyz", 1) if header.get(f"BOUNDARY_{n}") == "GPARITY"]:
        raise gparity_error(path, axes)
    sites = SiteArray(path, offset, dims, 12 * rows * dtype.itemsize)
    sites.require_rest_of_file()
    checksum, plaquette = header.get("CHECKSUM"), header.get("PLAQUETTE")
    file = RowFile(
        format="nersc",
        path=path,
        dims=dims,
        sites=sites,
        dtype=dtype,
        sums=partial(nersc_sum, byte_order=dtype.byteorder),
        join_sums=add_parts,
        stated_checksum=(parse_sum(path, "CHECKSUM", checksum),) if checksum else (),
        stated_plaquette=parse_plaquette(path, plaquette) if plaquette else None,
        rounding=rounding_of(dtype.itemsize, rows),
    )
    require_periodic(file)
    return file


def _read_header(path: Path) -> tuple[dict[str, str], int]:
    start = read_bytes(path, 0, _MAX_HEADER_BYTES)
    end = re.search(rb"\n *END_HEADER[ \r]*\n", start)
    if end is None and len(start) < _MAX_HEADER_BYTES:
        raise TruncatedError(f"{path}: the file is truncated: it ends before END_HEADER")
    if end is None:
        raise FormatError(f"{path}: no END_HEADER in the first {_MAX_HEADER_BYTES} bytes")
    lines = (line.partition("=") for line in start[: end.start()].decode("latin-1").split("\n"))
    return {key.strip().upper(): value.strip().upper() for key, _, value in lines}, end.end()


def _rows(path: Path, datatype: str) -> int:
    group = re.match("4D_SU([0-9]{1,3})_GAUGE", datatype)
    if group and int(group[1]) != 3:
        raise wrong_group(path, int(group[1]))
    rows = {"4D_SU3_GAUGE": 2, "4D_SU3_GAUGE_3X3": 3}.get(datatype)
    if rows is None:
        raise FormatError(
            f"{path}: DATATYPE is {datatype[:40]!r}, not 4D_SU3_GAUGE or 4D_SU3_GAUGE_3x3"
        )
    return rows


def _complex_type(path: Path, floating_point: str, offset: int) -> np.dtype[Any]:
    match = re.fullmatch("IEEE(32|64)_?(BIG|LITTLE)?", floating_point)
    if match is None:
        raise FormatError(f"{path}: FLOATING_POINT = {floating_point[:40]!r} is not known")
    little = np.dtype(f"<c{int(match[1]) // 4}")
    # Codes disagree on what a bare IEEE32 means, so there the first link decides.
    if match[2] == "LITTLE" or (
        not match[2] and starts_unitary(read_bytes(path, offset, SITE_BYTES), little)
    ):
        return little
    return little.newbyteorder(">")


def write_nersc(path: Path, dims: Dims, slabs: Iterable[Links], plaquette: float) -> None:
    """All three rows in double precision, so that nothing is lost."""
    checksum: Checksum = (0,)
    trace = 0.0
    with path.open("wb") as file:
        file.seek(len(_header(dims, plaquette, trace, checksum)))
        for slab in slabs:
            stored = slab.astype(">c16", order="C")
            checksum = add_parts([checksum, nersc_sum(stored, byte_order=">")])
            trace += np.einsum("...ii->...", slab.real).sum() / (12 * prod(dims))
            file.write(stored.data)
        file.seek(0)
        file.write(_header(dims, plaquette, trace, checksum))


def _header(dims: Dims, plaquette: float, trace: float, checksum: Checksum) -> bytes:
    """Its length does not depend on the trace and checksum, which are known only at the end."""
    lines = [
        MAGIC.decode(),
        "HDR_VERSION = 1.0",
        "DATATYPE = 4D_SU3_GAUGE_3x3",
        "STORAGE_FORMAT = 1.0",
        *(f"DIMENSION_{axis} = {size}" for axis, size in enumerate(dims, 1)),
        f"LINK_TRACE = {trace:23.15e}",
        f"PLAQUETTE = {plaquette:.15f}",
        *(f"BOUNDARY_{axis} = PERIODIC" for axis in (1, 2, 3, 4)),
        f"CHECKSUM = {checksum[0]:08x}",
        "ENSEMBLE_ID = unknown",
        "SEQUENCE_NUMBER = 0",
        "CREATOR = mgsetup",
        "FLOATING_POINT = IEEE64BIG",
        "END_HEADER\n",
    ]
    return "\n".join(lines).encode()
