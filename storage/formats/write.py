"""Writes a gauge field in any of the formats that have a writer."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.ddalphaamg import write_ddalphaamg
from mgsetup.storage.formats.ildg import write_ildg
from mgsetup.storage.formats.links import LINK_SHAPE, Links
from mgsetup.storage.formats.native import write_native
from mgsetup.storage.formats.nersc import write_nersc
from mgsetup.storage.formats.output import covering, replacing

WRITERS = {
    "hdf5": write_native,
    "ildg": write_ildg,
    "nersc": write_nersc,
    "ddalphaamg": write_ddalphaamg,
}


def write_gauge(
    path: str | Path,
    format: str,
    dims: Sequence[int],
    time_slices: Iterable[Links],
    plaquette: float,
) -> None:
    """Streams (t, Z, Y, X, 4, 3, 3) slabs to `path`, which is replaced whole or not at all."""
    if format not in WRITERS:
        raise FormatError(f"{path}: cannot write {format!r}, only {', '.join(WRITERS)}")
    sizes = tuple(dims)
    with replacing(Path(path)) as temporary:
        WRITERS[format](temporary, sizes, covering(sizes, LINK_SHAPE, time_slices), plaquette)
