"""What a flow run shows beside its tasks, and how it learns that it was cancelled.

None of this is waited for while the server is away.
"""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect import State, artifacts, get_run_logger
from prefect.exceptions import CancelledRun, FailedRun
from prefect.runtime import flow_run
from prefect.states import Cancelled

from mgsetup.flows import pacing
from mgsetup.flows.cancelling import watched
from mgsetup.flows.outage import in_background, wait_for
from mgsetup.flows.recovery import register_run
from mgsetup.jobs.failure import JobFailedError
from mgsetup.jobs.session import SessionHandle
from mgsetup.report.summary import setup_markdown
from mgsetup.storage.documents import fingerprint
from mgsetup.workspace.progress import JobStatus

REPORT_SECONDS = 3.0


def _without_traceback(record: logging.LogRecord) -> bool:
    error = record.exc_info and record.exc_info[1]
    if isinstance(error, JobFailedError):
        record.exc_info = None
    # A deployed flow's own verdict, which Prefect has logged already and now calls unexpected.
    return not isinstance(error, FailedRun | CancelledRun)


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_without_traceback)


def folder_key(folder: Path) -> str:
    """Lower-case letters, digits and dashes, which Prefect takes for any name."""
    name = re.sub("[^a-z0-9]+", "-", folder.name.lower())[:60]
    return f"{name}-{fingerprint(str(folder))[:6]}".lstrip("-")


def publish_summary(folder: Path, markdown: Callable[[Path], str]) -> None:
    """Under one key for each folder, so that Prefect keeps its history."""

    def publish() -> None:
        text = markdown(folder)
        key = f"summary-{folder_key(folder)}"
        artifacts.create_markdown_artifact(text, key, text.partition("\n")[0])

    wait_for(in_background(publish))


@contextmanager
def attended(things: str, progress: Callable[[], tuple[int, int]]) -> Iterator[threading.Event]:
    """Shows how many things have ended, of how many. The event says that the run is cancelled."""
    over = threading.Event()
    bar: list[UUID] = []
    shown = (0, 0)

    def has_turn() -> bool:
        """Subflows may be many, so they share their turns for all but the last figure."""
        return over.is_set() or not flow_run.parent_flow_run_id or pacing.requests.take()

    def report() -> None:
        nonlocal shown
        if (now := progress()) != shown and now[1] and has_turn():
            text, percent = f"{now[0]} of {now[1]} {things}", 100 * now[0] / now[1]
            if bar:
                artifacts.update_progress_artifact(bar[0], percent, text)
            else:
                bar.append(cast(UUID, artifacts.create_progress_artifact(percent, None, text)))
            shown = now

    def attend() -> None:
        register_run()
        while not over.is_set():
            over.wait(REPORT_SECONDS)
            in_background(report).join()
        in_background(report).join()

    thread = in_background(attend)
    try:
        with watched(UUID(str(flow_run.id))) as cancelled:
            yield cancelled
    finally:
        over.set()
        wait_for(thread)


@contextmanager
def reported(session: SessionHandle) -> Iterator[None]:
    """Gives the running flow the session's news, progress and summary."""
    attempts, log = session.attempts, partial(get_run_logger().info, "%s")

    def progress() -> tuple[int, int]:
        return sum(each.finished for each in attempts.status.stages), len(attempts.status.stages)

    attempts.tell(log)
    try:
        with attended("stages", progress) as cancelled:
            attempts.stoppers.append(cancelled.is_set)
            yield
    except JobFailedError:
        if not attempts.stopped:
            raise
    finally:
        if (status := attempts.status).stages:
            log("; ".join([f"ran on {status.device}", *status.notes]))
            publish_summary(attempts.job.folder.path, setup_markdown)


def outcome(session: SessionHandle) -> JobStatus | State[Any]:
    """What a `reported` flow returns. Prefect would take an exception for a failure."""
    failure = session.attempts.failure
    return Cancelled(message=failure.message) if failure else session.attempts.status
