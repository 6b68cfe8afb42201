"""The flow of a pass over an ensemble, with a subflow for each configuration that needs work."""

import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal
from uuid import UUID

import httpx
from prefect import flow, get_run_logger
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.exceptions import Abort, ObjectNotFound
from prefect.runtime import flow_run
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.states import Cancelled, Completed, Failed

from mgsetup.config import Extents, Setup
from mgsetup.ensemble.settings import load_ensemble
from mgsetup.errors import ComputationError, InputError
from mgsetup.flows.artifacts import Progress, publish_summary
from mgsetup.flows.attempts import Attempts
from mgsetup.flows.environment import await_task_records
from mgsetup.flows.logs import hide_expected_tracebacks
from mgsetup.flows.passes import Outcome, Pass, follow_plainly
from mgsetup.flows.recovery import vouch
from mgsetup.flows.setup import FLOW_NAME, follow_stages, run_name
from mgsetup.report.summary import ensemble_markdown, setup_markdown
from mgsetup.stages.failure import JobFailedError
from mgsetup.stages.worker import stop_signals

ENSEMBLE_FLOW_NAME = "mgsetup-ensemble"
CANCEL_POLL_SECONDS = 3.0


_latest: list[tuple[UUID, int]] = []
"""The set-up flow that ended last, and how many tasks it had."""


def await_last_records() -> None:
    """An embedded server records tasks in order, and must not stop before the last."""
    for run, tasks in _latest:
        await_task_records(run, tasks)


def _cancellation() -> Callable[[], bool]:
    """Whether the running flow has been cancelled. Prefect itself stops only deployed ones."""
    run, asked, cancelled = flow_run.id, time.monotonic(), False

    def is_cancelled() -> bool:
        nonlocal asked, cancelled
        if run and not cancelled and time.monotonic() - asked > CANCEL_POLL_SECONDS:
            with (
                suppress(httpx.HTTPError, ObjectNotFound),
                # While the server is away, a minute of retries would keep us from our jobs.
                temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
                get_client(sync_client=True) as client,
            ):
                state = client.read_flow_run(run).state
                cancelled = bool(state and (state.is_cancelling() or state.is_cancelled()))
            asked = time.monotonic()
        return cancelled

    return is_cancelled


def follow_in_flow(attempts: Attempts) -> None:
    """Runs the attempts as a set-up flow. `attempts` then says how they ended.

    A server that has gone away costs the record, but not the set-up.
    """
    try:
        _record_attempts(attempts)
    except httpx.HTTPError as error:
        cause = str(error).partition("\n")[0]
        attempts.say(f"Prefect has no full record of this set-up: {cause}")
        if not (attempts.status.done or attempts.failure):
            follow_plainly(attempts)


def _record_attempts(attempts: Attempts) -> None:
    job = attempts.job

    @flow(name=FLOW_NAME, flow_run_name=run_name(job.setup), persist_result=False)
    def attempted(setup: Setup, backend: str, grid: tuple[int, ...] | None) -> State[Any]:
        vouch()
        hide_expected_tracebacks()
        attempts.listeners.append(partial(get_run_logger().info, "%s"))
        attempts.stoppers.append(_cancellation())
        try:
            with attempts:
                status = follow_stages(attempts)
        except JobFailedError as error:
            if attempts.status.stages:
                publish_summary(job.folder.path, setup_markdown)
            return (Cancelled if attempts.stopped else Failed)(message=str(error))
        return Completed(message=status.stages[-1].detail)

    # Prefect aborts a run that ends after the user has marked it as cancelled.
    with suppress(Abort):
        state = attempted(job.setup, job.backend, job.grid, return_state=True)
        if run := state.state_details.flow_run_id:
            stages = attempts.status.stages
            _latest[:] = [(run, min(len(stages), 1 + sum(each.finished for each in stages)))]
        if not (attempts.status.done or attempts.failure):
            raise ComputationError(state.message)


def _pass_in_flow(plain: Pass) -> Outcome:
    vouch()
    logger, bar, cancelled = get_run_logger(), Progress("configurations"), _cancellation()

    def say(text: str) -> None:
        logger.info("%s", text)
        plain.say(text)

    def progress(ended: int, total: int) -> None:
        bar.set(ended, total)
        plain.progress(ended, total)

    # Prefect's own handler would not leave the jobs time to save their work.
    in_main = threading.current_thread() is threading.main_thread()
    with stop_signals() if in_main else nullcontext(threading.Event()) as signalled:
        outcome = replace(
            plain,
            say=say,
            progress=progress,
            follow=follow_in_flow,
            should_stop=lambda: signalled.is_set() or plain.should_stop() or cancelled(),
        ).run()
        if not outcome.skipped:
            publish_summary(plain.ensemble.output, ensemble_markdown)
    return outcome


def _final_state(outcome: Outcome) -> State[Any]:
    if outcome.skipped:
        return Completed(name="Skipped", message=outcome.summary)
    kind = Cancelled if outcome.stopped else Failed if outcome.failed else Completed
    return kind(message=outcome.summary)


def _pass_name() -> str:
    due = flow_run.scheduled_start_time.astimezone()
    return f"{Path(flow_run.parameters['file']).stem} {due:%Y-%m-%d %H:%M}"


@flow(name=ENSEMBLE_FLOW_NAME, flow_run_name=_pass_name, persist_result=False)
def ensemble_flow(
    file: str,
    backend: Literal["auto", "cpu", "cuda"] = "auto",
    grid: Extents | None = None,
    retry_failed: bool = False,
) -> State[Any]:
    """Sets up each configuration of an ensemble file that is not done yet.

    The file is read anew in each pass. The run fails while any configuration stands as failed.
    """
    hide_expected_tracebacks()
    try:
        return _final_state(_pass_in_flow(Pass(load_ensemble(file), backend, grid, retry_failed)))
    except InputError as error:
        return Failed(message=str(error))


def recorded_pass(file: Path, plain: Pass) -> Outcome:
    """`ensemble_flow` for a caller that listens to the pass and wants its outcome."""
    ends: list[Outcome] = []

    @flow(name=ENSEMBLE_FLOW_NAME, flow_run_name=_pass_name, persist_result=False)
    def attended(file: str, backend: str, grid: Extents | None, retry_failed: bool) -> State[Any]:
        ends.append(_pass_in_flow(plain))
        return _final_state(ends[0])

    try:
        with suppress(Abort):
            state = attended(
                str(file), plain.backend, plain.grid, plain.retry_failed, return_state=True
            )
            if not ends:
                state.result()
    except httpx.HTTPError:
        if not ends:
            raise
        plain.say("Prefect has no full record of this pass: its server did not answer")
    return ends[0]
