"""What a pass spends on each configuration beside setting it up: python benchmarks/book_keeping.py

Every file is refused by its first bytes, so the time is that of finding, judging and recording it.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from mgsetup.ensemble.passes import Pass
from mgsetup.ensemble.settings import load_ensemble

ENSEMBLE = 'gauge = "cfg_*"\naction = {mass = 0.1}\nensemble = {settle_seconds = 0}\n'


def seconds_for_each(count: int) -> float:
    with TemporaryDirectory() as name:
        for number in range(count):
            Path(name, f"cfg_{number}").write_text("no gauge field, but long enough")
        (file := Path(name, "ensemble.toml")).write_text(ENSEMBLE)
        started = time.process_time()
        assert len(Pass(load_ensemble(file), "cpu").run().failed) == count
        return (time.process_time() - started) / count


if __name__ == "__main__":
    for count in (100, 1000, 10_000):
        print(f"{count:>6} configurations: {seconds_for_each(count) * 1e3:.2f} ms of CPU for each")
