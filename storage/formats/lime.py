"""LIME containers, and the SciDAC records that gauge and vector files share."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from io import RawIOBase
from math import prod
from pathlib import Path
from typing import Any, BinaryIO
from xml.sax.saxutils import escape

import numpy as np
from numpy.typing import NDArray

from mgsetup.storage.errors import FormatError, TruncatedError
from mgsetup.storage.formats.checksums import Checksum, parse_sum, scidac_sums, xor_parts
from mgsetup.storage.formats.content import read_bytes, reading, size_of
from mgsetup.storage.formats.fields import parse_integer
from mgsetup.storage.formats.slab import Box, Dims, SiteArray, checked_dims, dims_text

MAGIC = bytes.fromhex("456789ab")
BEGIN, END = 0x8000, 0x4000
PRIVATE_FILE, PRIVATE_RECORD = "scidac-private-file-xml", "scidac-private-record-xml"
SCIDAC_DATA, ILDG_DATA, CHECKSUM = "scidac-binary-data", "ildg-binary-data", "scidac-checksum"

_HEADER = struct.Struct(">4sHHQ128s")
_MAX_RECORDS = 10_000
_MAX_TEXT_BYTES = 2**16


@dataclass(frozen=True)
class Record:
    type: str
    offset: int
    length: int


def _records(path: Path, file: RawIOBase) -> Iterator[Record]:
    size, position = size_of(path), 0
    for _ in range(_MAX_RECORDS):
        file.seek(position)
        header = file.read(_HEADER.size) or b""
        if not header.strip(b"\n\0") and position + len(header) >= size:
            return  # Some writers end the file with a newline or extra padding.
        if not MAGIC.startswith(header[:4]):
            raise FormatError(f"{path}: the file is damaged: no LIME record at byte {position}")
        if len(header) < _HEADER.size:
            raise TruncatedError(f"{path}: the file is truncated inside a LIME record's header")
        *_, length, padded_type = _HEADER.unpack(header)
        name = padded_type.partition(b"\0")[0].decode("latin-1")
        position += _HEADER.size
        if length > size - position:
            raise TruncatedError(
                f"{path}: the file is truncated: the record {name!r} promises {length} bytes "
                f"and holds {size - position}"
            )
        yield Record(name, position, length)
        position += length + -length % 8
    raise FormatError(f"{path}: the file has {_MAX_RECORDS} or more LIME records")


class LimeField:
    """The first field of a LIME file. Message flags are ignored: writers set them freely."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path) as file:
            records = list(_records(path, file))
        fields = [i for i, record in enumerate(records) if record.type in (SCIDAC_DATA, ILDG_DATA)]
        if not fields:
            raise TruncatedError(f"{path}: the LIME file is truncated, or has no binary data")
        first, second, *_ = (*fields, len(records))
        self.data = records[first]
        # A description precedes its data and a checksum follows it; those nearest the data win.
        after = {record.type: record for record in reversed(records[first:second])}
        before = {record.type: record for record in records[:first] if record.type != CHECKSUM}
        self._records = after | before
        # Only the first part describes the volume, but every part lists its sites.
        if self.integer(PRIVATE_FILE, "volfmt", int("scidac-sitelist" in self._records)):
            raise FormatError(
                f"{path}: this is one part of a SciDAC multi-file volume; "
                "only single files are supported"
            )

    def text(self, record_type: str) -> str:
        record = self._records.get(record_type)
        if record is None:
            return ""
        length = min(record.length, _MAX_TEXT_BYTES)
        return read_bytes(self.path, record.offset, length).decode("latin-1")

    def tag(self, record_type: str, name: str) -> str | None:
        """An element's text, whatever its prefix. Real files hold XML that no parser accepts."""
        element = rf"(?:[^\s<>:/]+:)?{name}"
        match = re.search(
            rf"<{element}(?:\s[^<>]*)?>([^<]*)</{element}\s*>", self.text(record_type)
        )
        return match[1].strip() if match else None

    def integer(self, record_type: str, name: str, default: int | None = None) -> int:
        text = self.tag(record_type, name)
        if text is None and default is not None:
            return default
        return parse_integer(self.path, name, text)

    def scidac_dims(self) -> Dims | None:
        text = self.tag(PRIVATE_FILE, "dims")
        if text is None:
            return None
        return checked_dims(self.path, [parse_integer(self.path, "dims", n) for n in text.split()])

    def stated_checksum(self) -> Checksum:
        if CHECKSUM in self._records:
            sums = ("suma", "sumb")
            return tuple(parse_sum(self.path, n, self.tag(CHECKSUM, n) or "") for n in sums)
        if PRIVATE_RECORD in self._records:
            raise TruncatedError(f"{self.path}: the file is truncated before its SciDAC checksum")
        return ()

    def complex_type(self, precision: str) -> np.dtype[Any]:
        types = {"32": ">c8", "F": ">c8", "64": ">c16", "D": ">c16"}
        if precision not in types:
            raise FormatError(f"{self.path}: the precision {precision[:40]!r} is not known")
        return np.dtype(types[precision])

    def sites(self, dims: Dims, site_bytes: int) -> SiteArray:
        sites = SiteArray(self.path, self.data.offset, dims, site_bytes)
        if sites.nbytes != self.data.length:
            raise FormatError(
                f"{self.path}: a {dims_text(dims)} lattice needs {sites.nbytes} bytes, "
                f"but the data record holds {self.data.length}"
            )
        return sites


def xml(root: str, attributes: str = "", /, **elements: object) -> str:
    body = "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in elements.items())
    return f'<?xml version="1.0" encoding="UTF-8"?><{root}{attributes}>{body}</{root}>'


def write_text(file: BinaryIO, record_type: str, text: str, flags: int = 0) -> None:
    # QIO ends its own records with a NUL, at which readers of the other records stumble.
    payload = text.encode() + (b"\0" if record_type.startswith("scidac") else b"")
    file.write(_HEADER.pack(MAGIC, 1, flags, len(payload), record_type.encode()))
    file.write(payload + bytes(-len(payload) % 8))


def write_file_description(file: BinaryIO, dims: Dims, user_xml: str) -> None:
    """The two records with which a SciDAC file starts."""
    private = xml("scidacFile", version="1.1", spacetime=4, dims=_numbers(dims), volfmt=0)
    write_text(file, PRIVATE_FILE, private, BEGIN)
    write_text(file, "scidac-file-xml", user_xml, END)


def write_field_description(
    file: BinaryIO, user_xml: str, part: Box | None = None, **record: object
) -> None:
    """The two records before a field's data. `part` is for a field on less than the lattice."""
    where: dict[str, object] = {"recordtype": 0}
    if part:
        last = (start + length - 1 for start, length in zip(part.origin, part.extent, strict=True))
        where = {"recordtype": 2, "spacetime": 4}
        where |= {"hyperlower": _numbers(part.origin), "hyperupper": _numbers(last)}
    date = f"{datetime.now(UTC).ctime()} UTC"
    private = xml("scidacRecord", version="1.1", date=date, **where, **record)
    write_text(file, PRIVATE_RECORD, private, BEGIN)
    write_text(file, "scidac-record-xml", user_xml)


def _numbers(values: Iterable[int]) -> str:
    return "".join(f"{value} " for value in values)


def write_description(file: BinaryIO, dims: Dims, user_xml: str, **record: object) -> None:
    """All that QIO expects before the data of a file with one field."""
    write_file_description(file, dims, xml("info", creator="mgsetup"))
    write_field_description(file, user_xml, None, **record)


class DataRecord:
    """Room for a field's data and its checksum, so that several can be filled side by side."""

    def __init__(self, file: BinaryIO, record_type: str, sites: range, site_bytes: int) -> None:
        """`sites` are their positions in the whole lattice. Leaves `file` behind the checksum."""
        file.write(_HEADER.pack(MAGIC, 1, 0, len(sites) * site_bytes, record_type.encode()))
        self._file, self._position, self._left = file, file.tell(), sites
        self._sums: Checksum = (0, 0)
        file.seek(len(sites) * site_bytes, os.SEEK_CUR)
        self._write_checksum()

    def append(self, slab: NDArray[Any]) -> None:
        """Complex numbers, already in their stored type. The last slab completes the record."""
        count = prod(slab.shape[:4])
        ranks = np.arange(self._left.start, self._left.start + count)
        self._sums = xor_parts([self._sums, scidac_sums(slab, ranks)])
        self._file.seek(self._position)
        self._position += self._file.write(slab.data)
        self._left = self._left[count:]
        if not self._left:
            self._write_checksum()

    def _write_checksum(self) -> None:
        suma, sumb = (f"{each:08x}" for each in self._sums)
        checksum = xml("scidacChecksum", version="1.0", suma=suma, sumb=sumb)
        write_text(self._file, CHECKSUM, checksum, END)


def write_data(
    file: BinaryIO, record_type: str, dims: Dims, site_bytes: int, slabs: Iterable[NDArray[Any]]
) -> None:
    """Complex slabs, already in their stored type, and then their checksum."""
    record = DataRecord(file, record_type, range(prod(dims)), site_bytes)
    for slab in slabs:
        record.append(slab)
