"""Writing a file whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mgsetup.storage.formats.slab import Dims


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`, which takes its place if the block ends well."""
    temporary = path.with_name(f".mgsetup-{secrets.token_hex(8)}.tmp")
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def covering(
    dims: Dims, per_site: tuple[int, ...], slabs: Iterable[NDArray[Any]]
) -> Iterator[NDArray[Any]]:
    """Passes slabs on, and fails unless they add up to the lattice that a header promises."""
    slice_shape, count = (*dims[2::-1], *per_site), 0
    for slab in slabs:
        count += len(slab)
        if slab.shape[1:] != slice_shape or count > dims[3]:
            raise ValueError(f"a slab of shape {slab.shape} does not fit the lattice {dims}")
        yield slab
    if count < dims[3]:
        raise ValueError(f"only {count} of {dims[3]} time slices were given")
