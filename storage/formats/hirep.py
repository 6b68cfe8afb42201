"""HiRep gauge files: big-endian doubles, with z running fastest and directions t, x, y, z."""

import struct
from dataclasses import dataclass
from pathlib import Path

from mgsetup.storage.formats.checksums import Checksum
from mgsetup.storage.formats.content import read_header
from mgsetup.storage.formats.fields import StatedPlaquette
from mgsetup.storage.formats.gauge_file import GaugeFile, Hints
from mgsetup.storage.formats.group import MOST_COLOURS, wrong_group
from mgsetup.storage.formats.links import LINK_SHAPE, SITE_BYTES, Links
from mgsetup.storage.formats.slab import MAX_EXTENT, Box, Dims, SiteArray


def is_hirep(start: bytes) -> bool:
    """There is no magic number: the file opens, as far as it goes, with N and four sizes."""
    colours, *sizes = struct.unpack_from(f">{min(len(start) // 4, 5)}i", start)
    return 2 <= colours <= MOST_COLOURS and all(1 <= size <= MAX_EXTENT for size in sizes)


def _stored_order(sides: Dims) -> Dims:
    x, y, z, t = sides
    return z, y, x, t


@dataclass(frozen=True, kw_only=True)
class HiRepFile(GaugeFile):
    sites: SiteArray

    def _read_slab(self, box: Box, out: Links) -> Checksum:
        stored = self.sites.read(Box(_stored_order(box.origin), _stored_order(box.extent)))
        links = stored.view(">c16").reshape(*stored.shape[:4], *LINK_SHAPE).swapaxes(1, 3)
        out[..., :3, :, :], out[..., 3, :, :] = links[..., 1:, :, :], links[..., 0, :, :]
        return ()


def open_hirep(path: Path, hints: Hints) -> GaugeFile:
    (colours, t, x, y, z, plaquette), offset = read_header(path, ">5id")
    if colours != 3:
        raise wrong_group(path, colours)
    dims = (x, y, z, t)
    sites = SiteArray(path, offset, _stored_order(dims), SITE_BYTES)
    sites.require_rest_of_file()
    stated = StatedPlaquette(plaquette)
    return HiRepFile(format="hirep", path=path, dims=dims, sites=sites, stated_plaquette=stated)
