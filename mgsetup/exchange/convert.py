"""Copies a gauge file into another format, slab by slab and with no back end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mgsetup.errors import InputError
from mgsetup.kernels.records import HostArray
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.measure import survey, time_slices
from mgsetup.storage.formats.output import make_room
from mgsetup.storage.formats.write import write_gauge

FORMAT_OF_SUFFIX = {f".{name}": name for name in ("hdf5", "ildg", "nersc")}
FORMAT_OF_SUFFIX |= {".h5": "hdf5", ".lime": "ildg", ".ddamg": "ddalphaamg"}


@dataclass(frozen=True)
class Conversion:
    source_format: str
    format: str
    dims: tuple[int, ...]
    plaquette: float
    time_sign_removed: bool
    overruled: dict[str, str]


def convert(
    source: Path,
    target: Path,
    *,
    format: str | None = None,
    dims: Sequence[int] | None = None,
    trust_links: bool = False,
    overwrite: bool = False,
) -> Conversion:
    """`target` gets periodic links, and is written only once `source` has passed every check."""
    format = format or FORMAT_OF_SUFFIX.get(target.suffix.lower())
    if format is None:
        raise InputError(
            f"the name {target} does not tell the format: end it in "
            f"{', '.join(FORMAT_OF_SUFFIX)}, or give --format"
        )
    file = open_gauge(source, dims, trust_links)
    make_room(target, overwrite, [source])
    found = survey(file)
    slabs = _periodic_slices(file, found.time_sign_built_in)
    write_gauge(target, format, file.dims, slabs, found.plaquette)
    return Conversion(
        file.format, format, file.dims, found.plaquette, found.time_sign_built_in, file.overruled
    )


def _periodic_slices(file: GaugeFile, signed: bool) -> Iterator[HostArray]:
    remaining = file.dims[3]
    for links in time_slices(file):
        remaining -= len(links)
        if signed and not remaining:
            links[-1, :, :, :, 3] *= -1
        yield links
