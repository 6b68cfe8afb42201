"""Real MPI ranks against one rank: see rank_checks.py and way_checks.py."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mgsetup.jobs.launchers import find_mpiexec, mpi_environment
from mgsetup.parallel import nvshmem
from tests.actions.examples import EXAMPLES
from tests.conftest import backend_named


def along(mu, value, rest):
    return [value if nu == mu else rest for nu in range(4)]


def cases(ranks):
    """Each direction in turn, with odd local extents and then a local coarse extent of 1."""
    for mu in range(4):
        blocks = [along(mu, 3, 1), along(mu, 1, 2)]
        yield "twisted-clover", along(mu, 3 * ranks, 2), along(mu, ranks, 1), blocks
    # Every action, with halos that have corners or are deeper than a rank's box.
    grid = {2: (1, 1, 1, 2), 3: (3, 1, 1, 1), 4: (1, 2, 1, 2)}[ranks]
    for name in EXAMPLES:
        yield name, [2 * n if n > 1 else 4 for n in grid], grid, [(2, 2, 2, 2), (1, 1, 2, 1)]
    if ranks == 4:
        yield "twisted-clover", (6, 2, 4, 4), (2, 1, 2, 1), [(1, 2, 1, 2), (3, 1, 2, 1)]
        yield "twisted-clover", (2, 4, 2, 6), (1, 2, 1, 2), [(2, 2, 2, 1)]


def run_on_ranks(ranks, module, *arguments):
    command = [*find_mpiexec(), "-n", str(ranks), sys.executable, "-m", "mpi4py"]
    command += ["-m", f"tests.parallel.{module}", *arguments]
    environment = {**os.environ, **mpi_environment()}
    root = Path(__file__).parents[2]
    return subprocess.run(
        command, env=environment, cwd=root, capture_output=True, text=True, timeout=400
    )


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_operators_on_several_ranks_equal_those_on_one(real_backend, ranks):
    listed = list(cases(ranks))
    done = run_on_ranks(ranks, "rank_checks", real_backend.name, json.dumps(listed))
    assert f"{len(listed)} cases agree" in done.stdout, done.stderr


@pytest.mark.parametrize(("name", "ranks"), [("emulated", 4), ("cuda", 2), ("cuda", 4)])
def test_every_way_delivers_the_same_halos(name, ranks):
    backend_named(name)
    done = run_on_ranks(ranks, "way_checks", name)
    assert (done.stdout.count("all is well"), done.returncode) == (ranks, 0), done.stderr


@pytest.mark.parametrize("name", ["cuda"])
def test_nvshmem_delivers_the_same_halos(name, monkeypatch):
    backend_named(name)
    try:
        nvshmem.load()
    except OSError:
        pytest.skip("NVSHMEM is not installed")
    monkeypatch.setenv("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo")
    monkeypatch.setenv("NVSHMEM_REMOTE_TRANSPORT", "none")
    done = run_on_ranks(2, "way_checks", name, "nvshmem")
    assert (done.stdout.count("all is well"), done.returncode) == (2, 0), done.stderr
