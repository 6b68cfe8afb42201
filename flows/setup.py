"""The flow of one set-up: one job computes all remaining stages, and a task follows each.

The folder, never Prefect's cache, says what is done. So running the flow again resumes it.
"""

from typing import Literal

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.utilities.annotations import quote

from mgsetup.config import Extents, Setup
from mgsetup.flows.artifacts import Progress, publish_summary
from mgsetup.flows.attempts import Attempts
from mgsetup.flows.follower import Follower
from mgsetup.flows.recovery import vouch
from mgsetup.report.summary import setup_markdown
from mgsetup.stages.status import Job, JobStatus, StageStatus

FLOW_NAME = "mgsetup-setup"


def run_name(setup: Setup) -> str:
    """The folder's name. Prefect formats a run's name, so braces are doubled."""
    name = setup.output.name if setup.output else "set-up"
    return name.replace("{", "{{").replace("}", "}}")


@task(cache_policy=NO_CACHE, persist_result=False)
def follow_stage(follower: Follower, index: int) -> StageStatus:
    """Completes when the stage is committed, and fails with the job's own message."""
    stage = follower.wait(lambda status: status.stages[index].finished).stages[index]
    get_run_logger().info("%s in %.2f s: %s", stage.status, stage.seconds, stage.detail)
    return stage


def follow_stages(follower: Follower) -> JobStatus:
    """The body of any flow that has started a job. Raises `JobFailedError`."""
    vouch()
    status = follower.wait(lambda status: bool(status.stages))
    for note in (f"running on {status.device}", *status.notes):
        get_run_logger().info("%s", note)
    before: list[StageStatus] = []
    bar = Progress("stages")
    for index, stage in enumerate(status.stages):
        named = follow_stage.with_options(name=stage.name, task_run_name=stage.name)
        before = [named(quote(follower), index, wait_for=before)]
        bar.set(index + 1, len(status.stages))
    status = follower.wait()
    publish_summary(follower.job.folder.path, setup_markdown)
    return status


@flow(name=FLOW_NAME, persist_result=False)
def setup_flow(
    setup: Setup, backend: Literal["auto", "cpu", "cuda"] = "auto", grid: Extents | None = None
) -> JobStatus:
    """Runs or resumes a set-up here or under Slurm. Take `setup` from `config_file.load_setup`."""
    with Attempts(Job(setup=setup, backend=backend, grid=grid)) as attempts:
        return follow_stages(attempts)
