"""Keeps Prefect's logs free of tracebacks for failures that come with their own message."""

import logging

from prefect.exceptions import CancelledRun, FailedRun

from mgsetup.stages.failure import JobFailedError


def _without_traceback(record: logging.LogRecord) -> bool:
    error = record.exc_info and record.exc_info[1]
    if isinstance(error, JobFailedError):
        record.exc_info = None
    # A deployed flow's own verdict, which Prefect has logged already and now calls unexpected.
    return not isinstance(error, FailedRun | CancelledRun)


def hide_expected_tracebacks() -> None:
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_without_traceback)
