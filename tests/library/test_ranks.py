"""Real MPI ranks, as another program has them: see rank_calls.py."""

import subprocess
import sys
from pathlib import Path

import pytest
import xxhash

import mgsetup
from mgsetup.jobs.launchers import find_mpiexec, mpi_environment
from mgsetup.storage.folder import Folder
from mgsetup.workspace.record import read_record
from tests.library.hierarchies import ACTION, LEVELS, LINKS

FUNCTION = """
def fail(source, solver):
    solver.apply(source.propagator[0])
    1 / (solver.box[0].start == 0)
    solver.apply(source.propagator[0])
"""
"""On all ranks but the first."""


@pytest.fixture
def folder(tmp_path):
    settings = {"action": ACTION, "level": LEVELS, "max_iterations": 8, "output": tmp_path}
    mgsetup.build(settings, gauge=LINKS, backend="cpu")
    (tmp_path / "function.py").write_text(FUNCTION)
    return tmp_path


def test_given_links_keep_the_key_of_earlier_releases(folder):
    digest = xxhash.xxh3_128_hexdigest(xxhash.xxh3_128_digest(LINKS.tobytes()))
    assert read_record(Folder(folder)).sources["gauge"].digest == digest


@pytest.mark.parametrize(("check", "ranks"), [("results", 4), ("bad_input", 2), ("failures", 4)])
def test_a_program_with_ranks(folder, check, ranks):
    command = [*find_mpiexec(), "-n", str(ranks), sys.executable, "-m", "mpi4py"]
    command += ["-m", "tests.library.rank_calls", check, folder]
    environment = mpi_environment()
    environment.pop("NUMBA_NUM_THREADS", None)
    root = Path(__file__).parents[2]
    done = subprocess.run(
        command, env=environment, cwd=root, capture_output=True, text=True, timeout=400
    )
    assert (done.stdout.count("all is well"), done.returncode) == (ranks, 0), done.stderr
