"""What many set-ups at once ask of a server that stands in for Prefect Cloud."""

import json
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from uuid import uuid4

import pytest

import mgsetup.flows  # noqa: F401
from tests.support.case import wait_for


class Cloud(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server
        server.asked.append(body)
        among = (body.get("flow_runs") or {}).get("id", {}).get("any_", [])
        runs = [{"id": run, "flow_id": run} for run in among if run in server.cancelled]
        self.send_response(429 if server.throttling else 200)
        self.send_header("Retry-After", "0.05")
        self.end_headers()
        self.wfile.write(json.dumps(runs).encode())

    def do_GET(self):
        self.send_error(404)

    def log_message(self, *arguments): ...


@pytest.fixture
def cloud(monkeypatch):
    from prefect.settings import temporary_settings

    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Cloud) as server:
        server.asked, server.cancelled, server.throttling = [], set(), False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/api"
        with temporary_settings({"api.url": url, "cloud.api_url": url}):
            yield server
        server.shutdown()


def test_one_question_serves_all_runs_and_outlasts_refusals(cloud, monkeypatch):
    from mgsetup.flows import cancelling

    monkeypatch.setattr(cancelling, "POLL_SECONDS", 0.05)
    runs, cloud.throttling = [uuid4() for _ in range(300)], True
    with ExitStack() as leaving:
        events = [leaving.enter_context(cancelling.watched(run)) for run in runs]
        wait_for(lambda: len(cloud.asked) > 1, 30)
        cloud.throttling, cloud.cancelled = False, {str(runs[250])}
        assert events[250].wait(30)
        assert sum(event.is_set() for event in events) == 1
        wait_for(lambda: len(cloud.asked[-1]["flow_runs"]["id"]["any_"]) == 299, 30)


def test_a_server_that_refuses_for_a_while_is_not_taken_for_dead(cloud, monkeypatch):
    from mgsetup.flows import outage

    monkeypatch.setattr(outage, "PING_SECONDS", 0.05)
    monkeypatch.setattr(outage, "THROTTLED_SECONDS", 600)
    cloud.throttling = True
    watchdog = outage._Watchdog(f"http://127.0.0.1:{cloud.server_port}/api")
    began = watchdog.answered
    wait_for(lambda: watchdog.answered > began, 30)
    monkeypatch.setattr(outage, "THROTTLED_SECONDS", 0)
    wait_for(lambda: watchdog.answered == began, 30)
    # The watchdog has no end, and would go on to knock at a port that is no longer ours.
    parked = threading.Event()

    def sleep(seconds):
        parked.set()
        threading.Event().wait()

    monkeypatch.setattr(outage, "time", SimpleNamespace(monotonic=time.monotonic, sleep=sleep))
    assert parked.wait(30)


def test_a_minute_of_quick_set_ups_starts_few_subflows(cloud, monkeypatch):
    from mgsetup.flows import pacing, recording, setup

    clock, started = [0.0], []
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(pacing, "subflows", pacing.Pace(per_minute=5, burst=4))

    def flow(*arguments, **options):
        from prefect.exceptions import Abort

        started.append(clock[0])
        raise Abort

    monkeypatch.setattr(setup, "setup_flow", flow)
    monkeypatch.setattr(recording, "server_answers", lambda: True)
    job = SimpleNamespace(setup=None, backend="cpu", grid=None)
    for clock[0] in range(62):
        recording.record_flow(SimpleNamespace(job=job, is_over=True)).join()
    assert started == pytest.approx([0, 1, 2, 3, 12, 24, 36, 48, 60], abs=1)


def test_a_burst_of_lines_makes_few_logs_and_loses_none(cloud):
    from mgsetup.flows.pacing import bundled

    logs, lines = [], [f"cfg_{number}: done" for number in range(1000)]
    with bundled(logs.append) as log:
        for line in lines:
            log(line)
    assert len(logs) <= 11 and "\n".join(logs).splitlines() == lines
