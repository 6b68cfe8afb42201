"""ILDG and SciDAC gauge files: big-endian links in a LIME container."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats import grid, lime
from mgsetup.storage.formats.checksums import scidac_sums
from mgsetup.storage.formats.content import read_bytes
from mgsetup.storage.formats.fields import StatedPlaquette, parse_plaquette
from mgsetup.storage.formats.gauge_file import (
    ASK_FOR_SIZES,
    GaugeFile,
    Hints,
    RowFile,
    rounding_of,
)
from mgsetup.storage.formats.gparity import require_periodic
from mgsetup.storage.formats.group import require_three_colours, wrong_group
from mgsetup.storage.formats.links import SITE_BYTES, Links, starts_unitary
from mgsetup.storage.formats.measure import clearly_higher, sample_plaquette
from mgsetup.storage.formats.slab import Dims, checked_dims, dims_text

_FORMAT, _INFO = "ildg-format", "xlf-info"
_SIZES = ("lx", "ly", "lz", "lt")
_NAMESPACE = (
    ' xmlns="http://www.lqcd.org/ildg" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'
    ' xsi:schemaLocation="http://www.lqcd.org/ildg/filefmt.xsd"'
)


def open_ildg(path: Path, hints: Hints) -> GaugeFile:
    field = lime.LimeField(path)
    _require_su3_links(field)
    dtype = _complex_type(field)
    rows = field.integer(_FORMAT, "rows", 3)
    if rows not in (2, 3):
        raise FormatError(f"{path}: the header's rows = {rows} is neither 2 nor 3")
    site_bytes = 12 * rows * dtype.itemsize
    stated_dims = _stated_dims(field)
    dims = stated_dims or hints.dims
    if dims is None:
        raise FormatError(
            f"{path}: the file holds {field.data.length // site_bytes} sites but does not say "
            f"in what shape; {ASK_FOR_SIZES}"
        )
    # Grid names the data record in ILDG's way in its SciDAC files too.
    is_ildg = field.data.type == lime.ILDG_DATA and (
        field.text(_FORMAT) or not grid.stated_dims(field)
    )
    file = RowFile(
        format="ildg" if is_ildg else "scidac",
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
    require_periodic(file)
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
    is_other = re.search("Spinor|Fermion|Propagator|Vector|^GRID_", datatype)
    if is_other and not re.fullmatch(grid.LINK_DATATYPE, datatype):
        raise FormatError(f"{field.path}: the file holds {datatype[:60]!r}, not a gauge field")
    group = re.fullmatch("(su|so|sp)([0-9]{1,3})gauge", field.tag(_FORMAT, "field") or "")
    if group and group[0] != "su3gauge":
        raise wrong_group(field.path, int(group[2]), group[1].upper().replace("P", "p"))
    colours = field.integer(lime.PRIVATE_RECORD, "colors", 3)
    if colours > 1 and colours != 3:
        raise wrong_group(field.path, colours)


def _complex_type(field: lime.LimeField) -> np.dtype[Any]:
    """The stated precision or, in a bare data record, the one that makes the first link unitary."""
    precision = field.tag(_FORMAT, "precision") or field.tag(lime.PRIVATE_RECORD, "precision")
    start = read_bytes(field.path, field.data.offset, min(field.data.length, SITE_BYTES))
    for dtype in map(field.complex_type, [precision] if precision else "DF"):
        require_three_colours(field.path, field.data.offset, dtype)
        if precision or starts_unitary(start, dtype):
            return dtype
    raise FormatError(
        f"{field.path}: the file states no precision, and its first link is not unitary "
        "in single or in double"
    )


def _ildg_dims(field: lime.LimeField) -> Dims | None:
    if field.tag(_FORMAT, "lx") is None:
        return None
    return checked_dims(field.path, [field.integer(_FORMAT, name) for name in _SIZES])


def _stated_dims(field: lime.LimeField) -> Dims | None:
    read = {"ILDG": _ildg_dims, "SciDAC": lime.LimeField.scidac_dims, "Grid": grid.stated_dims}
    stated = {name: dims for name, reader in read.items() if (dims := reader(field))}
    if len(set(stated.values())) > 1:
        claims = (f"the {name} header says {dims_text(dims)}" for name, dims in stated.items())
        raise FormatError(f"{field.path}: {' and '.join(claims)}")
    return next(iter(stated.values()), None)


def _stated_plaquette(field: lime.LimeField) -> StatedPlaquette | None:
    match = re.search(r"plaquette(?: *=|>) *([^\s<,\0]+)", field.text(_INFO))
    return parse_plaquette(field.path, match[1]) if match else grid.stated_plaquette(field)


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
