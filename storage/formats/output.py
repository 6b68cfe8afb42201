"""Writing a file whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mgsetup.storage.checkpoint import MANIFEST
from mgsetup.storage.documents import is_foreign, new_token, sync_directory, temporary_path
from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.hdf5 import referred_files
from mgsetup.storage.formats.slab import Dims


def _is_in_a_setup(path: Path) -> bool:
    """Whether this is a record or a checkpoint's file. Its folder may be reached through a link."""
    folder = path.parent.resolve()
    if path.name.startswith("mgsetup."):
        return any(folder.glob("mgsetup*.json"))
    return (folder / MANIFEST).is_file() and not is_foreign(folder / MANIFEST)


def with_referred(inputs: Iterable[Path]) -> Iterator[Path]:
    for each in inputs:
        yield each
        with suppress(FormatError):
            yield from referred_files(each)


def make_room(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Makes the folder, or says before any work why `path` cannot or must not be written."""
    if path.exists() and not path.is_file():
        raise FormatError(f"{path} exists and is not a regular file")
    for each in with_referred(inputs) if path.exists() else ():
        if each.exists() and path.samefile(each):
            raise FormatError(f"{path} is the input {each}, which is never replaced")
    if path.exists() and _is_in_a_setup(path):
        raise FormatError(f"{path} belongs to a set-up, and is never replaced")
    if os.path.lexists(path) and not overwrite:
        raise FormatError(f"{path} exists; name another file, or replace it with --force")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise FormatError(f"{path}: its folder cannot be written to")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`, which takes its place if the block ends well."""
    # Hidden, so that no glob over an ensemble's folder takes it for a configuration.
    temporary = temporary_path(path.with_name(".mgsetup"), new_token())
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
        sync_directory(path.parent)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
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
