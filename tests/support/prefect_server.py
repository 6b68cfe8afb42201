"""The Prefect server that `mgsetup serve` starts, seen through its REST API."""

import os
import sys
import time
from contextlib import contextmanager

import httpx

from tests.support.campaign import PYTHON_PATH, Campaign
from tests.support.case import BACKEND, STAGES
from tests.support.slurm_cluster import daemon, free_ports


def eventually(question, seconds=300):
    """Its first true answer. Asks gently, since the server shares our cores."""
    deadline = time.monotonic() + seconds
    while not (answer := question()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.3)
    return answer


class Server:
    def __init__(self, folder):
        [self.port], self.log = free_ports(1), folder / "serve.log"
        self.campaign = Campaign(folder, [1])
        self.home = {"PREFECT_HOME": str(folder / "home")}
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = {**self.home, "PREFECT_API_URL": f"{self.url}/api"}
        # The server drops a connection after an error, so none is used twice.
        options = {"timeout": 90, "trust_env": False, "headers": {"connection": "close"}}
        self.client = httpx.Client(base_url=self.url, **options)

    def ask(self, method, path, body=None):
        """Like Prefect's own client, asks again on 503, which is how a busy SQLite answers."""

        def answer():
            response = self.client.request(method, f"/api/{path}", json=body)
            return response.status_code != 503 and response

        response = eventually(answer, 90).raise_for_status()
        return response.json() if response.content else None

    def get(self, path):
        return self.ask("GET", path)

    def post(self, path, **body):
        return self.ask("POST", path, body)

    def runs(self):
        return self.post("flow_runs/filter", sort="EXPECTED_START_TIME_ASC")

    def passes(self, campaign):
        """Those that have begun."""
        file = str(campaign.file)
        return [r for r in self.runs() if r["parameters"].get("file") == file and r["start_time"]]

    def setups(self, folder):
        def output(run):
            return run["parameters"].get("setup", {}).get("output")

        return [run for run in self.runs() if output(run) == str(folder)]

    def of_run(self, things, run):
        return self.post(f"{things}/filter", flow_runs={"id": {"any_": [run["id"]]}})

    def tasks(self, run):
        return {task["name"]: task["state_type"] for task in self.of_run("task_runs", run)}

    def await_all_stages(self, run):
        eventually(lambda: self.tasks(run) == dict.fromkeys(STAGES, "COMPLETED"), 90)

    def artifacts(self, run):
        return {each["type"]: each["data"] for each in self.of_run("artifacts", run)}

    def logged(self, run):
        logs = self.post("logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
        return "\n".join(log["message"] for log in logs)

    def set_state(self, run, kind):
        self.post(f"flow_runs/{run['id']}/set_state", state={"type": kind})


@contextmanager
def served(folder):
    """Serves an ensemble every minute. It gains cfg_2 once the pass of --now has ended."""
    server = Server(folder)
    command = [sys.executable, "-m", "mgsetup", "serve", server.campaign.file, "--now"]
    command += ["--cron", "* * * * *", "--port", str(server.port), "--backend", BACKEND]
    environment = {**os.environ, **server.home, "PYTHONPATH": PYTHON_PATH}
    environment.pop("PREFECT_API_URL", None)
    with daemon(command, server.log, env=environment, cwd=folder) as process, server.client:
        eventually(lambda: server.campaign.states() or process.poll() is not None)
        assert process.poll() is None, server.log.read_text()
        eventually(
            lambda: any(
                run["end_time"] and not run["auto_scheduled"]
                for run in server.passes(server.campaign)
            )
        )
        server.campaign.add(2)
        yield server
    assert process.returncode == 0, server.log.read_text()
