"""Times `mgsetup run` as a user meets it: a fresh process, from the file to the checkpoints."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tomlkit

from mgsetup.bench.timing import Figure
from mgsetup.errors import ComputationError
from mgsetup.kernels.guest import make_room
from mgsetup.lattice.gauge import GaugeField
from mgsetup.storage.formats.write import write_gauge

CACHE_VARIABLES = ("CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR", "MGSETUP_CACHE")
BLOCK_BYTES = 16 << 20


def _disk_rate(file: Path, size: int) -> float:
    block = np.random.default_rng(0).bytes(BLOCK_BYTES)
    started = time.perf_counter()
    with file.open("wb", buffering=0) as stream:
        written = sum(stream.write(block) for _ in range(0, size, BLOCK_BYTES))
        os.fsync(stream.fileno())
    rate = written / (time.perf_counter() - started)
    file.unlink()
    return rate


def command_figures(
    gauge: GaugeField, settings: Mapping[str, Any], server: str, scratch: Path
) -> Iterator[Figure]:
    """`server` is the address of a running Prefect server, and `scratch` the disk to write to."""
    make_room(gauge.lattice.backend)
    with TemporaryDirectory(prefix="mgsetup-bench-", dir=scratch) as name:
        folder = Path(name).absolute()
        write_gauge(folder / "gauge.h5", "hdf5", gauge.lattice.dims, gauge.slabs(), gauge.plaquette)
        setup = folder / "setup.toml"
        setup.write_text(tomlkit.dumps({"gauge": "gauge.h5", "output": "out", **settings}), "utf-8")
        caches = {variable: str(folder / variable) for variable in CACHE_VARIABLES}
        environment = {**os.environ, **caches, "PREFECT_API_URL": server}
        command = [sys.executable, "-m", "mgsetup", "run", str(setup), "--json"]
        command += ["--backend", gauge.lattice.backend.name]

        def run() -> tuple[float, list[dict[str, Any]]]:
            # Whatever was written or deleted before must not take the disk's time.
            os.sync()
            started = time.perf_counter()
            done = subprocess.run(command, env=environment, capture_output=True, check=False)
            seconds = time.perf_counter() - started
            if done.returncode:
                raise ComputationError(
                    f"mgsetup run failed: {done.stderr.decode(errors='replace')}"
                )
            rmtree(folder / "out")
            return seconds, json.loads(done.stdout)["stages"]

        (first, _), (seconds, stages) = run(), run()
        stored = sum(stage["bytes"] for stage in stages)
        writing = sum(stage["write_seconds"] for stage in stages)
        note = f"the disk takes {writing:.1f} s for {stored / 1e9:.2g} GB of checkpoints"
        yield Figure("mgsetup run", seconds, "s", note)
        yield Figure("extra time of a first run", first - seconds, "s", "empty caches")
        largest = max(stages, key=lambda stage: int(stage["bytes"]))
        rate = largest["bytes"] / largest["write_seconds"]
        disk = _disk_rate(folder / "rate", largest["bytes"])
        note = f"{largest['name']}; {rate / disk:.0%} of a plain write and fsync"
        yield Figure("checkpoint writing", rate / 1e9, "GB/s", note)
