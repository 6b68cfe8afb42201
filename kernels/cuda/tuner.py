"""Picks the fastest of a kernel's few shapes, and remembers the choice on disk.

Shapes differ only in how work is dealt to threads, never in the order of a sum, so the choice
cannot change a result.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import xxhash

from mgsetup.kernels.cuda.cache import write_entry
from mgsetup.kernels.cuda.device import Device
from mgsetup.kernels.records import Array

FORMAT_VERSION = 1
TRIALS = 3


class Tuner:
    def __init__(self, device: Device, folder: Path) -> None:
        self._device, self._folder = device, folder

    def _file(self, identity: str) -> Path:
        digest = xxhash.xxh3_128_hexdigest(f"{self._device.description}\n{identity}".encode())
        return self._folder / f"{digest}.json"

    def remembered(self, identity: str, choices: int) -> int | None:
        """None also for a damaged entry, which is simply tuned again."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            entry = json.loads(self._file(identity).read_bytes())
            if entry["format_version"] == FORMAT_VERSION and entry["best"] in range(choices):
                return int(entry["best"])
        return None

    def choose(
        self, identity: str, trials: Sequence[Callable[[], None]], overwritten: Array | None
    ) -> int:
        """The index of the fastest trial. `overwritten` is an input that the trials also write."""
        try:
            saved = None if overwritten is None else overwritten.copy()
        except MemoryError:
            return 0

        def seconds(trial: Callable[[], None]) -> float:
            taken = self._device.stopwatch(trial)()
            if overwritten is not None:
                overwritten[...] = saved
            return taken

        times = [min(seconds(trial) for _ in range(TRIALS)) for trial in trials]
        best = times.index(min(times))
        self._remember(identity, {"format_version": FORMAT_VERSION, "best": best, "seconds": times})
        return best

    def _remember(self, identity: str, entry: dict[str, object]) -> None:
        """A cache that cannot be written costs only the next run's tuning."""
        with suppress(OSError):
            write_entry(self._file(identity), json.dumps(entry).encode())
