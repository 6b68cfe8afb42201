"""Real MPI ranks against one rank, through the command line."""

import json
import signal
import sys
from textwrap import dedent, indent

import numpy as np
import psutil
import pytest

from mgsetup.errors import InputError
from mgsetup.jobs.launchers import find_mpiexec, mpi_environment
from tests.support.case import (
    LEVELS,
    STAGES,
    Case,
    call,
    computed,
    contents,
    finish,
    has_ended,
    result_of,
    stages_from,
    start,
    wait_for,
    with_backend,
)


@pytest.fixture(autouse=True)
def needs_mpiexec():
    try:
        find_mpiexec()
    except InputError as error:
        pytest.skip(str(error))


def start_ranks(ranks, *arguments):
    prefix = [*find_mpiexec(), "-n", str(ranks)]
    return start(*arguments, prefix=prefix, environment=mpi_environment())


@pytest.mark.parametrize("grid", ["1x1x1x2", "1x3x1x1", "2x1x2x1"])
def test_ranks_match_one_rank(tmp_path, grid):
    """Local coarse extents are 1, and with three ranks the coarse lattice has no even-odd form."""
    levels = [{"block": [2, 2, 2, 3], "vectors": 4}, {"block": [1, 1, 1, 1], "vectors": 2}]
    dims = (4, 6 if "3" in grid else 4, 4, 6)
    settings = {"level": levels, "method": "cg", "max_iterations": 6}
    one, many = (Case(tmp_path / name, dims, **settings) for name in ("one", "many"))
    one.run()
    result = json.loads(finish(start(*many.command, "--grid", grid, "--json"))[0])
    assert (computed(result), "x".join(map(str, result["grid"]))) == (STAGES, grid)

    for stage, array in [("gauge", "gauge"), *(("ghost", axis) for axis in "xyzt")]:
        np.testing.assert_array_equal(many.array(stage, array), one.array(stage, array))
    for stage, array in [("null-0", "vectors_even"), ("coarse-0", "Y"), ("coarse-1", "X")]:
        expected = one.array(stage, array)
        np.testing.assert_allclose(many.array(stage, array), expected, atol=1e-3 * expected.std())
    counts = [each.manifest("verify")["diagnostics"]["iterations"] for each in (one, many)]
    assert abs(counts[0] - counts[1]) <= 1

    assert computed(many.run()) == []
    found, expected = (result_of("solve", c.folder, "--source", "point") for c in (many, one))
    np.testing.assert_allclose(found["pion"], expected["pion"], rtol=1e-8)
    shard = many.directory("null-1") / "null-1.shard-0001.h5"
    shard.unlink()
    status, _, err = call("verify", many.folder)
    assert status == 1
    assert f"{shard} is missing" in err
    assert computed(many.run()) == stages_from("null-1")


def test_commands_under_mpiexec_use_its_ranks_on_a_folder_from_one_rank(case):
    case.run(level=LEVELS[:1], max_iterations=6)
    result = json.loads(finish(start_ranks(2, *case.set(level=LEVELS).command, "--json"))[0])
    assert (computed(result), result["grid"]) == (stages_from("null-1"), [1, 1, 1, 2])
    assert json.loads(finish(start_ranks(2, "verify", case.folder, "--json"))[0])["ok"]


def test_two_ranks_stop_on_a_signal_die_with_their_parent_and_resume_to_the_same_bits(case):
    levels = [{**LEVELS[0], "tolerance": 1e-12, "max_iterations": 100}]
    case.set(level=levels, batch=1, output="straight")
    finish(start(*case.command, "--grid", "1x1x1x2"))
    straight = contents(case.folder)
    case.set(output="out")

    # At full speed the stage could end before a signal arrives.
    dawdling = """
        import time
        from mgsetup.workspace.progress import Reporter

        def progress(*arguments, report=Reporter.progress):
            time.sleep(0.05)
            report(*arguments)

        Reporter.progress = progress
    """
    process = start_patched(case, dawdling)
    wait_for(lambda: case.is_in("null-0"))
    process.send_signal(signal.SIGTERM)
    assert "stopped in null-0" in finish(process, 75)[1]

    (case.folder / "mgsetup.status.json").unlink()
    process = start_patched(case, dawdling)
    wait_for(lambda: case.is_in("null-0"))
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    finish(process, -signal.SIGKILL)
    wait_for(lambda: all(map(has_ended, family)), 20)
    assert not (case.folder / "verify").exists()

    assert "null-0 continues after step" in finish(start(*case.command, "--grid", "1x1x1x2"))[0]
    assert contents(case.folder) == straight


def test_bad_input_on_every_rank_is_one_message(case):
    case.links[-1, 0, 0, 0, 0, 0, 0] = np.nan
    case.write_gauge(case.links)
    [message] = finish(start(*case.command, "--grid", "1x1x1x2"), 2)[1].splitlines()
    assert "not finite" in message


def start_patched(case, code, *flags):
    """Two ranks that first run `code`, which knows its `rank`."""
    (case.file.parent / "sitecustomize.py").write_text(
        "import os\n"
        "if rank := os.environ.get('PMI_RANK', os.environ.get('OMPI_COMM_WORLD_RANK')):\n"
        "    rank = int(rank)\n" + indent(dedent(code), "    ")
    )
    return start(*case.command, "--grid", "1x1x1x2", *flags, python_path=case.file.parent)


def test_the_gpu_is_chosen_before_mpi_starts_and_one_thread_calls_mpi(case):
    code = f"""
        import atexit, pathlib, sys, threading
        from mgsetup.kernels.cuda import device

        seen = []

        def open_device(local_rank):
            seen.append(f"GPU {{local_rank}}, MPI {{'mpi4py.MPI' in sys.modules}}")
            raise device.NoDeviceError

        def in_another_thread(frame, event, argument):
            if frame.f_code.co_filename.endswith("parallel/mpi.py"):
                seen.append(frame.f_code.co_name)

        def report():
            MPI = sys.modules["mpi4py.MPI"]
            seen.append(f"funneled {{MPI.Query_thread() == MPI.THREAD_FUNNELED}}")
            pathlib.Path({str(case.file.parent)!r}, f"seen-{{rank}}").write_text("; ".join(seen))

        device.open_device = open_device
        threading.settrace(in_another_thread)
        atexit.register(report)
    """
    finish(start_patched(case.set(max_iterations=4), code, "--backend", "auto"))
    for rank in range(2):
        expected = f"GPU {rank}, MPI False; GPU {rank}, MPI True; funneled True"
        assert (case.file.parent / f"seen-{rank}").read_text() == expected


def test_an_error_on_one_rank_ends_the_job_with_its_message(case):
    code = """
        def full(*arguments):
            raise OSError(28, "No space left on device")
        if rank == 1:
            os.pwrite = full
    """
    [message] = finish(start_patched(case, code), 1)[1].splitlines()
    assert "rank 1: " in message
    assert "No space left on device" in message


@pytest.mark.parametrize(
    ("ending", "patience", "status", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGTERM)", 0, 75, "mgsetup: stopped"),
        ("raise MemoryError", 0, 1, "error: out of memory"),
        ("if rank: raise MemoryError", 100, 1, "error: rank 1: out of memory"),
    ],
    ids=["stop", "all fail", "one fails"],
)
def test_a_job_that_ends_early_waits_for_a_slow_disk(case, ending, patience, status, words):
    code = f"""
        import signal, time
        from dataclasses import replace
        from mgsetup.pipeline import committer
        from mgsetup.stages.registry import KINDS
        from mgsetup.storage import shards

        def slow(path, name, slabs, write=shards.write_shard):
            time.sleep(5 * (rank == 0 and "vectors_even" in slabs))
            return write(path, name, slabs)

        def transfer(stage, context, compute=KINDS["transfer"].compute):
            {ending}
            return compute(stage, context)

        shards.write_shard, KINDS["transfer"] = slow, replace(KINDS["transfer"], compute=transfer)
        committer.PATIENCE_WITH_LOST_RANKS = {patience}
    """
    [message] = finish(start_patched(case.set(max_iterations=4), code), status)[1].splitlines()
    assert words in message
    assert case.manifest("null-0")["grid"] == [1, 1, 1, 2]


def start_apart(case, other_file, **options):
    """Rank 1 reads another set-up file, as if its node had a disk of its own."""
    first = [sys.executable, "-m", "mgsetup", *with_backend(case.command)]
    prefix = [*find_mpiexec(), "-n", "1", *first, ":", "-n", "1"]
    command = "run", other_file, "--no-prefect"
    environment = {k: v for k, v in mpi_environment().items() if k != "PYTHONPATH"}
    return start(*command, prefix=prefix, environment=environment, **options)


def test_a_set_up_file_that_one_rank_cannot_read_ends_the_job(case):
    err = finish(start_apart(case, case.file.with_name("elsewhere.toml")), 2)[1]
    assert "rank 1: cannot read" in err


def test_a_folder_that_the_ranks_do_not_share_is_refused(case, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from mgsetup.pipeline import folder_lock\nfolder_lock.SHARING_SECONDS = 0.5\n"
    )
    process = start_apart(case, Case(tmp_path / "node").file, python_path=tmp_path)
    assert "rank 1 does not see the files of rank 0" in finish(process, 2)[1]
    assert not (case.folder / "gauge").exists()


def test_worlds_of_one_rank_are_caught(case):
    environment = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0", **mpi_environment()}
    _, err = finish(start(*case.command, environment=environment), 2)
    assert "2 ranks were started, but MPI sees 1" in err
    assert not case.folder.exists()
