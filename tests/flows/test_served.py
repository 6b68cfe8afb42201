"""Flows and schedules on a real Prefect server, whose jobs run on a real Slurm.

They share a file so as to share a server, whose schedule falls due while the first tests run.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.campaign import GATE, running
from tests.support.case import Case, finish, flip_bit, start
from tests.support.prefect_server import eventually, served
from tests.support.slurm_cluster import daemon, free_ports

TWO_RANKS = {"poll_seconds": 0.3, "ranks_per_node": 2, "mpi": "pmi2"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served(tmp_path_factory.mktemp("served")) as server:
        yield server


def test_a_killed_orchestrator_re_attaches_and_a_cancelled_job_resumes(campaign, cluster, server):
    campaign.add(1, 2)
    flip_bit(campaign.gauge(1), -1001)
    campaign.hold(2)
    campaign.set(slurm=TWO_RANKS).policy(at_once=1)
    folder = campaign.folder(2)
    with running(*campaign.command, environment=server.environment):
        campaign.await_visit(2)
        [killed] = eventually(lambda: server.setups(folder))
        eventually(lambda: server.tasks(killed).get("null-1") == "RUNNING")
        eventually(lambda: campaign.states()["cfg_1"] == "failed")
        eventually(lambda: "Task run failed" in server.logged(*server.setups(campaign.folder(1))))
    [(number, state)] = cluster.jobs(campaign.output).items()
    assert state == "RUNNING"
    assert not [name for name in campaign.visits(2)[0] if name.startswith("PREFECT")]

    with running(*campaign.command, environment=server.environment) as second:
        eventually(
            lambda: len(server.setups(folder)) == 2 and server.tasks(server.setups(folder)[1])
        )
        assert list(cluster.jobs(campaign.output)) == [number]
        cluster("scancel", number)
        campaign.await_visit(2, 2)
        campaign.release(2)
        out, _ = finish(second, 1)
    assert f"re-attached to Slurm job {number}" in out
    assert "cfg_2: resubmission 1 of 10: stopped in null-1" in out
    assert out.splitlines()[-1] == "1 of 2 done (1 new), 1 failed: cfg_1"
    assert campaign.last_job(2)["coarse-0"] == "reused"
    assert len(cluster.jobs(campaign.output)) == 2

    passes, setups = server.passes(campaign), server.setups(folder)
    assert [run["state_type"] for run in passes] == ["CRASHED", "FAILED"]
    assert [run["state_type"] for run in setups] == ["CRASHED", "COMPLETED"]
    assert server.tasks(killed)["null-1"] == "CRASHED"
    server.await_all_stages(setups[1])
    assert setups[1]["parent_task_run_id"] in [
        t["id"] for t in server.of_run("task_runs", passes[1])
    ]
    [corrupt] = server.setups(campaign.folder(1))
    assert corrupt["state_type"] == "FAILED" and "unitar" in corrupt["state"]["message"]
    assert "Traceback" not in server.logged(corrupt)
    for run, words in ((passes[1], "unitar"), (setups[1], "coarse-1")):
        artifacts = server.artifacts(run)
        assert artifacts["progress"] == 100 and words in artifacts["markdown"]


def test_a_cancelled_subflow_frees_its_job_and_a_cancelled_pass_ends_all(campaign, cluster, server):
    campaign.add(1, 2, 3)
    campaign.hold(1, 2, 3)
    campaign.set(slurm={"poll_seconds": 0.3}).policy(at_once=2)

    def jobs():
        return list(cluster.jobs(campaign.output).values())

    with running(*campaign.command, environment=server.environment) as process:
        campaign.await_visit(1)
        campaign.await_visit(2)
        assert not campaign.visits(3)
        [first] = eventually(lambda: server.setups(campaign.folder(1)))
        eventually(lambda: server.tasks(first))
        server.set_state(first, "CANCELLED")
        campaign.await_visit(3)
        assert jobs() == ["RUNNING", "RUNNING"]
        assert len({campaign.visits(n)[0]["SLURM_JOB_ID"] for n in (1, 3)}) == 1
        eventually(lambda: server.setups(campaign.folder(3)))
        server.set_state(server.passes(campaign)[0], "CANCELLING")
        finish(process, 75)
    assert not {"PENDING", "RUNNING"} & set(jobs())
    assert set(campaign.states().values()) == {"partial"}
    runs = server.passes(campaign) + [server.setups(campaign.folder(n))[0] for n in (1, 2, 3)]
    assert {run["state_type"] for run in runs} == {"CANCELLED"}


def test_a_single_batch_run_shows_every_stage_and_ends_abandoned_runs(tmp_path, cluster, server):
    flow, state = server.post("flows/", name="elsewhere")["id"], {"type": "RUNNING"}
    left, retried = (server.post("flow_runs/", flow_id=flow, state=state)["id"] for _ in range(2))
    lists = Path(server.home["PREFECT_HOME"], "mgsetup-runs", socket.gethostname())
    (lists / "gone.v1").write_text(f"{left} 1\n{retried} 0\n")

    case = Case(tmp_path, slurm={"poll_seconds": 0.3})
    out, _ = finish(start("run", case.file, environment=server.environment, python_path=GATE))
    assert "submitted as Slurm job" in out and "9 stages computed" in out
    [run] = server.setups(case.folder)
    server.await_all_stages(run)
    eventually(lambda: not (lists / "gone.v1").exists(), 90)
    states = [server.get(f"flow_runs/{each}")["state_type"] for each in (left, retried)]
    assert states == ["CRASHED", "RUNNING"]


def test_a_scheduled_pass_picks_up_a_new_configuration(server):
    campaign = server.campaign
    eventually(lambda: campaign.states() == {"cfg_1": "done", "cfg_2": "done"})
    [run] = server.setups(campaign.folder(2))
    parent = server.get(f"task_runs/{run['parent_task_run_id']}")["flow_run_id"]
    assert parent in [each["id"] for each in server.passes(campaign) if each["auto_scheduled"]]
    server.await_all_stages(run)
    assert [len(campaign.visits(number)) for number in (1, 2)] == [1, 1]
    # Further passes would only take time from the other tests.
    server.post(f"deployments/{server.passes(campaign)[0]['deployment_id']}/pause_deployment")


def test_serve_prints_the_address_of_a_ui_on_loopback(server):
    assert f"Prefect UI: {server.url}\n" in server.log.read_text()
    page = server.client.get("/", headers={"accept": "text/html"}, follow_redirects=True)
    assert "<title>Prefect" in page.text
    assert server.client.get("/ui-settings").json()["api_url"] == "/api"
    listening = [c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN]
    assert [each.ip for each in listening if each.port == server.port] == ["127.0.0.1"]


def test_a_deployment_runs_on_a_work_pool_and_is_cancelled_there(campaign, server, tmp_path):
    flags = "--pool", "login", "--cron", "0 2 1 1 *", "--timezone", "Europe/Rome", "--json"
    campaign.add(1, 2)
    campaign.hold(2)
    campaign.policy(at_once=1)
    worker = [sys.executable, "-m", "prefect", "worker", "start", "-t", "process", "-p", "login"]
    environment = {**os.environ, **server.environment, "PREFECT_WORKER_QUERY_SECONDS": "1"}
    with daemon(worker, tmp_path / "worker.log", env=environment, cwd=tmp_path):
        eventually(lambda: [p for p in server.post("work_pools/filter") if p["status"] == "READY"])
        with running("deploy", *campaign.command[1:], *flags, environment=server.environment) as it:
            identity = json.loads(finish(it)[0])["id"]
        [schedule] = server.get(f"deployments/{identity}")["schedules"]
        assert (schedule["active"], schedule["schedule"]["timezone"]) == (True, "Europe/Rome")
        run = server.post(f"deployments/{identity}/create_flow_run", state={"type": "SCHEDULED"})
        campaign.await_visit(2)
        server.set_state(run, "CANCELLING")
        eventually(lambda: server.passes(campaign)[0]["state_type"] == "CANCELLED")
        eventually(lambda: campaign.states() == {"cfg_1": "done", "cfg_2": "partial"})


def test_mistakes_are_named(campaign, server):
    """One process, since each would spend seconds on importing Prefect."""
    campaign.add(1)
    [closed] = free_ports(1)
    cases = {
        "is not a schedule": ["serve", "--cron", "nightly"],
        "is not a zone": ["serve", "--cron", "0 2 * * *", "--timezone", "Mars"],
        f"cannot start a Prefect server on port {server.port}": ["serve", "--port", server.port],
        "deploy needs a Prefect server": ["deploy", "--pool", "login"],
    }
    script = f"""
from prefect.settings import PREFECT_API_URL, temporary_settings
from mgsetup.cli import main
for words in {[list(map(str, words)) for words in cases.values()]}:
    assert main([*words, {str(campaign.file)!r}]) == 2
with temporary_settings({{PREFECT_API_URL: "http://127.0.0.1:{closed}/api"}}):
    assert main(["ensemble", {str(campaign.file)!r}]) == 2
with temporary_settings({{PREFECT_API_URL: "{server.url}/api"}}):
    assert main(["deploy", "--pool", "logon", {str(campaign.file)!r}]) == 2
"""
    environment = {**os.environ, **server.home, "DO_NOT_TRACK": "1", "PREFECT_API_URL": ""}
    answer = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    lines = answer.stderr.decode().splitlines()
    assert answer.returncode == 0, lines
    expected = [*cases, "cannot use the Prefect server", "no work pool 'logon' (the server has"]
    for words, line in zip(expected, lines, strict=True):
        assert words in line
