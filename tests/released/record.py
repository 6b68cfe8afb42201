"""Writes a release's folders and interface as test data. With that release first on the path:

    PYTHONPATH=RELEASE python -P tests/released/record.py tests/released/v1

This makes v1.tar.xz and v1.json. They are never written again: a new format gets a new pair.
"""

import json
import os
import runpy
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import tomlkit

LEVELS = [{"block": [2, 2, 1, 1], "vectors": 3}, {"block": [1, 1, 2, 2], "vectors": 2}]
CLOVER = {"gauge": "gauge.h5", "action": {"mass": 0.1, "csw": 1.2}, "level": LEVELS}
SMEARED = {"stout_steps": 1, "stout_weight": 0.1}
FILES = {
    "twisted": {
        "gauge": "gauge.h5",
        "action": {"kappa": [0.11, 0.12], "csw": 1.0, "mu": -0.05, **SMEARED},
        "level": [{**LEVELS[0], "mu_factor": 2.0}, {**LEVELS[1], "mu_factor": 3.0}],
    },
    "ranks": CLOVER,
    "part-way": {**CLOVER, "batch": 2},
    "ensemble": {
        **CLOVER,
        "gauge": "cfg_*.h5",
        "ensemble": {"settle_seconds": 0, "drop": ["gauge", "coarse-0"]},
    },
    "every-setting": {
        "gauge": "gauge.h5",
        "seed": 7,
        "coarsening": "direct",
        "links": 18,
        "method": "cg",
        "max_iterations": 4,
        "action": {"mass": 0.3, "csw_space": 0.9, "csw_time": 1.1, "anisotropy": 2, "mu": 0.1}
        | {"rho": 0.2, "boundary_angles": [0.1, 0, 0, 1], "boundary_spread": True, "parity": "odd"},
        "vectors": {"mass": 0.2, "mu": 0.0, "start_from": "ranks", "refresh_steps": 2},
        "level": [{**LEVELS[0], "effort": 0}, {**LEVELS[1], "method": "bicgstab"}],
    },
}
SLOWLY = """
import sys, time
from mgsetup.cli import main
from mgsetup.stages.status import Reporter

def progress(*arguments, report=Reporter.progress):
    time.sleep(0.2)
    report(*arguments)

Reporter.progress = progress
sys.exit(main(["run", "part-way.toml", "--no-prefect"]))
"""


def command(*words):
    line = [sys.executable, "-m", "mgsetup", *words, "--json"]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def stop_part_way():
    status = Path("part-way/mgsetup.status.json")
    with subprocess.Popen([sys.executable, "-c", SLOWLY]) as process:
        while not (status.exists() and "step 3" in status.read_text()):
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 75


def write_folders():
    for seed, name in enumerate(["gauge", "cfg_1", "cfg_2"]):
        command("generate", f"{name}.h5", "--dims", "4x2x2x4", "--sweeps", "2", "--seed", str(seed))
    for name, settings in FILES.items():
        Path(f"{name}.toml").write_text(tomlkit.dumps({"output": name, **settings}))
    command("run", "twisted.toml", "--no-prefect")
    command("run", "ranks.toml", "--no-prefect", "--grid", "1x1x1x2")
    command("run", "every-setting.toml", "--no-prefect")
    command("ensemble", "ensemble.toml", "--no-prefect")
    stop_part_way()
    for status in Path().rglob("mgsetup.status.json"):
        status.unlink()  # It names the host.


def main(stem):
    interface = runpy.run_path(str(Path(__file__).with_name("interface.py")))
    with TemporaryDirectory(prefix="mgsetup-") as scratch:
        os.chdir(scratch)
        write_folders()
        with tarfile.open(f"{stem}.tar.xz", "w:xz") as archive:
            archive.add(".")
        solves = ["twisted --target 1", "twisted --target 2", "ranks", "every-setting"]
        found = {
            "pions": {s: command("solve", *s.split(), "--source", "point")["pion"] for s in solves},
            "exports": {
                name: command("export", name, f"/{scratch}/{name}-v")["warnings"]
                for name in ("twisted", "every-setting")
            },
            **{name: interface[name]() for name in ("flags", "signatures", "json_keys")},
        }
    rows = ",\n".join(
        f' "{part}": {{\n'
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in values.items())
        + "\n }"
        for part, values in found.items()
    )
    Path(f"{stem}.json").write_text(f"{{\n{rows}\n}}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
