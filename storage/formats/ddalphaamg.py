"""DD-αAMG gauge files: little-endian doubles, with directions in the order t, z, y, x."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mgsetup.storage.formats.checksums import Checksum
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.links import Links
from mgsetup.storage.formats.slab import Box, Dims, SiteArray

# T, Z, Y, X and three times the plaquette. openQCD's is the same, but for the order of the sizes.
HEADER = struct.Struct("<4id")


@dataclass(frozen=True, kw_only=True)
class DDalphaAMGFile(GaugeFile):
    format = "ddalphaamg"

    sites: SiteArray

    def _read_slab(self, box: Box, out: Links) -> Checksum:
        out[..., ::-1, :, :] = self.sites.read(box).view("<c16").reshape(out.shape)
        return ()


def write_ddalphaamg(path: Path, dims: Dims, slabs: Iterable[Links], plaquette: float) -> None:
    with path.open("wb") as file:
        file.write(HEADER.pack(*dims[::-1], 3 * plaquette))
        for slab in slabs:
            file.write(slab[..., ::-1, :, :].astype("<c16", order="C").data)
