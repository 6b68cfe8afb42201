"""The content hash of an input file, computed by many threads and, if wanted, many ranks."""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import xxhash

from mgsetup.storage.checkpoint import READ_THREADS

_PIECE_BYTES = 32 << 20
_STEP_BYTES = 1 << 20


def _piece_digest(path: Path, cancelled: threading.Event, start: int) -> bytes:
    if cancelled.is_set():
        raise CancelledError
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        file.seek(start)
        for _ in range(_PIECE_BYTES // _STEP_BYTES):
            digest.update(file.read(_STEP_BYTES))
    return digest.digest()


def share_of_digest(path: Path, rank: int, ranks: int, cancelled: threading.Event) -> bytes:
    """The digests of this rank's consecutive pieces of the file."""
    starts = range(0, path.stat().st_size, _PIECE_BYTES)
    mine = starts[len(starts) * rank // ranks : len(starts) * (rank + 1) // ranks]
    with ThreadPoolExecutor(READ_THREADS) as pool:
        return b"".join(pool.map(partial(_piece_digest, path, cancelled), mine))


def join_digest(shares: Sequence[bytes]) -> str:
    """The file's hash from all ranks' shares, in rank order. Any number of ranks gives the same."""
    return xxhash.xxh3_128_hexdigest(b"".join(shares))
