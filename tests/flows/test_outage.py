"""A server that dies or hangs in the middle, with Prefect's default settings for its client."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.campaign import Campaign, running
from tests.support.case import LEVELS, finish, toml

SERVER = """
import time
from mgsetup.flows.server import embedded_server
with embedded_server() as url:
    print(url, flush=True)
    time.sleep(900)
"""


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=lambda blow: blow.name)
def test_a_run_and_a_pass_warn_once_and_finish(campaign, tmp_path, blow):
    alone = Campaign(tmp_path / "alone", [1])
    (file := tmp_path / "alone.toml").write_text(
        toml({"gauge": str(alone.gauge(1)), "action": {"kappa": 0.13}, "level": LEVELS})
    )
    campaign.add(1, 2)
    home = {"PREFECT_HOME": str(tmp_path / "home")}
    command, options = [sys.executable, "-c", SERVER], {"stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | home, **options) as server, ExitStack() as end:
        end.callback(server.kill)
        environment = {**home, "PREFECT_API_URL": server.stdout.readline().strip()}
        alone.hold(1)
        campaign.hold(1)
        run = end.enter_context(running("run", file, environment=environment))
        a_pass = end.enter_context(running(*campaign.command, environment=environment))
        alone.await_visit(1)
        campaign.await_visit(1)
        server.send_signal(blow)
        alone.release(1)
        campaign.release(1)
        for process, words in ((run, "9 stages computed"), (a_pass, "2 of 2 done (2 new)")):
            out, err = finish(process)
            [warning] = err.splitlines()
            assert words in out and "warning: Prefect has no full record" in warning
