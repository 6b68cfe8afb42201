"""Marks as crashed the flow runs that Prefect would leave Running: those whose process was killed,
or ended while the server was away.

Each process lists its flow runs in a file in Prefect's home, and holds that file's lock for as long
as it lives.
"""

import atexit
import socket
import threading
import time
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Crashed

from mgsetup.flows import pacing
from mgsetup.storage.documents import new_token
from mgsetup.storage.errors import FolderBusyError
from mgsetup.storage.lock import holding, is_held

FORGET_SECONDS = 30 * 86400
"""How long to remember runs that the present server does not know; another one may."""
PAGE = 200
"""The most records that Prefect returns at once."""

_UNFINISHED = {StateType.RUNNING, StateType.CANCELLING}
_CUT_SHORT = _UNFINISHED | {StateType.CRASHED, StateType.CANCELLED}
_MESSAGE = "Its process ended without a word. The next run continues from the checkpoints."
_writing = threading.Lock()


def _folder() -> Path:
    """One for each host, which alone can tell at once that a process has ended."""
    return get_current_settings().home / "mgsetup-runs" / socket.gethostname()


@cache
def _own_list(folder: Path) -> Path:
    path, held = folder / f"{new_token()}.v1", ExitStack()
    held.enter_context(holding(path, f"{path} is in use"))
    atexit.register(held.close)
    return path


def register_run() -> None:
    """Lists the running flow. Also recovers earlier runs, unless this is a subflow."""
    with _writing, suppress(OSError), _own_list(_folder()).open("a", encoding="ascii") as file:
        file.write(f"{flow_run.id} {flow_run.run_count}\n")
    if not flow_run.parent_flow_run_id:
        recover_dead_runs()


def _among(runs: list[UUID]) -> FlowRunFilter:
    return FlowRunFilter(id=FlowRunFilterId(any_=runs))


def _crash(client: SyncPrefectClient, run: FlowRun) -> None:
    pacing.requests.wait()
    for task in client.read_task_runs(flow_run_filter=_among([run.id])):
        if not (task.state and task.state.is_final()):
            pacing.requests.wait()
            client.set_task_run_state(task.id, Crashed(message=_MESSAGE), force=True)
    if run.state_type in _UNFINISHED:
        pacing.requests.wait()
        client.set_flow_run_state(run.id, Crashed(message=_MESSAGE), force=True)


def _recover(lines: list[str]) -> bool:
    """Returns whether this is the server that knows the runs."""
    counts = {UUID(run): int(count) for run, count in map(str.split, lines)}
    with get_client(sync_client=True) as client:
        runs = []
        for first in range(0, len(counts), PAGE):
            pacing.requests.wait()
            page = list(counts)[first : first + PAGE]
            runs += client.read_flow_runs(flow_run_filter=_among(page))
        for run in runs:
            # A run that has been retried since belongs to another process.
            if run.state_type in _CUT_SHORT and run.run_count == counts[run.id]:
                _crash(client, run)
    return bool(runs)


def _recover_list(path: Path) -> None:
    # Another process may have recovered and removed it since it was listed.
    with holding(path, f"{path} is in use", patience=0, create=False):
        # An empty list may be so new that its process has yet to lock it.
        lines, age = path.read_text("ascii").splitlines(), time.time() - path.stat().st_mtime
        if (lines and _recover(lines)) or age > FORGET_SECONDS:
            path.unlink()


def recover_dead_runs() -> None:
    """Never fails for want of a server: the next call finds the same runs."""
    for path in list(_folder().glob("*.v1")):
        with suppress(httpx.HTTPError, FolderBusyError, OSError, ValueError):
            if not is_held(path):
                _recover_list(path)
