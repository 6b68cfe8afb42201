"""A small ensemble in a folder of its own, driven through the command line."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

import h5py

from mgsetup.ensemble.ledger import is_ensemble, read_ensemble
from tests.reference.gauge import random_links
from tests.support.case import ACTION, BACKEND, LEVELS, ROOT, call, start, toml, wait_for

AWKWARD = 'it\'s a "b" $(touch c) `d` %j\\;é [1]'
GATE = Path(__file__).parent / "gate"
PYTHON_PATH = f"{GATE}:{ROOT}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")


@contextmanager
def running(*arguments, **options):
    """The command in a process that does not outlive the block."""
    with start(*arguments, python_path=GATE, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Campaign:
    def __init__(self, directory, numbers=()):
        self.file, self.output = directory / "ensemble.toml", directory / "setups"
        self.gauges = directory / "cfgs"
        self.gauges.mkdir(parents=True)
        self.settings = {"gauge": "cfgs/cfg_*.h5", "action": ACTION, "level": LEVELS}
        self.policy()
        self.add(*numbers)

    def set(self, **settings):
        self.settings |= settings
        self.file.write_text(toml(self.settings), encoding="utf-8")
        return self

    def policy(self, **policy):
        return self.set(ensemble={"settle_seconds": 0, **policy})

    def gauge(self, number):
        return self.gauges / f"cfg_{number}.h5"

    def folder(self, number):
        return self.output / f"cfg_{number}"

    def add(self, *numbers):
        for number in numbers:
            with h5py.File(self.gauges / "writing", "w") as file:
                file["gauge"] = random_links((4, 4, 4, 8), number, 0.3)
            (self.gauges / "writing").replace(self.gauge(number))

    def hold(self, *numbers):
        for number in numbers:
            self.gauge(number).with_suffix(".hold").touch()

    def release(self, *numbers):
        for number in numbers:
            self.gauge(number).with_suffix(".hold").unlink()

    def crash(self, number, times):
        self.gauge(number).with_suffix(".crash").write_text(str(times))

    def visits(self, number):
        """The environment of each worker that has begun null-1."""
        path = self.gauge(number).with_suffix(".visits")
        return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []

    def await_visit(self, number, count=1):
        wait_for(lambda: len(self.visits(number)) >= count)

    def last_job(self, number):
        """Each stage's status in the latest job."""
        status = json.loads((self.folder(number) / "mgsetup.status.json").read_text())
        return {stage["name"]: stage["status"] for stage in status["stages"]}

    @property
    def command(self):
        return "ensemble", self.file, "--backend", BACKEND

    def run(self, *flags, status=0):
        """One pass in this process, without Prefect. Returns its JSON, and its text as `log`."""
        found, out, err = call(*self.command, "--no-prefect", "--json", *flags)
        assert found == status, err
        return {**json.loads(out), "log": err}

    def members(self):
        listed = read_ensemble(self.output) if is_ensemble(self.output) else []
        return {member.name: member for member in listed}

    def states(self):
        return {name: member.state for name, member in self.members().items()}
