"""DD-αAMG gauge files: little-endian doubles, with directions in the order t, z, y, x."""

from dataclasses import dataclass

from mgsetup.storage.formats.checksums import Checksum
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.links import Links
from mgsetup.storage.formats.slab import Box, SiteArray


@dataclass(frozen=True, kw_only=True)
class DDalphaAMGFile(GaugeFile):
    format = "ddalphaamg"

    sites: SiteArray

    def _read_slab(self, box: Box, out: Links) -> Checksum:
        out[..., ::-1, :, :] = self.sites.read(box).view("<c16").reshape(out.shape)
        return ()
