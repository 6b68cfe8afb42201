"""Learns which of this process's flow runs are cancelled, with one question for all of them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import (
    FlowRunFilter,
    FlowRunFilterId,
    FlowRunFilterState,
    FlowRunFilterStateType,
)
from prefect.client.schemas.objects import StateType
from prefect.settings import get_current_settings

from mgsetup.flows.outage import in_background

POLL_SECONDS = 3.0

_CANCELLED = FlowRunFilterState(
    type=FlowRunFilterStateType(any_=[StateType.CANCELLING, StateType.CANCELLED])
)
_watched: dict[str | None, dict[UUID, threading.Event]] = {}
"""By server. One that is listed has a thread that asks it."""
_changing = threading.Lock()


def _ask(runs: dict[UUID, threading.Event]) -> None:
    among = FlowRunFilter(id=FlowRunFilterId(any_=list(runs)), state=_CANCELLED)
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=among):
            runs[run.id].set()


def _poll(server: str | None) -> None:
    while True:
        time.sleep(POLL_SECONDS)
        with _changing:
            if not _watched[server]:
                del _watched[server]
                return
            runs = {run: event for run, event in _watched[server].items() if not event.is_set()}
        if runs:
            in_background(partial(_ask, runs)).join()


@contextmanager
def watched(run: UUID) -> Iterator[threading.Event]:
    """The event says that the run is cancelled: Prefect itself stops only deployed ones."""
    server, cancelled = get_current_settings().api.url, threading.Event()
    with _changing:
        if server not in _watched:
            _watched[server] = {}
            in_background(partial(_poll, server))
        _watched[server][run] = cancelled
    try:
        yield cancelled
    finally:
        with _changing:
            del _watched[server][run]
