"""Random fields that depend on a seed and the global site alone, not on grid or back end."""

import xxhash

from mgsetup.kernels.records import Field, Precision
from mgsetup.lattice.geometry import Lattice


def noise_key(seed: int, purpose: str, index: int = 0) -> int:
    """A 64-bit key. Different purposes and indices, such as levels, give independent streams."""
    return xxhash.xxh3_64_intdigest(f"{seed}/{purpose}/{index}".encode())


def noise(
    lattice: Lattice,
    sites: range,
    components: int,
    vectors: range,
    precision: Precision,
    key: int,
    offset: float = -0.5,
) -> Field:
    """These vectors of a stream, with real and imaginary parts uniform in [offset, offset + 1)."""
    field = lattice.backend.field(sites, components, len(vectors), precision)
    lattice.backend.noise(field, lattice.global_sites, key, vectors.start, offset)
    return field
