"""Marks as crashed the flow runs whose process was killed, which Prefect leaves Running.

Each live flow run holds the lock of a file in Prefect's home. The kernel frees it when the process
dies, so a file with a free lock is proof, and needs no time-out.
"""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

import httpx
from filelock import FileLock, Timeout
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Crashed

FORGET_SECONDS = 30 * 86400
"""How long to remember a run that the present server does not know; another one may."""


def _folder() -> Path:
    """One for each host, since a lock may not reach the others that share a home."""
    return get_current_settings().home / "mgsetup-runs" / socket.gethostname()


@contextmanager
def vouched_for() -> Iterator[None]:
    """Wraps the body of a flow. Also recovers earlier runs, unless this is a subflow."""
    if not flow_run.parent_flow_run_id:
        recover_dead_runs()
    _folder().mkdir(parents=True, exist_ok=True)
    path = _folder() / f"{flow_run.id}.run"
    with FileLock(path.with_suffix(".lock")):
        path.touch()
        try:
            yield
        finally:
            _forget(path)


def _forget(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".lock").unlink(missing_ok=True)


def _crash(client: SyncPrefectClient, run: UUID) -> None:
    state = client.read_flow_run(run).state
    message = "Its process was killed. The next run continues from the checkpoints."
    for task in client.read_task_runs(
        flow_run_filter=FlowRunFilter(id=FlowRunFilterId(any_=[run]))
    ):
        if not (task.state and task.state.is_final()):
            client.set_task_run_state(task.id, Crashed(message=message), force=True)
    if not (state and state.is_final()):
        client.set_flow_run_state(run, Crashed(message=message), force=True)


def recover_dead_runs() -> None:
    """Never fails for want of a server: the next call finds the same runs."""
    for path in list(_folder().glob("*.run")):
        with (
            suppress(Timeout, httpx.HTTPError, OSError, ValueError),
            FileLock(path.with_suffix(".lock"), timeout=0),
            get_client(sync_client=True) as client,
        ):
            age = time.time() - path.stat().st_mtime
            try:
                _crash(client, UUID(path.stem))
            except ObjectNotFound:
                if age < FORGET_SECONDS:
                    continue
            _forget(path)
