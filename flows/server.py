"""The Prefect server that flows report to: the user's if one is configured, else our own.

Prefect's own temporary server is a child process that survives a killed parent and drops the last
task records. Ours is a thread on the same database, so it can do neither, and `prefect server
start` shows its runs later.
"""

import math
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from mgsetup.errors import ComputationError, InputError
from mgsetup.flows import outage
from mgsetup.storage.lock import holding

HOST = "127.0.0.1"
RECORDING_SECONDS = 15.0

_last_run: list[tuple[UUID, int]] = []


def _bypass_proxy(host: str) -> None:
    """Clusters often set a proxy, which cannot reach this node's own address."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        os.environ["no_proxy"] = ",".join(filter(None, [exempt, host]))


@contextmanager
def embedded_server(port: int = 0) -> Iterator[str]:
    """Yields the API's address. Given a port, it also has a scheduler and a UI."""
    import uvicorn
    from prefect.server.api.server import create_app

    _bypass_proxy(HOST)
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    app = create_app(ephemeral=not port)
    config = uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    with socket.create_server((HOST, port)) as listening:
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        # Two first starts at once would both create the database.
        with holding(home / "mgsetup-start.lock", "another server is starting", math.inf):
            thread.start()
            while not server.started:
                thread.join(0.02)
                if not thread.is_alive():
                    raise ComputationError("the embedded Prefect server did not start")
        try:
            yield f"http://{HOST}:{listening.getsockname()[1]}/api"
        finally:
            server.should_exit = True
            thread.join(RECORDING_SECONDS)


def check_server() -> None:
    """For a server that the user has configured."""
    if url := get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            try:
                client.read_flows(limit=1)
            except httpx.HTTPError as error:
                cause = str(error).partition("\n")[0]
                raise InputError(f"cannot use the Prefect server at {url}: {cause}") from None


def expect_tasks(flow_run: UUID | None, count: int) -> None:
    """A server records tasks in order and in batches. Ours waits for the last before it stops."""
    _last_run[:] = [(flow_run, count)] if flow_run else []


def _await_task_records() -> None:
    deadline = time.monotonic() + RECORDING_SECONDS
    for flow_run, count in _last_run:
        ours = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run]))
        with get_client(sync_client=True) as client:
            while time.monotonic() < deadline:
                tasks = client.read_task_runs(flow_run_filter=ours)
                if sum(bool(t.state and t.state.is_final()) for t in tasks) >= min(count, 200):
                    break
                time.sleep(0.1)


def _send_the_rest() -> None:
    EventsWorker.drain_all(RECORDING_SECONDS)
    APILogWorker.drain_all(RECORDING_SECONDS)


@contextmanager
def prefect_server() -> Iterator[None]:
    """Flows run inside the block have a server."""
    with ExitStack() as leaving:
        if not get_current_settings().api.url:
            outage.embedded.add(url := leaving.enter_context(embedded_server()))
            leaving.enter_context(temporary_settings({PREFECT_API_URL: url}))
            leaving.callback(_await_task_records)
        leaving.callback(lambda: outage.wait_for(outage.in_background(_send_the_rest)))
        yield
