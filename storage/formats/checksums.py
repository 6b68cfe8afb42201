"""The checksums of lattice formats, computed for any set of sites.

SciDAC, MILC and PyQUDA all XOR a value per site, rotated by the site's rank modulo 29 and 31.
That value is linear in the site's bits (affine, for a CRC), so the sites of each residue can be
XORed together first. Sixty values are then left to work out, however large the lattice.
"""

import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgsetup.storage.errors import FormatError

Checksum = tuple[int, ...]
Words = NDArray[np.uint32]

MODULI = (29, 31)


def _rotate_left(value: int, bits: int) -> int:
    return (value << bits | value >> (32 - bits)) & 0xFFFFFFFF


def _rotated_sums(
    stored: NDArray[Any],
    ranks: NDArray[np.int64],
    share: Callable[[Words, int, int, int], int],
) -> Checksum:
    """XORs `share(XOR of a residue's sites, their number, residue, modulus)` over residues."""
    sites = stored.reshape(ranks.size, -1).view(np.uint32)
    sums = []
    for modulus in MODULI:
        residues = (ranks.ravel() % modulus).astype(np.uint8)
        total = 0
        for residue in range(modulus):
            members = sites.compress(residues == residue, axis=0)
            total ^= share(np.bitwise_xor.reduce(members), len(members), residue, modulus)
        sums.append(total)
    return tuple(sums)


def scidac_sums(stored: NDArray[Any], ranks: NDArray[np.int64]) -> Checksum:
    """The value of a site is the CRC-32 of its stored bytes."""
    crc_of_zeros = zlib.crc32(bytes(stored.nbytes // ranks.size))

    def share(folded: Words, count: int, residue: int, modulus: int) -> int:
        # Every CRC holds the constant crc_of_zeros, which cancels in pairs.
        return _rotate_left(zlib.crc32(folded.data) ^ (0 if count % 2 else crc_of_zeros), residue)

    return _rotated_sums(stored, ranks, share)


def pyquda_sums(stored: NDArray[Any], ranks: NDArray[np.int64]) -> Checksum:
    """The value of a site is the XOR of its 32-bit words."""

    def share(folded: Words, count: int, residue: int, modulus: int) -> int:
        return _rotate_left(int(np.bitwise_xor.reduce(folded.view("<u4"))), residue)

    return _rotated_sums(stored, ranks, share)


def milc_sums(stored: NDArray[Any], ranks: NDArray[np.int64], byte_order: str) -> Checksum:
    """Every 32-bit word is rotated by its own position in the file."""

    def share(folded: Words, count: int, residue: int, modulus: int) -> int:
        words = folded.view(f"{byte_order}u4").astype(np.uint64)
        bits = (residue * len(words) + np.arange(len(words), dtype=np.uint64)) % modulus
        shifted = int(np.bitwise_xor.reduce(words << bits))
        return (shifted ^ shifted >> 32) & 0xFFFFFFFF

    return _rotated_sums(stored, ranks, share)


def xor_parts(parts: Iterable[Checksum]) -> Checksum:
    return tuple(int(np.bitwise_xor.reduce(column)) for column in zip(*parts, strict=True))


def nersc_sum(stored: NDArray[Any], ranks: object = None, *, byte_order: str) -> Checksum:
    return (int(stored.reshape(-1).view(f"{byte_order}u4").sum(dtype=np.uint32)),)


def add_parts(parts: Iterable[Checksum]) -> Checksum:
    return tuple(sum(column) & 0xFFFFFFFF for column in zip(*parts, strict=True))


def parse_sum(path: Path, name: str, text: str) -> int:
    try:
        return int(np.uint32(int(text, 16)))
    except (ValueError, OverflowError):
        raise FormatError(
            f"{path}: the checksum {name} = {text[:40]!r} is not a 32-bit hexadecimal number"
        ) from None


def mismatch(stated: Checksum, computed: Checksum) -> str:
    """In words. Empty if they are equal."""
    said, found = (" ".join(f"{word:08x}" for word in sums) for sums in (stated, computed))
    return f"its checksum is {said}, but its data give {found}" * (stated != computed)


def require_equal(path: Path, stated: Checksum, computed: Checksum) -> None:
    if problem := mismatch(stated, computed):
        raise FormatError(f"{path}: the file is damaged: {problem}")
