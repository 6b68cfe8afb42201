"""ILDG and SciDAC gauge files: big-endian links in a LIME container."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats import lime
from mgsetup.storage.formats.checksums import scidac_sums
from mgsetup.storage.formats.fields import StatedPlaquette, parse_plaquette
from mgsetup.storage.formats.gauge_file import (
    ASK_FOR_SIZES,
    GaugeFile,
    RowFile,
    rounding_of,
    wrong_group,
)
from mgsetup.storage.formats.links import SITE_BYTES, Links, starts_unitary
from mgsetup.storage.formats.measure import clearly_higher, sample_plaquette
from mgsetup.storage.formats.slab import Dims, checked_dims, dims_text, read_bytes

_FORMAT, _INFO = "ildg-format", "xlf-info"
_SIZES = ("lx", "ly", "lz", "lt")
_NAMESPACE = (
    ' xmlns="http://www.lqcd.org/ildg" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'
    ' xsi:schemaLocation="http://www.lqcd.org/ildg/filefmt.xsd"'
)


def open_ildg(path: Path, given_dims: Dims | None) -> GaugeFile:
    field = lime.LimeField(path)
    _require_su3_links(field)
    dtype = _complex_type(field)
    rows = field.integer(_FORMAT, "rows", 3)
    if rows not in (2, 3):
        raise FormatError(f"{path}: the header's rows = {rows} is neither 2 nor 3")
    site_bytes = 12 * rows * dtype.itemsize
    stated_dims = _stated_dims(field)
    dims = stated_dims or given_dims
    if dims is None:
        raise FormatError(
            f"{path}: the file holds {field.data.length // site_bytes} sites but does not say "
            f"in what shape; {ASK_FOR_SIZES}"
        )
    file = RowFile(
        format="ildg" if field.data.type == lime.ILDG_DATA else "scidac",
        path=path,
        dims=dims,
        sites=field.sites(dims, site_bytes),
        dtype=dtype,
        stated_checksum=field.stated_checksum(),
        sums=scidac_sums if field.stated_checksum() else None,
        stated_plaquette=_stated_plaquette(field),
        rounding=rounding_of(dtype.itemsize, rows),
    )
    if not stated_dims:
        _require_best_order(file)
    return file


def _require_best_order(file: RowFile) -> None:
    """Sizes given with t first fit the file's length too, and nothing later would show it."""
    samples = {
        dims: sample_plaquette(replace(file, dims=dims, sites=replace(file.sites, dims=dims)))
        for dims in dict.fromkeys(permutations(file.dims))
    }
    best = max(samples, key=samples.__getitem__)
    if clearly_higher(samples[best], samples[file.dims]):
        raise FormatError(
            f"{file.path}: the plaquette is about {samples[file.dims][0]:.2f} on a "
            f"{dims_text(file.dims)} lattice and {samples[best][0]:.2f} on {dims_text(best)}; "
            "give the sizes in the order x, y, z, t"
        )


def _require_su3_links(field: lime.LimeField) -> None:
    datatype = field.tag(lime.PRIVATE_RECORD, "datatype") or ""
    if re.search("Spinor|Fermion|Propagator|Vector", datatype):
        raise FormatError(f"{field.path}: the file holds {datatype[:60]!r}, not a gauge field")
    group = re.fullmatch("su([0-9]{1,3})gauge", field.tag(_FORMAT, "field") or "")
    for colours in (int(group[1]) if group else 3, field.integer(lime.PRIVATE_RECORD, "colors", 3)):
        if colours > 1 and colours != 3:
            raise wrong_group(field.path, colours)


def _complex_type(field: lime.LimeField) -> np.dtype[Any]:
    """The stated precision or, in a bare data record, the one that makes the first link unitary."""
    precision = field.tag(_FORMAT, "precision") or field.tag(lime.PRIVATE_RECORD, "precision")
    candidates = [field.complex_type(name) for name in ([precision] if precision else "DF")]
    start = read_bytes(field.path, field.data.offset, min(field.data.length, SITE_BYTES))
    for dtype in candidates:
        if starts_unitary(start, dtype, 3):
            return dtype
    if any(starts_unitary(start, dtype, 2) for dtype in candidates):
        raise wrong_group(field.path, 2)
    if not precision:
        raise FormatError(
            f"{field.path}: the file states no precision, and its first link is not unitary "
            "in single or in double"
        )
    return candidates[0]


def _stated_dims(field: lime.LimeField) -> Dims | None:
    scidac = field.scidac_dims()
    if field.tag(_FORMAT, "lx") is None:
        return scidac
    ildg = checked_dims(field.path, [field.integer(_FORMAT, name) for name in _SIZES])
    if scidac and scidac != ildg:
        raise FormatError(
            f"{field.path}: the ILDG header says {dims_text(ildg)} "
            f"and the SciDAC header {dims_text(scidac)}"
        )
    return ildg


def _stated_plaquette(field: lime.LimeField) -> StatedPlaquette | None:
    match = re.search(r"plaquette(?: *=|>) *([^\s<,\0]+)", field.text(_INFO))
    return parse_plaquette(field.path, match[1]) if match else None


def write_ildg(path: Path, dims: Dims, slabs: Iterable[Links], plaquette: float) -> None:
    """Double precision, with the SciDAC records too, since QIO's readers want them."""
    sizes = dict(zip(_SIZES, dims, strict=True))
    with path.open("wb") as file:
        lime.write_description(
            file,
            dims,
            lime.xml("info", plaquette=f"{plaquette:.15f}"),
            datatype="QDP_D3_ColorMatrix",
            precision="D",
            colors=3,
            spins=1,
            typesize=SITE_BYTES // 4,
            datacount=4,
        )
        description = lime.xml(
            "ildgFormat", _NAMESPACE, version="1.0", field="su3gauge", precision=64, **sizes
        )
        lime.write_text(file, _FORMAT, description)
        stored = (slab.astype(">c16", order="C") for slab in slabs)
        lime.write_data(file, lime.ILDG_DATA, dims, SITE_BYTES, stored)
        # Last, because QIO takes the file's first record for its own.
        lime.write_text(file, _INFO, f"plaquette = {plaquette:.15f}\n", lime.BEGIN | lime.END)
