"""Runs an ensemble's passes on a schedule: served by this process, or deployed to a work pool."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect import serve
from prefect.client.orchestration import get_client
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from mgsetup.errors import InputError
from mgsetup.flows.ensemble import ENSEMBLE_FLOW_NAME, ensemble_flow
from mgsetup.flows.outage import in_background
from mgsetup.flows.recovery import recover_dead_runs
from mgsetup.flows.reporting import folder_key
from mgsetup.flows.server import check_server, embedded_server

RECOVERY_SECONDS = 10.0
PASSES_AT_ONCE = 2
"""The second finds the first at work and ends. With one, late passes would pile up instead."""


@dataclass(frozen=True)
class Timetable:
    file: Path
    cron: str | None
    timezone: str | None
    parameters: dict[str, Any]

    @property
    def name(self) -> str:
        """The same file always replaces its own deployment, and never another's."""
        return folder_key(self.file.with_suffix(""))

    def _schedules(self) -> list[CronSchedule]:
        try:
            return [CronSchedule(cron=self.cron, timezone=self.timezone)] if self.cron else []
        except ValidationError as error:
            if error.errors()[0]["loc"] == ("cron",):
                raise InputError(
                    f'--cron {self.cron!r} is not a schedule; "0 2 * * *" is 02:00 every day'
                ) from None
            raise InputError(
                f"--timezone {self.timezone!r} is not a zone like Europe/Rome"
            ) from None

    def deployment(self, pool: str | None = None) -> RunnerDeployment:
        return RunnerDeployment.from_flow(
            ensemble_flow,
            name=self.name,
            schedules=self._schedules(),
            paused=False,
            parameters={"file": str(self.file), **self.parameters},
            work_pool_name=pool,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )


@contextmanager
def _server(port: int) -> Iterator[None]:
    check_server()
    with ExitStack() as leaving:
        if not get_current_settings().api.url:
            ui = f"http://127.0.0.1:{port}"
            leaving.enter_context(temporary_settings({"api.url": f"{ui}/api", "ui_url": ui}))
            try:
                leaving.enter_context(embedded_server(port))
            except OSError as error:
                raise InputError(
                    f"cannot start a Prefect server on port {port}: {error.strerror}; choose "
                    "another with --port, or set PREFECT_API_URL to use a running server"
                ) from None
        yield


def _keep_recovering() -> None:
    while True:
        recover_dead_runs()
        time.sleep(RECOVERY_SECONDS)


def _announce(timetable: Timetable, say: Callable[[str], None]) -> None:
    when = f'at "{timetable.cron}" ({timetable.timezone or "UTC"})' if timetable.cron else None
    say(f"deployment {ENSEMBLE_FLOW_NAME}/{timetable.name} runs {when or 'on request'}")
    say(f"Prefect UI: {get_current_settings().ui_url}")


def serve_passes(timetable: Timetable, port: int, now: bool, say: Callable[[str], None]) -> None:
    """Until SIGTERM or Ctrl-C, which cancels a running pass and pauses the schedule."""
    deployment = timetable.deployment()
    with _server(port):
        in_background(_keep_recovering)
        identity = cast(UUID, deployment.apply())
        if now:
            with get_client(sync_client=True) as client:
                client.create_flow_run_from_deployment(identity)
        _announce(timetable, say)
        serve(deployment, limit=PASSES_AT_ONCE, print_starting_message=False)


def deploy_passes(timetable: Timetable, pool: str, say: Callable[[str], None]) -> str:
    """Returns the deployment's id."""
    deployment = timetable.deployment(pool)
    if not get_current_settings().api.url:
        raise InputError("deploy needs a Prefect server: set PREFECT_API_URL, or use mgsetup serve")
    check_server()
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            pools = ", ".join(each.name for each in client.read_work_pools()) or "none"
            raise InputError(
                f"there is no work pool {pool!r} (the server has {pools}); "
                "make one with: prefect work-pool create --type process NAME"
            ) from None
    identity = deployment.apply()
    _announce(timetable, say)
    return str(identity)
