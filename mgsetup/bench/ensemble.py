"""Times `mgsetup ensemble` in its steady state: a set-up and a propagator for each gauge file."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import tomlkit

from mgsetup.bench.timing import Figure
from mgsetup.errors import ComputationError
from mgsetup.kernels.guest import make_room
from mgsetup.lattice.gauge import GaugeField
from mgsetup.storage.folder import Folder
from mgsetup.storage.formats.write import write_gauge
from mgsetup.storage.manifest import Manifest
from mgsetup.workspace.record import checkpoint_of, read_record

MOST_FILES = 6
HADRONS = {
    "name": "hadrons",
    "source": "point",
    "tolerance": 1e-10,
    "correlators": ["mesons", "nucleon", "nucleon_negative"],
}


def _write_shifted(path: Path, gauge: GaugeField, shift: int) -> None:
    """Moved in time, it is another file, and as hard to solve on."""
    lattice, times = gauge.lattice, len(gauge.links)
    slices = (lattice.backend.to_host(gauge.links[(t + shift) % times])[None] for t in range(times))
    write_gauge(path, "hdf5", lattice.dims, slices, gauge.plaquette)


def _last_manifest(folder: Folder) -> Manifest:
    return checkpoint_of(folder, read_record(folder).stages[-1]).committed()


def ensemble_figures(
    gauge: GaugeField, settings: Mapping[str, Any], scratch: Path
) -> Iterator[Figure]:
    """`scratch` is the disk to write to."""
    make_room(gauge.lattice.backend)
    with TemporaryDirectory(prefix="mgsetup-bench-", dir=scratch) as name:
        folder = Path(name).absolute()
        names = [f"cfg_{shift}" for shift in range(max(3, min(MOST_FILES, len(gauge.links))))]
        for shift, each in enumerate(names):
            _write_shifted(folder / f"{each}.h5", gauge, shift)
        own = {
            "gauge": "cfg_*.h5",
            "output": "out",
            "checkpoints": "results",
            "ensemble": {"at_once": 1, "retries": 0, "settle_seconds": 0},
            "measure": [HADRONS],
        }
        (file := folder / "ensemble.toml").write_text(tomlkit.dumps({**settings, **own}), "utf-8")
        command = [sys.executable, "-m", "mgsetup", "ensemble", str(file), "--no-prefect"]
        command += ["--backend", gauge.lattice.backend.name]
        os.sync()  # Writing the files must not take the disk's time.
        done = subprocess.run(command, capture_output=True, errors="replace", check=False)
        if done.returncode:
            raise ComputationError(f"mgsetup ensemble failed: {done.stdout}{done.stderr}")
        # The first has started the worker, and the last has had no further file to read.
        ends = [_last_manifest(Folder(folder / "out" / each)) for each in names[:-1]]
    steps = [(late.created - early.created).total_seconds() for early, late in pairwise(ends)]
    note = f"the median of {len(steps)}, from {min(steps):.3g} to {max(steps):.3g} s"
    yield Figure("a configuration of an ensemble", median(steps), "s", note)
    solving, contracting = (
        median(each.diagnostics[part] for each in ends[1:])
        for part in ("solve_seconds", "contraction_seconds")
    )
    note = f"{contracting:.3g} s for mesons and nucleons, {solving:.3g} s for the propagator"
    yield Figure("contractions over solves", 100 * contracting / solving, "%", note)
