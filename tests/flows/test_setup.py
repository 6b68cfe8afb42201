"""The Prefect flow, on the embedded server. What it recorded is read from its database."""

import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from mgsetup.config.file import load_setup
from mgsetup.jobs.failure import JobFailedError
from mgsetup.jobs.follower import Follower
from mgsetup.jobs.job import Job
from mgsetup.jobs.launchers import LocalLauncher
from tests.support.case import (
    BACKEND,
    ENDLESS,
    ROOT,
    STAGES,
    finish,
    has_ended,
    start,
    wait_for,
)


@pytest.fixture(scope="module")
def prefect_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", str(home := tmp_path_factory.mktemp("prefect")))
        patch.delenv("PREFECT_API_URL", raising=False)
        yield home


def rows(home, query, *values):
    with closing(sqlite3.connect(home / "prefect.db", timeout=60)) as database:
        return database.execute(query, values).fetchall()


def tasks_of(home, flow_run):
    query = """select task_run.name, task_run.state_type from task_run join flow_run
        on flow_run.id = flow_run_id where flow_run.name = ? order by task_run.start_time"""
    return rows(home, query, flow_run)


def state_of(home, flow_run):
    return [
        state for (state,) in rows(home, "select state_type from flow_run where name = ?", flow_run)
    ]


def test_run_records_every_stage_as_a_task_even_behind_a_proxy(case, prefect_home):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = {"http_proxy": f"http://127.0.0.1:{deaf.getsockname()[1]}", "no_proxy": "site"}
        out, err = finish(start("run", case.set(output="odd {name}").file, environment=proxy))
    assert "Prefect" not in out + err
    assert state_of(prefect_home, "odd {name}") == ["COMPLETED"]
    assert tasks_of(prefect_home, "odd {name}") == [(name, "COMPLETED") for name in STAGES]


def test_a_killed_run_leaves_no_process_and_no_running_flow(case, prefect_home):
    process = start("run", case.set(output="killed", **ENDLESS).file)
    try:
        wait_for(lambda: case.is_in("null-0") and has_started(prefect_home, "killed"))
        family = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.kill()
    finish(process, -signal.SIGKILL)
    wait_for(lambda: family and all(map(has_ended, family)), 20)
    assert state_of(prefect_home, "killed") == ["FAILED"]


def has_started(home, flow_run):
    try:
        return (home / "prefect.db").exists() and state_of(home, flow_run) == ["RUNNING"]
    except sqlite3.OperationalError:  # The server is still creating its tables.
        return False


LAUNCH = """
import sys
from mgsetup.config.file import load_setup
from mgsetup.flows.server import await_task_records, prefect_server
from mgsetup.flows.setup import setup_flow

with prefect_server():
    flow = setup_flow.with_options(flow_run_name="launched")
    state = flow(load_setup(sys.argv[1]), sys.argv[2], return_state=True)
    await_task_records(state.state_details.flow_run_id, 3)
print(state.message)
"""


def test_the_flow_launches_its_job_and_the_failing_stage_fails_its_task(case, prefect_home):
    case.write_gauge(case.links.astype("complex64"))
    command = [sys.executable, "-c", LAUNCH, case.set(links=12).file, BACKEND]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=400)
    assert "links = 12 needs" in process.stdout, process.stderr
    expected = [("gauge", "COMPLETED"), ("ghost", "COMPLETED"), ("null-0", "FAILED")]
    assert tasks_of(prefect_home, "launched") == expected


def test_a_launcher_stops_an_abandoned_job_and_names_a_killed_one(case):
    setup = load_setup(case.set(**ENDLESS).file)
    launcher = LocalLauncher()
    with launcher.launch(job := Job(setup=setup, backend=BACKEND)):
        wait_for(lambda: case.is_in("null-0"))
    assert job.failure().exit_status == 75
    assert list(case.folder.glob("null-0/*partial*/manifest.json"))

    with launcher.launch(job := Job(setup=setup, backend=BACKEND)) as launched:
        follower = Follower(job, launched)
        psutil.Process(follower.wait(lambda status: bool(status.stages)).pid).kill()
        with pytest.raises(JobFailedError, match="ended by signal 9"):
            follower.wait()
