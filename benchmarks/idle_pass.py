"""Times a pass with nothing to do over many finished configurations.

    python benchmarks/idle_pass.py [--count 1000]

One small field is set up for real, and its folder is copied. Prefect's start-up is taken to be
the time of a pass over that one configuration.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ENSEMBLE = """\
gauge = "cfg_*.h5"
action = {mass = -0.3, csw = 1.0}
level = [{block = [2, 2, 2, 2], vectors = 8}, {block = [2, 2, 2, 2], vectors = 8}]
ensemble = {settle_seconds = 0}
"""


def mgsetup(folder: Path, *words: str, label: str = "") -> None:
    environment = {**os.environ, "PREFECT_HOME": str(folder / "prefect")}
    command = [sys.executable, "-m", "mgsetup", *words]
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    out = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    wall = time.perf_counter() - began
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    if label:
        print(f"{label:<34} {wall:5.1f} s ({cpu:4.1f} s of CPU)  {out.splitlines()[-1][:40]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    count = parser.parse_args().count
    with tempfile.TemporaryDirectory() as name:
        folder, command = Path(name), ("ensemble", "ensemble.toml")
        (folder / "ensemble.toml").write_text(ENSEMBLE)
        mgsetup(folder, "generate", "cfg_0.h5", "--dims", "4x4x4x8", "--sweeps", "20")
        mgsetup(folder, *command)
        mgsetup(folder, *command, label="pass over 1")
        for number in range(1, count):
            os.link(folder / "cfg_0.h5", folder / f"cfg_{number}.h5")
            copy = folder / f"setups/cfg_{number}"
            shutil.copytree(folder / "setups/cfg_0", copy, copy_function=os.link)
        mgsetup(folder, *command, label=f"pass over {count}")
        mgsetup(folder, *command, "--no-prefect", label=f"pass over {count}, without Prefect")
        mgsetup(folder, "inspect", "setups", label=f"inspect on {count}")


if __name__ == "__main__":
    main()
