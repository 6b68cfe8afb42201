import io
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from mgsetup.cli import COMMANDS, demo
from mgsetup.cli.output import Output
from mgsetup.cli.progress import job_display
from mgsetup.report.units import size_text
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.workspace.progress import JobStatus, StageStatus
from tests.reference.gauge import plaquette
from tests.support.case import (
    ENDLESS,
    ROOT,
    STAGES,
    Case,
    call,
    computed,
    finish,
    result_of,
    start,
    wait_for,
)


def test_help_loads_no_heavy_library():
    code = "import sys, mgsetup.cli as c; c.build_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"prefect", "numba", "cupy", "h5py", "mpi4py", "numpy", "pydantic"} & set(loaded)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name):
    status, out, _ = call(name, "--help")
    assert status == 0
    assert out.startswith(f"usage: mgsetup {name}")


def test_generate_is_reproducible_and_states_its_plaquette(tmp_path):
    def generate(name, seed):
        path = tmp_path / "new folder" / name
        found = result_of("generate", path, "--dims", "4x4x2x6", "--seed", seed, "--sweeps", 3)
        with h5py.File(path) as file:
            assert plaquette(file["gauge"][()]) == pytest.approx(found["plaquette"], abs=1e-12)
            return file["gauge"][()]

    first = generate("a.h5", 1)
    assert first.shape == (6, 2, 4, 4, 4, 3, 3)
    assert np.array_equal(first, generate("b.h5", 1))
    assert not np.allclose(first, generate("c.h5", 2))


def test_generate_writes_the_format_that_the_name_says(tmp_path):
    for name, format in [("cfg.lime", "ildg"), ("cfg.1000", "hdf5")]:
        result_of("generate", tmp_path / name, "--dims", "2x2x2x2", "--sweeps", 1)
        assert open_gauge(tmp_path / name).format == format


def test_demo_runs_and_then_reuses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "DIMS", (4, 4, 4, 8))
    status, out, err = call("demo", "--no-prefect")
    assert status == 0, err
    assert "P†P = 1" in out
    assert "BiCGStab" in out
    header, *rows = out.splitlines()[-5:]
    assert header.split() == ["t", "pion", "(gamma5)", "effective", "mass"]
    (_, near, mass), (_, far, _) = (map(float, row.split()) for row in rows[:2])
    assert np.cosh(4 * mass) / np.cosh(3 * mass) == pytest.approx(near / far, rel=0.3)
    assert computed(result_of("demo", "--no-prefect")) == []
    file = tmp_path / "mgsetup-demo/setup.toml"
    bare = demo.SETUP.partition("[[measure]]")[0].replace('"setup"', '"bare"')
    file.write_text(f'checkpoints = "results"\n{bare}')
    status, out, err = call("demo", "--no-prefect")
    assert status == 0 and "add the lines [[measure]]" in out, err


def test_plan_writes_nothing_and_predicts_the_disk(case):
    plan = result_of("plan", case.set(level=None).file)
    assert not case.folder.exists()
    result = case.run()
    assert "level 0: chose block 2x2x2x4 and 24 vectors" in result["notes"]
    assert [stage["name"] for stage in plan["stages"]] == computed(result)
    used = sum(path.stat().st_size for path in case.folder.rglob("*") if path.is_file())
    assert plan["disk_bytes"] == pytest.approx(used, rel=0.03)


def test_only_what_was_not_given_is_said_to_be_chosen(case):
    levels = [{"block": [2, 2, 2, 2], "deflate": 0}, {"vectors": 4, "deflate": 2}]
    out = call("plan", case.set(level=levels).file)[1]
    assert "level 0: chose 24 vectors\n" in out and "level 1: chose block 2x2x2x2\n" in out
    assert "4 at a time, 2 deflated modes\n" in out


def test_plan_is_for_the_batch_job(case, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    plan = result_of("plan", case.set(slurm={"gpus_per_node": 2}).file, "--backend", "auto")
    assert (plan["grid"], plan["backend"]) == ([1, 1, 1, 2], "cuda")
    status, _, err = call("plan", case.set(slurm={"nodes": 3}).file)
    assert status == 2 and "3 ranks" in err


def test_plan_for_a_gpu_needs_none(case, monkeypatch):
    on_cpu = result_of("plan", case.file, "--backend", "cpu")
    monkeypatch.setitem(sys.modules, "cupy", None)
    on_gpu = result_of("plan", case.file, "--backend", "cuda")
    assert (on_gpu["backend"], on_gpu["fits"], on_cpu["fits"]) == ("cuda", None, True)
    assert case.links.nbytes < on_gpu["memory_bytes"] < on_cpu["memory_bytes"]
    assert call(*case.command, "--backend", "cuda")[0] == 2


def test_plan_and_run_warn_of_a_disk_too_small(case, monkeypatch):
    assert "the disk has" not in call("plan", case.file)[1]
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=100_000))
    assert "the disk has 0.0001 GB free" in call("plan", case.file)[1]
    assert any("the disk has 0.0001 GB free" in note for note in case.run()["notes"])
    assert case.run()["notes"] == []


def test_plan_says_why_a_stage_is_stale(case):
    case.run()
    reasons = [stage["reason"] for stage in result_of("plan", case.set(seed=4).file)["stages"]]
    assert reasons[1:4] == ["", "seed changed from 1 to 4", "null-0 changed"]


def test_auto_says_when_it_takes_the_cpu(case):
    result = result_of(*case.command, "--backend", "auto")
    assert ("no usable GPU found; using the CPU back end" in result["notes"]) == (
        result["backend"] == "cpu"
    )


def test_a_log_gets_plain_lines_and_odd_paths_stay_text(tmp_path):
    case = Case(tmp_path / "a [bold]b 'c' \x1b[2J")
    status, out, _ = call(*case.command)
    assert status == 0
    assert [line.split()[0] for line in out.splitlines() if " computed  " in line] == STAGES
    assert "a [bold]b 'c' \\x1b[2J" in out
    assert "\x1b" not in out


class Terminal(io.StringIO):
    def isatty(self):
        return True


HALF_DONE = JobStatus(
    stages=(StageStatus(name="null-0", status="running", fraction=0.5, detail="step 7"),),
    notes=("[red]note",),
)


@pytest.mark.parametrize(("seen", "piped"), [("stdout", "stderr"), ("stderr", "stdout")])
def test_a_terminal_gets_bars_and_a_pipe_keeps_its_text(monkeypatch, seen, piped):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, seen, terminal := Terminal())
    monkeypatch.setattr(sys, piped, pipe := io.StringIO())
    with job_display(Output(as_json=piped == "stdout")) as show:
        show(HALF_DONE)
        print("JSON or an error", file=getattr(sys, piped))
    assert all(text in terminal.getvalue() for text in ("━", "step 7", "[red]note"))
    assert pipe.getvalue() == "JSON or an error\n"


def test_the_terminal_of_open_mpi_gets_plain_lines(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    with job_display(Output()) as show:
        show(HALF_DONE)
    assert "[red]note" in terminal.getvalue()
    assert "\x1b" not in terminal.getvalue()


def test_nothing_follows_the_json_on_a_terminal(case):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "mgsetup", *map(str, case.command), "--json", "--backend=cpu"]
    with subprocess.Popen(command, stdout=theirs, stderr=subprocess.DEVNULL, cwd=ROOT):
        os.close(theirs)
        text = b""
        with suppress(OSError):  # How Linux ends a terminal.
            while more := os.read(ours, 4096):
                text += more
    os.close(ours)
    assert json.loads(text)["backend"] == "cpu"


def test_sizes_and_json(capsys):
    assert list(map(size_text, [0, 999, 999_999, 4.83e9])) == ["0 B", "999 B", "1 MB", "4.83 GB"]
    Output(as_json=True).result(deviation=float("nan"))
    assert json.loads(capsys.readouterr().out) == {"deviation": None}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_and_asks_for_a_requeue(case, number):
    process = start(*case.set(**ENDLESS).command)
    try:
        wait_for(lambda: case.is_in("null-0"))
    finally:
        process.send_signal(number)
    assert "stopped in null-0 at step" in finish(process, 75)[1]
    assert result_of("plan", case.file)["stages"][2]["reason"] == "saved part-way"
