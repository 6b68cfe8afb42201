"""Splits a stage's wall time into computing and the things reported beside it."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from mgsetup.kernels.protocol import Backend

Account = Literal["seconds", "load_seconds", "diagnostic_seconds"]


class Stopwatch:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._account: Account = "seconds"
        self._totals: dict[str, float] = defaultdict(float)
        self._marks = time.perf_counter(), backend.compile_seconds

    def _book(self) -> None:
        self._backend.synchronize()
        earlier, self._marks = self._marks, (time.perf_counter(), self._backend.compile_seconds)
        elapsed = self._marks[0] - earlier[0]
        compiling = min(self._marks[1] - earlier[1], elapsed)
        self._totals[self._account] += elapsed - compiling
        self._totals["compile_seconds"] += compiling

    @contextmanager
    def counting(self, account: Account) -> Iterator[None]:
        self._book()
        outer, self._account = self._account, account
        try:
            yield
        finally:
            self._book()
            self._account = outer

    def seconds(self) -> float:
        """The computing time of this lap so far."""
        self._book()
        return self._totals["seconds"]

    def computed(self) -> float:
        """The same for the account in use, so that a stretch can be timed within any."""
        self._book()
        return self._totals[self._account]

    def lap(self) -> dict[str, float]:
        """The times since the last lap, once the device is idle, as `Provenance` names them."""
        self._book()
        totals, self._totals = self._totals, defaultdict(float)
        return dict(totals)
