"""`run` for a set-up file with a slurm table: submits the job and follows it."""

from typing import TYPE_CHECKING

from mgsetup.cli.ensemble import quiet_prefect
from mgsetup.cli.output import Output

if TYPE_CHECKING:
    from mgsetup.stages.status import Job, JobStatus


def run_in_batch(job: "Job", output: Output, with_prefect: bool) -> "JobStatus":
    """Raises `JobFailedError`."""
    from mgsetup.cli.progress import job_display
    from mgsetup.flows.attempts import Attempts
    from mgsetup.flows.passes import follow_plainly
    from mgsetup.stages.failure import JobFailedError
    from mgsetup.stages.worker import stop_signals

    attempts = Attempts(job)
    with stop_signals() as signalled, job_display(output) as display:
        attempts.listeners.append(output.line)
        attempts.stoppers.append(signalled.is_set)
        attempts.on_status = display
        if with_prefect:
            with quiet_prefect():
                from mgsetup.flows.ensemble import follow_in_flow

                follow_in_flow(attempts)
        else:
            follow_plainly(attempts)
    if attempts.failure:
        raise JobFailedError(attempts.failure)
    return attempts.status
