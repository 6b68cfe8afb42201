"""The actions against the correlators of openQCD, tmLQCD, MILC and Grid."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mgsetup.bench.parts import read_gauge_file
from mgsetup.jobs.launchers import find_mpiexec, mpi_environment
from mgsetup.measure.pion import solve_point
from tests.actions.examples import Example
from tests.support.case import BACKEND, ROOT, Case, finish, result_of, start, with_backend
from tests.support.engine import values_of

DATA = Path(os.environ.get("MGSETUP_TEST_DATA", ""))


def rows_of(name):
    return json.loads((DATA / name).read_text()) if (DATA / name).exists() else []


ROWS = rows_of("actions.json")
ON_RANKS = """
import json, sys
from mpi4py import MPI
import mgsetup.cli
for file, solving in json.loads(sys.argv[2]):
    mgsetup.build(file, backend=sys.argv[1], comm=MPI.COMM_WORLD)
    assert mgsetup.cli.main(solving) == 0
"""


def on_two_ranks(*arguments):
    prefix = [*find_mpiexec(), "-n", "2"]
    process = start(*arguments, "--json", prefix=prefix, environment=mpi_environment())
    return json.loads(finish(process)[0])


def prepared(case, row):
    """The arguments that solve for this row, once the case has run."""
    case.set(gauge=str(DATA / row["file"]), action=row["action"], level=None)
    position = ",".join(map(str, row.get("source", [0] * 4)))
    return "solve", case.folder, "--source", "point", "--position", position, "--tol", 1e-12


def assert_equal(found, row):
    for name in (name for name in row if name.startswith("pion")):
        assert np.all(abs(np.array(found[name]) - row[name]) <= 1e-8 * np.array(row["pion"])), name


@pytest.mark.parametrize("row", ROWS)
def test_correlators_equal_the_reference(case, row):
    solving = prepared(case, row)
    case.run()
    assert_equal(result_of(*solving), row)


@pytest.mark.skipif(not ROWS, reason="MGSETUP_TEST_DATA does not name the real gauge files")
def test_they_do_on_two_ranks(tmp_path):
    """All in one job, whose start takes longer than a row."""
    rows, jobs = [row for row in ROWS if len(row["pion"]) == 8], []
    for number, row in enumerate(rows):
        case = Case(tmp_path / str(number))
        jobs.append([str(case.file), with_backend([*prepared(case, row), "--json"])])
    command = [
        *find_mpiexec(),
        "-n",
        "2",
        sys.executable,
        "-c",
        ON_RANKS,
        BACKEND,
        json.dumps(jobs),
    ]
    done = subprocess.run(command, cwd=ROOT, env=mpi_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, row in zip(done.stdout.splitlines(), rows, strict=True):
        assert_equal(json.loads(line), row)


@pytest.mark.parametrize("row", rows_of("staggered.json"))
def test_staggered_pions_equal_milcs(real_backend, row):
    """By the baseline alone, since a default hierarchy for each row would take minutes."""
    example = Example(row["action"]["kind"], row["action"], None, None)
    operator = example.operator(read_gauge_file(DATA / row["file"], None, real_backend))
    solver = example.action.baseline(operator, example.action.targets[0])
    found = solve_point(solver, 3, 1, (0, 0, 0, 0), 1e-12, example.action.boundary)
    np.testing.assert_allclose(found.pion, row["pion"], rtol=1e-9)


@pytest.mark.parametrize("row", [r for r in rows_of("staggered.json") if "4x8" in r["file"]][-1:])
def test_hisq_multigrid_on_two_ranks(case, row):
    table = {"name": "m", "tolerance": 1e-12, "solver": "multigrid"}
    case.set(gauge=str(DATA / row["file"]), action=row["action"], measure=[table])
    on_two_ranks(*case.set(level=[{"vectors": 8}]).command)
    np.testing.assert_allclose(case.array("measure-m", "pion5")[0, 0], row["pion"], rtol=1e-9)


@pytest.mark.parametrize("row", [r for r in rows_of("mobius.json") if len(r["pion"]) == 4])
def test_domain_wall_correlators_equal_grids(real_backend, row):
    """By the baseline alone, as for staggered fermions."""
    example, origin = Example("mobius", row["action"], None, None), (0, 0, 0, 0)
    operator = example.operator(read_gauge_file(DATA / row["file"], None, real_backend))
    solver = example.action.baseline(operator, example.action.targets[0])
    found = solve_point(solver, 12, 1, origin, 1e-11, example.action.boundary)
    np.testing.assert_allclose(found.pion, row["pion"], rtol=1e-9)
    midpoint = (abs(values_of(operator.lattice, found.layers[1])) ** 2).reshape(4, -1).sum(axis=1)
    np.testing.assert_allclose(midpoint, row["midpoint"], rtol=1e-8)


@pytest.mark.parametrize("row", [r for r in rows_of("mobius.json") if "omega" in r["action"]][-1:])
def test_domain_wall_multigrid_on_two_ranks(case, row):
    table = {"name": "m", "solver": "multigrid", "correlators": "residual_mass"}
    case.set(gauge=str(DATA / row["file"]), action=row["action"], measure=[table])
    on_two_ranks(*case.set(level=[{"vectors": 8, "effort": 0, "deflate": 4}]).command)
    pion, midpoint = np.array(row["pion"]), np.array(row["midpoint"])
    for name, expected in (
        ("gamma5", pion),
        ("midpoint", midpoint),
        ("residual_mass", midpoint / pion),
    ):
        np.testing.assert_allclose(case.array("measure-m", name)[0, 0], expected, rtol=1e-8)
