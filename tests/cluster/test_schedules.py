"""`serve` and `deploy`."""

import json
import os
import subprocess
import sys

import psutil

from tests.cluster.server import eventually
from tests.cluster.slurm_cluster import daemon, free_ports
from tests.ensemble.campaign import running
from tests.pipeline.case import BACKEND, finish


def test_a_scheduled_pass_picks_up_a_new_configuration(server):
    campaign = server.campaign
    eventually(lambda: campaign.states() == {"cfg_1": "done", "cfg_2": "done"})
    [run] = server.setups(campaign.folder(2))
    parent = server.get(f"task_runs/{run['parent_task_run_id']}")["flow_run_id"]
    assert parent in [each["id"] for each in server.passes(campaign) if each["auto_scheduled"]]
    server.await_all_stages(run)
    assert [len(campaign.visits(number)) for number in (1, 2)] == [1, 1]


def test_serve_prints_the_address_of_a_ui_on_loopback(server):
    assert f"Prefect UI: {server.url}\n" in server.log.read_text()
    page = server.client.get("/", headers={"accept": "text/html"}, follow_redirects=True)
    assert "<title>Prefect" in page.text
    listening = [c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN]
    assert [each.ip for each in listening if each.port == server.port] == ["127.0.0.1"]


def test_a_deployment_runs_on_a_work_pool_and_is_cancelled_there(campaign, server, tmp_path):
    def deploy(pool, cron):
        flags = "--pool", pool, "--cron", cron, "--timezone", "Europe/Rome", "--backend", BACKEND
        return running("deploy", campaign.file, *flags, "--json", environment=server.environment)

    campaign.add(1, 2)
    campaign.hold(2)
    campaign.policy(at_once=1)
    worker = [sys.executable, "-m", "prefect", "worker", "start", "-t", "process", "-p", "login"]
    environment = {**os.environ, **server.environment, "PREFECT_WORKER_QUERY_SECONDS": "1"}
    with daemon(worker, tmp_path / "worker.log", env=environment, cwd=tmp_path):
        eventually(lambda: server.post("work_pools/filter"))
        with deploy("login", "0 2 1 1 *") as good, deploy("logon", "0 2 1 1 *") as bad:
            identity = json.loads(finish(good)[0])["id"]
            assert "no work pool 'logon' (the server has login)" in finish(bad, 2)[1]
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
"""
    environment = {**os.environ, **server.home, "DO_NOT_TRACK": "1", "PREFECT_API_URL": ""}
    answer = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    lines = answer.stderr.decode().splitlines()
    assert answer.returncode == 0, lines
    for words, line in zip([*cases, "cannot use the Prefect server"], lines, strict=True):
        assert words in line
