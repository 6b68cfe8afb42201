"""Spreads kernels over threads that sleep when idle.

Numba's own parallel runtime either spins between calls or aborts when two threads enter it.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from numba.core import config
from threadpoolctl import ThreadpoolController

# The least work, in operations on one complex number, that pays for waking a thread.
GRAIN = 1_000_000


class Threaded:
    """By default there is a thread for each core of the process, or `NUMBA_NUM_THREADS`."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads: int = threads or config.NUMBA_NUM_THREADS
        self.description = f"CPU, {self.threads} thread{'s' * (self.threads > 1)}"
        self._pool = ThreadPoolExecutor(self.threads, thread_name_prefix="mgsetup-cpu")
        self._blas = ThreadpoolController()

    def _spread(self, task: Callable[..., None], items: int, cost: int, *arguments: Any) -> None:
        """Calls task(start, stop, *arguments) on ranges that cover `items` of this `cost` each."""
        parts = min(self.threads, items, items * cost // GRAIN)
        if parts <= 1:
            if items:
                task(0, items, *arguments)
            return
        edges = [items * part // parts for part in range(parts + 1)]
        others = [self._pool.submit(task, *edges[i : i + 2], *arguments) for i in range(1, parts)]
        try:
            task(0, edges[1], *arguments)
        finally:
            wait(others)
        for other in others:
            other.result()

    def _spread_rows(self, task: Callable[[slice], None], rows: int, cost: int) -> None:
        """Calls a NumPy task on slices that keep its temporaries small and ignore the threads."""
        step = max(1, GRAIN // max(1, cost))

        def run(start: int, stop: int) -> None:
            # OpenMP builds of BLAS keep a thread count for each calling thread.
            with self._blas.limit(limits=1):
                for index in range(start, stop):
                    task(slice(index * step, min(rows, (index + 1) * step)))

        # BLAS threads would spin after each call, and their number could change the result.
        with self._blas.limit(limits=1):
            self._spread(run, -(-rows // step), step * cost)
