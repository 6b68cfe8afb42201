"""What Prefect adds to `mgsetup run` of a small set-up: python benchmarks/prefect_cost.py"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from shutil import rmtree
from statistics import median
from tempfile import TemporaryDirectory

SERVER = """
import time
from mgsetup.flows.server import embedded_server
with embedded_server() as url:
    print(url, flush=True)
    time.sleep(3600)
"""
MGSETUP = [sys.executable, "-P", "-m", "mgsetup"]


def seconds(folder, *flags, keep=False, meanwhile=lambda: None, **environment):
    if not keep:
        rmtree(folder / "setup", ignore_errors=True)
    started, command = time.perf_counter(), [*MGSETUP, "run", folder / "setup.toml", *flags]
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL) as run:
        meanwhile()
    assert run.returncode == 0
    return time.perf_counter() - started


def report(name, *arguments, **options):
    print(
        f"{name:<24}{median(seconds(*arguments, **options) for _ in range(3)):6.1f} s", flush=True
    )


def main(folder):
    os.environ["PREFECT_HOME"] = str(folder / "home")
    subprocess.run([*MGSETUP, "demo", folder], check=True, stdout=subprocess.DEVNULL)
    report("--no-prefect", folder, "--no-prefect")
    report("embedded server", folder)
    report("nothing to do", folder, keep=True)
    for blow in (signal.SIGKILL, signal.SIGSTOP):
        with subprocess.Popen(
            [sys.executable, "-P", "-c", SERVER], stdout=subprocess.PIPE
        ) as server:
            url = server.stdout.readline().decode().strip()
            if blow == signal.SIGKILL:
                report("running server", folder, PREFECT_API_URL=url)

            def strike(blow=blow):
                while not (folder / "setup/null-0").exists():
                    time.sleep(0.05)
                server.send_signal(blow)

            taken = seconds(folder, meanwhile=strike, PREFECT_API_URL=url)
            print(f"{'server gets ' + blow.name:<24}{taken:6.1f} s", flush=True)
            server.kill()


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
