"""What a pass asks of Prefect Cloud in its busiest minute:

    python benchmarks/prefect_rate.py [CONFIGURATIONS [AT_ONCE [REQUESTS_ALLOWED]]]

A local server stands in for Cloud, and answers 429 past the requests allowed in a minute.
"""

import math
import os
import shutil
import subprocess
import sys
import time
from bisect import bisect_left
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

MGSETUP = [sys.executable, "-P", "-m", "mgsetup"]
ENSEMBLE = """
gauge = "cfg_*.h5"
action.mass = 0.1
level = [{{block = [2, 2, 2, 2], vectors = 4}}]
ensemble = {{settle_seconds = 0, at_once = {at_once}}}
"""


def busiest_minute(times):
    return max((bisect_left(times, start + 60) - n for n, start in enumerate(times)), default=0)


def metered(app, allowed, seen):
    from starlette.requests import Request
    from starlette.responses import Response

    async def serve(scope, receive, send):
        if scope["type"] != "http":
            return await app(scope, receive, send)
        now, requests = time.monotonic(), seen["requests"]
        if scope["path"].endswith("/logs/"):
            seen["logs"] += [now] * len(await Request(scope, receive).json())
            return await Response(status_code=201)(scope, receive, send)
        if len(requests) >= allowed and (wait := requests[-allowed] + 60 - now) > 0:
            seen["refusals"].append(now)
            refusal = Response(status_code=429, headers={"Retry-After": str(math.ceil(wait))})
            return await refusal(scope, receive, send)
        requests.append(now)
        return await app(scope, receive, send)

    return serve


def main(folder, count=100, at_once=2, allowed=250):
    os.environ["PREFECT_HOME"] = str(folder / "home")
    from mgsetup.flows.server import embedded_server

    first = folder / "cfg_0.h5"
    generate = [*MGSETUP, "generate", first, "--dims", "4x4x4x4", "--sweeps", "2"]
    subprocess.run(generate, check=True, stdout=subprocess.DEVNULL)
    for number in range(1, count):
        shutil.copy(first, folder / f"cfg_{number}.h5")
    (file := folder / "ensemble.toml").write_text(ENSEMBLE.format(at_once=at_once))

    from prefect.server.api import server

    seen = {"requests": [], "logs": [], "refusals": []}
    app = metered(server.create_app(ephemeral=True), allowed, seen)
    with patch.object(server, "create_app", lambda **_: app), embedded_server() as url:
        cloud = {"PREFECT_API_URL": url, "PREFECT_CLOUD_API_URL": url, "PREFECT_API_KEY": "none"}
        started = time.monotonic()
        done = subprocess.run(
            [*MGSETUP, "ensemble", file], env=os.environ | cloud, stdout=subprocess.PIPE, text=True
        )
        print(f"{done.stdout.splitlines()[-1]} in {time.monotonic() - started:.0f} s")
    for name, times in seen.items():
        print(f"{name:<10}{len(times):6} in all{busiest_minute(times):6} in the busiest minute")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name), *map(int, sys.argv[1:]))
