"""A small set-up in a folder of its own, driven through the command line."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import h5py
import numpy as np
import psutil

from mgsetup.cli import main
from mgsetup.storage.folder import Folder
from mgsetup.workspace.rebuilding import whole_vectors
from mgsetup.workspace.record import read_record
from tests.reference.gauge import random_links

BACKEND = os.environ.get("MGSETUP_TEST_BACKEND", "cpu")
ROOT = Path(__file__).parents[2]
ACTION = {"kappa": 0.13, "csw": 1.0}
LEVELS = [{"block": [2, 2, 2, 2], "vectors": 4}, {"block": [1, 1, 1, 2], "vectors": 4}]
STAGES = ["gauge", "ghost", "null-0", "transfer-0", "coarse-0"]
STAGES += ["null-1", "transfer-1", "coarse-1", "verify"]
ENDLESS = {"level": [{"block": [4, 4, 4, 4], "vectors": 128}], "batch": 1, "tolerance": 1e-12}
"""Settings whose first null-vector stage lasts until a test ends it."""
TAKES_BACKEND = {"run", "plan", "verify", "solve", "generate", "demo"}


def stages_from(name):
    return STAGES[STAGES.index(name) :]


def toml(settings):
    def pairs(table):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())

    tables = {key: value for key, value in settings.items() if isinstance(value, dict)}
    lists = "level", "measure"
    top = {key: value for key, value in settings.items() if key not in (*tables, *lists)}
    return (
        pairs(top)
        + "".join(f"[{name}]\n{pairs(table)}" for name, table in tables.items())
        + "".join(f"[[{name}]]\n{pairs(each)}" for name in lists for each in settings.get(name, []))
    )


def with_backend(arguments):
    words = list(map(str, arguments))
    return words + ["--backend", BACKEND] * (
        bool(TAKES_BACKEND & set(words[:1])) and "--backend" not in words
    )


def call(*arguments):
    """(exit status, standard output, standard error), in this process."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = main(with_backend(arguments))
        except SystemExit as refusal:
            status = refusal.code
    return status, out.getvalue(), err.getvalue()


def result_of(*arguments):
    status, out, err = call(*arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def start(*arguments, prefix=(), environment=None, python_path=""):
    """The command in a process of its own."""
    path = os.pathsep.join(
        filter(None, [str(python_path), str(ROOT), os.environ.get("PYTHONPATH")])
    )
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", "mgsetup", *with_backend(arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": path, **(environment or {})},
    )


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def computed(result):
    return [stage["name"] for stage in result["stages"] if stage["status"] == "computed"]


def flip_bit(path, position=-1):
    data = bytearray(path.read_bytes())
    data[position] ^= 4
    path.write_bytes(data)


class Case:
    def __init__(self, directory, dims=(4, 4, 4, 8), **settings):
        directory.mkdir(parents=True, exist_ok=True)
        self.file, self.gauge = directory / "setup.toml", directory / "gauge.h5"
        self.folder = directory / "out"
        self.settings = {"gauge": "gauge.h5", "output": "out", "action": ACTION, "level": LEVELS}
        self.write_gauge(random_links(dims, 1, 0.3))
        self.set(**settings)

    def write_gauge(self, links, **attributes):
        self.links = links
        with h5py.File(self.gauge, "w") as file:
            file["gauge"] = links
            file.attrs.update(attributes)

    def write_source(self, values):
        with h5py.File(self.file.with_name("source.h5"), "w") as file:
            file["source"] = values

    def saved(self, table):
        """The arrays of each saved propagator, in no order."""
        found = []
        for path in self.folder.glob(f"measure-{table}/*-propagator/measure-{table}.h5"):
            with h5py.File(path) as file:
                found.append({name: file[name][()] for name in file})
        return found

    def set(self, **settings):
        self.settings = {k: v for k, v in {**self.settings, **settings}.items() if v is not None}
        self.file.write_text(toml(self.settings), encoding="utf-8")
        self.folder = self.file.parent / self.settings["output"]
        return self

    @property
    def command(self):
        return "run", self.file, "--no-prefect"

    def run(self, **settings):
        return result_of(*self.set(**settings).command)

    def fails(self, status=2):
        """The run's one line of error."""
        found, _, err = call(*self.command)
        assert found == status, err
        [message] = err.splitlines()
        return message

    def directory(self, name):
        stages = json.loads((self.folder / "mgsetup.json").read_text())["stages"]
        [key] = [stage["key"] for stage in stages if stage["name"] == name]
        return self.folder / name.partition("@")[0] / key

    def data_file(self, name):
        return self.directory(name) / f"{name.partition('@')[0]}.h5"

    def manifest(self, name):
        return json.loads((self.directory(name) / "manifest.json").read_text())

    def array(self, name, array):
        with h5py.File(self.data_file(name)) as file:
            return file[array][()]

    def vectors(self, level=0):
        """On both parities, however they are stored."""
        folder = Folder(self.folder)
        return np.concatenate([c.copy() for c in whole_vectors(folder, read_record(folder), level)])

    def is_in(self, name):
        """Whether a run has taken some steps of this stage."""
        path = self.folder / "mgsetup.status.json"
        stages = json.loads(path.read_text())["stages"] if path.exists() else []
        return any(s["name"] == name and s["detail"].startswith("step") for s in stages)


def contents(folder):
    """Every file's name, and for checkpoint files the bytes too."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.suffix == ".h5" else None
        for path in folder.rglob("*")
        if path.is_file() and path.name != "mgsetup.lock"
    }
