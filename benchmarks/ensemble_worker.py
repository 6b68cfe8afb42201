"""One worker's memory over many configurations, and its idle time between two of them:

    python benchmarks/ensemble_worker.py [CONFIGURATIONS [RANKS [DIMS]]]

The gap runs from the end of one configuration's last stage to the upload of the next one's links.
It hardly depends on the lattice, for as long as computing takes longer than reading a file.
"""

import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.measure import survey
from mgsetup.storage.formats.write import write_gauge

MGSETUP = [sys.executable, "-P", "-m", "mgsetup"]
ENSEMBLE = """
gauge = "cfg_*.h5"
checkpoints = "results"
action.mass = 0.5
level = [{block = [2, 2, 2, 2], vectors = 4}]
ensemble = {settle_seconds = 0, at_once = 1}
measure = [{name = "hadrons", source = "point", correlators = ["mesons", "nucleon"]}]
"""
PROBE = """
import sys
if "mgsetup.jobs.worker" in sys.orig_argv:
    import json, os, time, psutil
    from mgsetup.pipeline.session import Session
    from mgsetup.stages import gauge
    upload, compute, seen = gauge.links_from_slabs, Session._compute, {}

    def timed_upload(*arguments):
        seen["first"] = time.time()
        return upload(*arguments)

    def timed_compute(self, stage):
        made, lattice = compute(self, stage), self.work.lattice()
        if stage == self.work.record.stages[-1] and lattice.comm.rank == 0:
            seen["last"], worker = time.time(), psutil.Process()
            seen.update(worker=worker.memory_info().rss, files=worker.num_fds())
            seen.update(parent=worker.parent().memory_info().rss, peak=lattice.backend.peak_bytes())
            with open(os.environ["PROBE_LOG"], "a") as log:
                print(json.dumps(seen), file=log)
        return made

    gauge.links_from_slabs, Session._compute = timed_upload, timed_compute
"""


def write_ensemble(folder, count, dims):
    generate = [*MGSETUP, "generate", folder / "first.h5", "--dims", dims, "--sweeps", "2"]
    subprocess.run(generate, check=True, stdout=subprocess.DEVNULL)
    file = open_gauge(folder / "first.h5")
    links, plaquette = file.read((0, 0, 0, 0), file.dims)[0], survey(file).plaquette
    for number in range(count):
        moved = np.roll(links, np.unravel_index(number, links.shape[:4]), (0, 1, 2, 3))
        write_gauge(folder / f"cfg_{number}.h5", "hdf5", file.dims, [moved], plaquette)
    (folder / "ensemble.toml").write_text(ENSEMBLE)
    (folder / "sitecustomize.py").write_text(PROBE)


def main(folder, count="200", ranks="1", dims="4x4x4x4"):
    write_ensemble(folder, int(count), dims)
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    subprocess.run(
        [*MGSETUP, "ensemble", folder / "ensemble.toml", "--no-prefect", f"--grid=1x1x1x{ranks}"],
        env=os.environ | {"PYTHONPATH": path, "PROBE_LOG": str(folder / "probe")},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    seen = list(map(json.loads, (folder / "probe").read_text().splitlines()))
    print("configuration  worker, MB  its parent, MB  device's peak, MB  open files")
    step = max(1, len(seen) // 10)
    for number in sorted({0, *range(step - 1, len(seen), step)}):
        worker, parent, peak = (seen[number][name] / 1e6 for name in ("worker", "parent", "peak"))
        print(f"{number + 1:13}{worker:12.1f}{parent:16.1f}{peak:19.1f}{seen[number]['files']:12}")
    gaps = [1e3 * (late["first"] - early["last"]) for early, late in pairwise(seen[1:])]
    print(f"gap: {median(gaps):.0f} ms in the median, from {min(gaps):.0f} to {max(gaps):.0f}")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name), *sys.argv[1:])
