"""Writes a checkpoint the size of 24 vectors on 32³×64, and compares its rate with the disk's.

python benchmarks/checkpoint_rate.py DIR
"""

import mmap
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from mgsetup.storage.checkpoint import Team
from mgsetup.storage.folder import Folder
from mgsetup.storage.manifest import Provenance, StoredArray
from mgsetup.storage.shards import Slab

SHAPE = (64, 32, 32, 32, 24, 12)
SLICE_BYTES = 8 * int(np.prod(SHAPE[1:]))


def write_raw(path, buffer, flags):
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags)
    for _ in range(SHAPE[0]):
        os.write(descriptor, buffer)
    os.fsync(descriptor)
    os.close(descriptor)


def report(name, work):
    started = time.perf_counter()
    work()
    print(f"{name:<32}{SHAPE[0] * SLICE_BYTES / (time.perf_counter() - started) / 1e9:6.2f} GB/s")


def main(directory):
    buffer = mmap.mmap(-1, SLICE_BYTES)
    buffer.write(np.random.default_rng(0).bytes(SLICE_BYTES))
    for name, flags in [("plain write and sync", 0), ("direct write and sync", os.O_DIRECT)]:
        report(name, lambda flags=flags: write_raw(directory / "raw", buffer, flags))
        (directory / "raw").unlink()
    array = StoredArray(axes=(*"tzyx", "vector", "component"), shape=SHAPE, dtype="complex64")
    slab = Slab(array, (0,) * 6, SHAPE, [np.frombuffer(buffer, np.complex64)] * SHAPE[0])
    checkpoint = Folder(directory).checkpoint("null-0", "0" * 16)
    report("commit", lambda: checkpoint.commit({"vectors": slab}, Provenance(), {}, Team()))
    report("check, from the disk", checkpoint.damage)
    report("read and check, from the cache", lambda: sum(map(len, checkpoint.read("vectors"))))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
        main(Path(scratch))
