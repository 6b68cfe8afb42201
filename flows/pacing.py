"""Keeps a pass of any size within the rate limits of Prefect Cloud's smallest plan.

Those are 250 requests and 500 logs a minute. Other servers have none, and are not waited for.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from prefect.client.base import ServerType, determine_server_type

from mgsetup.flows.outage import in_background

LOG_SECONDS = 1.0
MOST_LINES = 100
"""Of one log, whose size is limited too."""


def is_limited() -> bool:
    return determine_server_type() == ServerType.CLOUD


class Pace:
    """Turns that all threads share. Up to `burst` unused ones are kept."""

    def __init__(self, per_minute: float, burst: int) -> None:
        self._seconds, self._burst = 60 / per_minute, burst
        self._turns, self._counted = float(burst), time.monotonic()
        self._counting = threading.Lock()

    def take(self) -> bool:
        """A turn, if one is free."""
        if not is_limited():
            return True
        with self._counting:
            earlier, self._counted = self._counted, time.monotonic()
            self._turns = min(self._burst, self._turns + (self._counted - earlier) / self._seconds)
            if has_turn := self._turns >= 1:
                self._turns -= 1
            return has_turn

    def wait(self, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Returns whether the turn came."""
        while not self.take():
            if give_up():
                return False
            time.sleep(min(self._seconds / 2, 0.5))
        return True


subflows = Pace(per_minute=5, burst=4)
"""Each costs Prefect itself about a dozen requests and two dozen logs."""
requests = Pace(per_minute=40, burst=10)
"""Ours, for progress bars and for recovering dead runs."""


@contextmanager
def bundled(log: Callable[[str], None]) -> Iterator[Callable[[str], None]]:
    """Makes one log of the lines that come within a second. Any thread may say one."""
    if not is_limited():
        yield log
        return
    lines, over = SimpleQueue[str](), threading.Event()

    def send() -> None:
        last = False
        while not last:
            last = over.wait(LOG_SECONDS)
            while count := min(lines.qsize(), MOST_LINES):
                log("\n".join(lines.get() for _ in range(count)))

    thread = in_background(send)
    try:
        yield lines.put
    finally:
        over.set()
        thread.join()
