"""Keeps a Prefect server that has died from holding up the work.

Prefect's client retries a request for minutes, and cannot be interrupted. So whatever talks to the
server does so in a thread, for which we wait only as long as the server answers a watchdog.
"""

import contextvars
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from http import HTTPStatus

from mgsetup.jobs.failure import printable

SILENCE_SECONDS = 15.0
PING_SECONDS = 2.0
THROTTLED_SECONDS = 75.0
"""How long "too many requests" counts as an answer. Rate limits are by the minute."""

embedded: set[str] = set()
"""The servers in this process, which cannot die without it."""
_warned = threading.Lock()


def warn_once(cause: str) -> None:
    if _warned.acquire(blocking=False):
        text = f"mgsetup: warning: Prefect has no full record of this run: {cause}"
        print(printable(text.partition("\n")[0], sys.stderr), file=sys.stderr, flush=True)


def in_background(call: Callable[[], object]) -> threading.Thread:
    """In our context, so within our flow run. Its failure costs only the record."""

    def attempt() -> None:
        try:
            call()
        except Exception as error:
            warn_once(str(error) or type(error).__name__)

    thread = threading.Thread(target=contextvars.copy_context().run, args=[attempt], daemon=True)
    thread.start()
    return thread


class _Watchdog:
    def __init__(self, url: str) -> None:
        self.answered = time.monotonic()
        threading.Thread(target=self._ping, args=[url], daemon=True).start()

    def _ping(self, url: str) -> None:
        from prefect.client.orchestration import get_client
        from prefect.exceptions import PrefectHTTPStatusError
        from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

        served = self.answered
        with temporary_settings({PREFECT_API_URL: url, PREFECT_CLIENT_MAX_RETRIES: 0}):
            while True:
                with suppress(Exception), get_client(sync_client=True) as client:
                    try:
                        client.read_flows(limit=1)
                        self.answered = served = time.monotonic()
                    except PrefectHTTPStatusError as error:
                        if error.response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
                            self.answered = min(time.monotonic(), served + THROTTLED_SECONDS)
                time.sleep(PING_SECONDS)


_watchdog = cache(_Watchdog)


def server_answers() -> bool:
    from prefect.settings import get_current_settings

    url = get_current_settings().api.url
    if url and url not in embedded and time.monotonic() - _watchdog(url).answered > SILENCE_SECONDS:
        warn_once("its server does not answer")
        return False
    return True


def wait_for(thread: threading.Thread) -> None:
    """Until it ends, or the server is taken for dead. It goes on if the server comes back."""
    while thread.is_alive() and server_answers():
        thread.join(0.2)
