"""Runs the flow of a set-up whose session is already at work, so that no work waits for Prefect.

Importing Prefect and starting its server take longer than a set-up on a GPU. This module does
neither until its thread runs.
"""

import threading
from contextlib import suppress

from mgsetup.flows.outage import in_background, server_answers, wait_for
from mgsetup.jobs.attempts import Attempts
from mgsetup.jobs.session import begun
from mgsetup.jobs.worker import EVERYTHING


def _run_flow(attempts: Attempts) -> None:
    from prefect.exceptions import Abort

    from mgsetup.flows import pacing
    from mgsetup.flows.server import expect_tasks
    from mgsetup.flows.setup import setup_flow

    # Set-ups that end faster than Prefect may hear of them show only in their pass's log.
    if not pacing.subflows.wait(give_up=lambda: attempts.is_over):
        return
    begun.set(attempts)
    job = attempts.job
    # Prefect aborts a run that ends after it has been marked as cancelled.
    with suppress(Abort):
        state = setup_flow(job.setup, job.backend, job.grid, return_state=True)
        of_all_masses = (len(job.setup.action.targets) > 1) * (1 + len(job.setup.measure))
        count = len(set(attempts.orders) - {EVERYTHING}) + of_all_masses
        expect_tasks(state.state_details.flow_run_id, count)
        if not (state.is_completed() or attempts.failure):
            raise RuntimeError(state.message)


def record_flow(attempts: Attempts) -> threading.Thread:
    return in_background(lambda: _run_flow(attempts) if server_answers() else None)


def record_with_server(attempts: Attempts, has_server: threading.Event) -> threading.Thread:
    """The thread ends in good time whatever the server does."""

    def record() -> None:
        from mgsetup.flows.server import prefect_server

        with prefect_server():
            has_server.set()
            wait_for(record_flow(attempts))

    return in_background(record)
