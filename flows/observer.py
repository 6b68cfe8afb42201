"""Runs the flow of a job that `mgsetup run` has started, in a process beside it.

Importing Prefect and starting its server take longer than a set-up on a GPU, so the computation
does not wait for them. The observer ends when its standard input closes, and so with its parent.
"""

import gc
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mgsetup.flows.follower import Follower
from mgsetup.stages.failure import Failure
from mgsetup.stages.status import POLL_SECONDS, Job, JobStatus
from mgsetup.stages.worker import python_module, when_input_closes

PATIENCE_SECONDS = 180.0
LAST_WORDS_SECONDS = 4.0
"""How long an orphaned observer may take to mark its flow run as failed."""


@contextmanager
def observed(job: Job, hurry: threading.Event, warn: Callable[[str], None]) -> Iterator[None]:
    """On leaving, waits until Prefect has the job's record, unless `hurry` is or becomes set."""
    with tempfile.TemporaryFile() as output:
        command = [*python_module("mgsetup.flows.observer"), job.model_dump_json()]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
        )
        try:
            yield
            deadline = time.monotonic() + PATIENCE_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                if hurry.wait(0.02):
                    return
            if process.returncode != 0:
                output.seek(0)
                cause = output.read().decode(errors="replace").strip().rpartition("\n")[2]
                late = process.returncode is None
                warn(f"Prefect has no record of this run: {'it timed out' if late else cause}")
        finally:
            process.communicate()


class _Parent:
    """See `Launched`."""

    def __init__(self) -> None:
        self.flow_started = False
        self._gone = False
        when_input_closes(self._leave)

    def _leave(self) -> None:
        self._gone = True
        time.sleep(LAST_WORDS_SECONDS * self.flow_started)
        os._exit(1)

    def is_alive(self) -> bool:
        return not self._gone

    def explain_end(self) -> Failure:
        return Failure(kind="crash", message="mgsetup run ended without finishing")


def _record(follower: Follower, parent: _Parent) -> None:
    from prefect import flow

    from mgsetup.config import Setup
    from mgsetup.flows.environment import await_task_records, prefect_server
    from mgsetup.flows.setup import FLOW_NAME, follow_stages, run_name

    @flow(name=FLOW_NAME, flow_run_name=run_name(follower.job.setup), persist_result=False)
    def attached(setup: Setup, backend: str, grid: tuple[int, ...] | None) -> JobStatus:
        return follow_stages(follower)

    with prefect_server() as embedded:
        parent.flow_started = True
        job = follower.job
        state = attached(job.setup, job.backend, job.grid, return_state=True)
        if state.is_failed() and not follower.failure:
            raise RuntimeError(state.message)
        if embedded and (flow_run := state.state_details.flow_run_id):
            stages = follower.status.stages
            tasks = next((n + 1 for n, s in enumerate(stages) if not s.finished), len(stages))
            await_task_records(flow_run, tasks)


def main() -> None:
    parent = _Parent()
    follower = Follower(Job.model_validate_json(sys.argv[1]), parent)

    def keep_up() -> None:
        while not follower.refresh():
            time.sleep(POLL_SECONDS)

    threading.Thread(target=keep_up, daemon=True).start()
    # Collecting garbage while Prefect loads, and tearing it down, each cost a second or more.
    gc.set_threshold(200_000)
    _record(follower, parent)
    os._exit(0)


if __name__ == "__main__":
    main()
