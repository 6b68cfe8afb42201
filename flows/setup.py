"""The flow of one set-up. The folder, never Prefect's cache, says what is done, so running the
flow again resumes it."""

from typing import Any

from prefect import State, flow
from prefect.runtime import flow_run

from mgsetup.config.setup import Setup
from mgsetup.flows import tasks
from mgsetup.flows.reporting import outcome, reported
from mgsetup.jobs.session import open_session
from mgsetup.kernels import BackendName
from mgsetup.storage.tables import Extents
from mgsetup.workspace.progress import JobStatus


def _folder_name() -> str:
    output = flow_run.parameters["setup"].output
    return str(output.name) if output else "set-up"


@flow(name="mgsetup-setup", flow_run_name=_folder_name, persist_result=False)
def setup_flow(
    setup: Setup, backend: BackendName = "auto", grid: Extents | None = None
) -> JobStatus | State[Any]:
    """Runs or resumes a set-up here or under Slurm. Take `setup` from `config_file.load_setup`."""
    with open_session(setup, backend=backend, grid=grid) as session, reported(session):
        session.run_ahead()
        tasks.load_gauge(session)
        tasks.extract_ghosts(session)
        for level in range(session.coarsenings):
            tasks.generate_null_vectors(session, level)
            tasks.build_transfer(session, level)
            tasks.coarsen(session, level)
        tasks.verify(session)
        for name in session.measurements:
            tasks.measure(session, name)
    return outcome(session)
