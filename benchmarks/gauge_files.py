"""Rates of reading, checksumming and surveying gauge files: python benchmarks/gauge_files.py

Each figure is MB of file per second of CPU, with the file in the page cache, so it is what one
core can do however fast the disk.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from mgsetup.storage.formats import checksums
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.measure import survey
from mgsetup.storage.formats.write import WRITERS, write_gauge

DIMS = (24, 24, 24, 16)


def report(name: str, size: int, work: Callable[[], object]) -> None:
    seconds = []
    for _ in range(3):
        started = time.process_time()
        work()
        seconds.append(time.process_time() - started)
    print(f"{name:32}{size / min(seconds) / 1e6:8.0f} MB/s")


def main() -> None:
    time_slice = np.tile(np.eye(3, dtype=complex), (1, *DIMS[2::-1], 4, 1, 1))
    ranks = np.arange(np.prod(DIMS[:3]))
    single = time_slice.astype(np.complex64)
    one_direction = single[..., 0, :, :].copy()
    for name, stored, checksum in [
        ("SciDAC", time_slice, partial(checksums.scidac_sums, ranks=ranks)),
        ("NERSC", time_slice, partial(checksums.nersc_sum, byte_order=">")),
        ("MILC", single, partial(checksums.milc_sums, ranks=ranks, byte_order=">")),
        ("PyQUDA", one_direction, partial(checksums.pyquda_sums, ranks=ranks)),
    ]:
        report(f"{name} checksum alone", stored.nbytes, partial(checksum, stored))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "field")
        for format in WRITERS:
            write_gauge(path, format, DIMS, [time_slice] * DIMS[3], 1.0)
            file, size = open_gauge(path), path.stat().st_size
            report(f"{format} read and checksum", size, partial(file.read, (0, 0, 0, 0), DIMS))
        report("survey", size, partial(survey, file))


if __name__ == "__main__":
    main()
