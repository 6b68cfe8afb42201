"""The Prefect flow, on the embedded server. What it recorded is read from its database."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from mgsetup.jobs.launchers import find_mpiexec, mpi_environment
from tests.support.case import (
    BACKEND,
    ENDLESS,
    ROOT,
    STAGES,
    computed,
    finish,
    has_ended,
    stages_from,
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


def test_each_measurement_is_a_task(case, prefect_home):
    tables = [{"name": "a", "tolerance": 1e-4}, {"name": "b", "source": "noise"}]
    case.set(output="measured", measure=tables, action={"kappa": [0.1, 0.09]})
    finish(start("run", case.file))
    found = dict(tasks_of(prefect_home, "measured"))
    assert [name for name in found if name.startswith("measure")] == [
        f"measure-{name}{ending}" for name in "ab" for ending in (" all", "", "@2")
    ]
    assert set(found.values()) == {"COMPLETED"}


def test_a_killed_run_leaves_no_process_and_the_next_run_ends_its_flow(case, prefect_home):
    process = start("run", case.set(output="killed", **ENDLESS).file)
    try:
        wait_for(lambda: case.is_in("null-0") and has_started(prefect_home, "killed"))
        family = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.kill()
    finish(process, -signal.SIGKILL)
    wait_for(lambda: family and all(map(has_ended, family)), 20)
    finish(start("run", case.set(output="next", level=[], batch=None, tolerance=None).file))
    assert state_of(prefect_home, "killed") == ["CRASHED"]


def test_a_run_with_nothing_to_do_starts_no_server(case, tmp_path):
    case.run()
    out, _ = finish(start("run", case.file, environment={"PREFECT_HOME": str(tmp_path / "home")}))
    assert "0 stages computed" in out and not (tmp_path / "home").exists()


def test_under_mpiexec_there_is_one_flow_and_one_message(case, prefect_home):
    case.gauge.unlink()
    launcher = {"prefix": [*find_mpiexec(), "-n", "2"], "environment": mpi_environment()}
    _, err = finish(start("run", case.set(output="ranks").file, **launcher), 2)
    assert err.count("mgsetup: error") == 1 and "no such file" in err
    case.write_gauge(case.links)
    out, _ = finish(start("run", case.file, "--json", **launcher))
    assert json.loads(out)["grid"] == [1, 1, 1, 2]
    assert state_of(prefect_home, "ranks").count("COMPLETED") == 1


def has_started(home, flow_run):
    try:
        return (home / "prefect.db").exists() and tasks_of(home, flow_run)
    except sqlite3.OperationalError:  # The server is still creating its tables.
        return False


FLOWS = """
import json, sys
from pathlib import Path
from prefect import flow
import mgsetup
from mgsetup.config_file import load_setup
from mgsetup.flows import tasks
from mgsetup.flows.server import expect_tasks, prefect_server
from mgsetup.flows.setup import setup_flow

def ended(name, count, flow, *arguments):
    state = flow.with_options(flow_run_name=name)(*arguments, return_state=True)
    expect_tasks(state.state_details.flow_run_id, count)
    return state

with prefect_server():
    exec(sys.argv[1])
"""


def flows(code, environment=None):
    """Runs these lines where a server is, and returns the last that they print."""
    command, environment = [sys.executable, "-c", FLOWS, code], os.environ | (environment or {})
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_the_failing_stage_fails_its_task(case, prefect_home):
    case.set(action={"kappa": 0.3, "csw": 4.5})
    message = flows(f"""
setup = load_setup("{case.file}")
ended("unfit", 1, setup_flow, setup, "auto", (5, 1, 1, 1))
print(ended("bad", 9, setup_flow, setup).message)
""")
    assert tasks_of(prefect_home, "unfit") == [("gauge", "FAILED")]
    assert "verify: " in message and "check the action" in message
    expected = [(name, "FAILED" if name == "verify" else "COMPLETED") for name in STAGES]
    assert tasks_of(prefect_home, "bad") == expected


def test_the_example_stops_where_it_likes_and_a_run_finishes(case, prefect_home):
    command = [sys.executable, ROOT / "examples/own_flow.py", case.file, "0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.endswith("iterations: None\n"), done.stderr
    assert computed(case.run()) == stages_from("transfer-0")


@pytest.mark.parametrize("grid", [None, (1, 1, 1, 2)])
def test_another_action_runs_part_of_the_flow_and_then_all(case, prefect_home, grid):
    case.set(action={"kind": "laplacian", "hopping": [0.9, 0.5], "reach": 3})
    name, plug_in = f"laplacian on {grid}", f"{ROOT / 'tests/actions/plug_in'}:{ROOT}"
    code = f"""
setup, options = load_setup("{case.file}"), ("{BACKEND}", {grid})

@flow
def part():
    with mgsetup.open_session(setup, *options) as session:
        return tasks.coarsen(session, 0).figures["singular_values"]

assert part()["X"]
status = ended("{name}", 13, setup_flow, setup, *options).result()
print(json.dumps(status.model_dump()))
"""
    status = json.loads(flows(code, {"PYTHONPATH": plug_in}))
    rest = [*stages_from("null-1"), "coarse-0@2", "coarse-1@2", "verify@2"]
    assert computed(status) == rest and tuple(status["grid"]) == (grid or (1, 1, 1, 1))
    assert dict(tasks_of(prefect_home, name)) == dict.fromkeys(
        [*STAGES, *rest, "verify all"], "COMPLETED"
    )
