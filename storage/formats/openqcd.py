"""openQCD gauge files: the eight links that touch each odd site, with z running fastest."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mgsetup.storage.formats.checksums import Checksum
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.links import SITE_BYTES, Links
from mgsetup.storage.formats.slab import Box, SiteArray


@dataclass(frozen=True, kw_only=True)
class OpenQCDFile(GaugeFile):
    offset: int

    def _read_slab(self, box: Box, out: Links) -> Checksum:
        # An even site's link is kept by the odd site it leads to, so one more layer is needed.
        (x0, y0, z0, t0), (nx, ny, nz, nt) = box.origin, box.extent
        size_x, size_y, size_z, size_t = self.dims
        odd_sites = SiteArray(
            self.path, self.offset, (size_z // 2, size_y, size_x, size_t), 2 * SITE_BYTES
        )
        origin = (z0 // 2, y0, x0, t0)
        wanted = ((z0 + nz) // 2 - z0 // 2 + 1, ny + 1, nx + 1, nt + 1)
        held = _read_periodic(odd_sites, Box(origin, tuple(map(min, wanted, odd_sites.dims))))
        held_links = held.view("<c16").reshape(*held.shape[:4], 4, 2, 3, 3)

        site = box.coordinates()[::-1]
        even = 1 - sum(site) % 2
        for mu in range(4):
            x, y, z, t = (at + even if nu == mu else at for nu, at in enumerate(site))
            places = zip((z // 2, y, x, t), origin, odd_sites.dims, strict=True)
            iz, iy, ix, it = ((at - start) % size for at, start, size in places)
            out[..., mu, :, :] = held_links[it, ix, iy, iz, (mu + 1) % 4, even]
        return ()


def _read_periodic(sites: SiteArray, box: Box) -> NDArray[np.uint8]:
    """A box that may run past the lattice's edges and come in again."""
    for axis, size in enumerate(sites.dims):
        beyond = box.origin[axis] + box.extent[axis] - size
        if beyond > 0:
            inside = Box(box.origin, _with(box.extent, axis, box.extent[axis] - beyond))
            wrapped = Box(_with(box.origin, axis, 0), _with(box.extent, axis, beyond))
            pieces = [_read_periodic(sites, piece) for piece in (inside, wrapped)]
            return np.concatenate(pieces, axis=3 - axis)
    return sites.read(box)


def _with(values: tuple[int, ...], axis: int, value: int) -> tuple[int, ...]:
    return (*values[:axis], value, *values[axis + 1 :])
