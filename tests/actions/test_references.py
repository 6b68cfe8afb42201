"""The actions against the correlators of openQCD, tmLQCD and MILC."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from mgsetup.bench.parts import read_gauge_file
from mgsetup.jobs.launchers import find_mpiexec, mpi_environment
from mgsetup.measure.pion import solve_point
from tests.actions.examples import Example
from tests.support.case import finish, result_of, start

DATA = Path(os.environ.get("MGSETUP_TEST_DATA", ""))


def rows_of(name):
    return json.loads((DATA / name).read_text()) if (DATA / name).exists() else []


ROWS = rows_of("actions.json")


def on_two_ranks(*arguments):
    prefix = [*find_mpiexec(), "-n", "2"]
    process = start(*arguments, "--json", prefix=prefix, environment=mpi_environment())
    return json.loads(finish(process)[0])


@pytest.mark.parametrize(
    ("row", "result"),
    [
        pytest.param(row, result, id=f"{number}-{result.__name__}")
        for number, row in enumerate(ROWS)
        for result in (result_of, on_two_ranks)[: 1 + (len(row["pion"]) == 8)]
    ],
)
def test_correlators_equal_the_reference(case, row, result):
    result(*case.set(gauge=str(DATA / row["file"]), action=row["action"], level=None).command)
    position = ",".join(map(str, row.get("source", [0] * 4)))
    found = result(
        "solve", case.folder, "--source", "point", "--position", position, "--tol", 1e-12
    )
    pion = np.array(row["pion"])
    for name in (name for name in row if name.startswith("pion")):
        assert np.all(abs(np.array(found[name]) - row[name]) <= 1e-8 * pion), name


@pytest.mark.parametrize("row", rows_of("staggered.json"))
def test_staggered_pions_equal_milcs(real_backend, row):
    """By the baseline alone, since a default hierarchy for each row would take minutes."""
    example = Example(row["action"]["kind"], row["action"], None, None)
    operator = example.operator(read_gauge_file(DATA / row["file"], None, real_backend))
    solver = example.action.baseline(operator, example.action.targets[0])
    found = solve_point(solver, 1, (0, 0, 0, 0), 1e-12, example.action.boundary)
    np.testing.assert_allclose(found.pion, row["pion"], rtol=1e-9)


@pytest.mark.parametrize("row", [r for r in rows_of("staggered.json") if "4x8" in r["file"]][-1:])
def test_hisq_multigrid_on_two_ranks(case, row):
    table = {"name": "m", "tolerance": 1e-12, "solver": "multigrid"}
    case.set(gauge=str(DATA / row["file"]), action=row["action"], measure=[table])
    on_two_ranks(*case.set(level=[{"vectors": 8}]).command)
    np.testing.assert_allclose(case.array("measure-m", "pion5")[0, 0], row["pion"], rtol=1e-9)
