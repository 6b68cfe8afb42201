"""DD-αAMG gauge files: little-endian doubles, with directions in the order t, z, y, x."""

import struct
from collections.abc import Iterable
from pathlib import Path

from mgsetup.storage.formats.links import Links
from mgsetup.storage.formats.slab import Dims

# T, Z, Y, X and three times the plaquette. openQCD's is the same, but for the order of the sizes.
HEADER = struct.Struct("<4id")


def write_ddalphaamg(path: Path, dims: Dims, slabs: Iterable[Links], plaquette: float) -> None:
    with path.open("wb") as file:
        file.write(HEADER.pack(*dims[::-1], 3 * plaquette))
        for slab in slabs:
            file.write(slab[..., ::-1, :, :].astype("<c16", order="C").data)
