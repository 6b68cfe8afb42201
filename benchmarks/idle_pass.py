"""Times a pass with nothing to do, and `inspect`, on many finished configurations.

    python benchmarks/idle_pass.py [--count 1000]

One small three-level set-up is computed, and its folder is copied. No field is read, so the
lattice's size does not matter.
Each time is the shortest of three, and includes starting Python.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

ENSEMBLE = """\
gauge = "cfg_*.h5"
batch = {batch}
action = {{mass = -0.3, csw = 1.0}}
level = [{{block = [2, 2, 2, 2], vectors = 8}}, {{block = [2, 2, 2, 2], vectors = 8}}]
ensemble = {{settle_seconds = 0}}
"""
PASS = "ensemble", "ensemble.toml"


def mgsetup(folder: Path, *words: str) -> tuple[float, float]:
    """Seconds on the clock and of CPU."""
    environment = {**os.environ, "PREFECT_HOME": str(folder / "prefect"), "PREFECT_API_URL": ""}
    command = [sys.executable, "-m", "mgsetup", *words]
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main(folder: Path, total: int) -> None:
    batches = count(8)

    def edit_file() -> None:
        (folder / "ensemble.toml").write_text(ENSEMBLE.format(batch=next(batches)))

    def report(label: str, *words: str, before: Callable[[], None] = lambda: None) -> None:
        times = []
        for _ in range(3):
            before()
            times.append(mgsetup(folder, *words))
        print(f"{label:<52} {min(times)[0]:5.1f} s ({min(times)[1]:4.1f} s of CPU)", flush=True)

    edit_file()
    mgsetup(folder, "generate", "cfg_0.h5", "--dims", "4x4x4x8", "--sweeps", "20")
    mgsetup(folder, *PASS)
    report("pass over 1", *PASS)
    report("inspect on one set-up", "inspect", "setups/cfg_0")
    for number in range(1, total):
        os.link(folder / "cfg_0.h5", folder / f"cfg_{number}.h5")
        copy = folder / f"setups/cfg_{number}"
        shutil.copytree(folder / "setups/cfg_0", copy, copy_function=os.link)
    report(f"pass over {total}, checking every manifest", *PASS, before=edit_file)
    report(f"pass over {total}", *PASS)
    report(f"inspect on {total}", "inspect", "setups")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().count)
