"""Times `mgsetup inspect` on 1,000 finished configurations: python benchmarks/inspect_ensemble.py

One small three-level set-up is computed, and its folder and ledger entry are repeated. `inspect`
reads no field, so the lattice's size does not matter. Times include starting Python.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mgsetup.ensemble.ledger import LEDGER_NAME, Ledger, folder_stamp
from mgsetup.storage.documents import read_document, write_document
from mgsetup.storage.folder import Folder

COUNT = 1000
ENSEMBLE = """\
gauge = "cfg_*.h5"
action = { kappa = 0.13 }
level = [{ block = [2, 2, 2, 2], vectors = 4 }, { block = [1, 1, 1, 2], vectors = 4 }]
ensemble = { settle_seconds = 0 }
"""


def mgsetup(*arguments: object) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "mgsetup", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main(root: Path) -> None:
    mgsetup("generate", root / "cfg_0.h5", "--dims", "4x4x4x8")
    (root / "ensemble.toml").write_text(ENSEMBLE, encoding="utf-8")
    mgsetup("ensemble", root / "ensemble.toml", "--no-prefect")
    setups = root / "setups"
    ledger = read_document(setups / LEDGER_NAME, Ledger)
    assert ledger
    entries = dict(ledger.entries)
    for number in range(1, COUNT):
        copy = shutil.copytree(setups / "cfg_0", setups / f"cfg_{number}", copy_function=os.link)
        stamp = folder_stamp(Folder(copy))
        entries[copy.name] = entries["cfg_0"].model_copy(update={"stamp": stamp})
    write_document(setups / LEDGER_NAME, Ledger(entries=entries))

    def report(case: str, path: Path) -> None:
        print(f"{case}: {min(mgsetup('inspect', path) for _ in range(3)):.2f} s")

    report("one set-up", setups / "cfg_0")
    report(f"{COUNT} configurations", setups)
    for name in entries:
        (setups / name).touch()
    report(f"{COUNT} configurations, each touched since the last pass", setups)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
