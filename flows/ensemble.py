"""The flow of a pass over an ensemble, with a subflow for each configuration that needs work."""

import threading
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import State
from prefect.exceptions import Abort
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from mgsetup.ensemble.passes import Outcome, Pass
from mgsetup.ensemble.settings import load_ensemble
from mgsetup.errors import InputError
from mgsetup.flows.outage import in_background, wait_for
from mgsetup.flows.pacing import bundled
from mgsetup.flows.recording import record_flow
from mgsetup.flows.reporting import attended, publish_summary
from mgsetup.jobs.attempts import Attempts
from mgsetup.jobs.signals import stop_signals
from mgsetup.kernels import BackendName
from mgsetup.report.summary import ensemble_markdown
from mgsetup.storage.tables import Extents

ENSEMBLE_FLOW_NAME = "mgsetup-ensemble"

_offered: ContextVar[tuple[Pass, Future[Outcome]] | None] = ContextVar("offered", default=None)
"""The pass of a caller who listens to it and wants its outcome."""


def _recorded(plain: Pass) -> Outcome:
    logger, counts, subflows = get_run_logger(), [(0, 0)], list[threading.Thread]()

    def say(text: str) -> None:
        log(text)
        plain.say(text)

    def progress(ended: int, total: int) -> None:
        counts[0] = ended, total
        plain.progress(ended, total)

    def record(attempts: Attempts) -> None:
        subflows.append(record_flow(attempts))

    # Prefect's own handler would not leave the jobs time to save their work.
    in_main = threading.current_thread() is threading.main_thread()
    with (
        stop_signals() if in_main else nullcontext(threading.Event()) as signalled,
        bundled(partial(logger.info, "%s")) as log,
        attended("configurations", lambda: counts[0]) as cancelled,
    ):
        outcome = replace(
            plain,
            say=say,
            progress=progress,
            on_begun=record,
            should_stop=lambda: signalled.is_set() or plain.should_stop() or cancelled.is_set(),
        ).run()
        for subflow in subflows:
            wait_for(subflow)
        if not outcome.skipped:
            publish_summary(plain.ensemble.output, ensemble_markdown)
    return outcome


def _pass_name() -> str:
    due = flow_run.scheduled_start_time.astimezone()
    return f"{Path(flow_run.parameters['file']).stem} {due:%Y-%m-%d %H:%M}"


@flow(name=ENSEMBLE_FLOW_NAME, flow_run_name=_pass_name, persist_result=False)
def ensemble_flow(
    file: str,
    backend: BackendName = "auto",
    grid: Extents | None = None,
    retry_failed: bool = False,
) -> State[Any]:
    """Sets up each configuration of an ensemble file that is not done yet.

    The file is read anew in each pass. The run fails while any configuration stands as failed.
    """
    plain, result = _offered.get() or (None, Future[Outcome]())
    if not result.set_running_or_notify_cancel():
        return Cancelled(message="the pass went ahead while the server did not answer")
    try:
        outcome = _recorded(plain or Pass(load_ensemble(file), backend, grid, retry_failed))
    except BaseException as error:
        result.set_exception(error)
        if isinstance(error, InputError):
            return Failed(message=str(error))
        raise
    result.set_result(outcome)
    if outcome.skipped:
        return Completed(name="Skipped", message=outcome.summary)
    ending = Cancelled if outcome.stopped else Failed if outcome.failed else Completed
    return ending(message=outcome.summary)


def recorded_pass(file: Path, plain: Pass) -> Outcome:
    """Runs the pass as `ensemble_flow`, or plainly if the server dies before that has begun."""
    result = Future[Outcome]()

    def run() -> None:
        _offered.set((plain, result))
        with suppress(Abort):
            ensemble_flow(
                str(file), plain.backend, plain.grid, plain.retry_failed, return_state=True
            )

    wait_for(thread := in_background(run))
    outcome = plain.run() if result.cancel() else result.result()
    wait_for(thread)
    return outcome
