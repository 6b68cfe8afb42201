"""The Wilson family against the correlators of openQCD and tmLQCD."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from mgsetup.jobs.launchers import find_mpiexec, mpi_environment
from tests.support.case import finish, result_of, start

DATA = Path(os.environ.get("MGSETUP_TEST_DATA", ""))
ROWS = json.loads((DATA / "actions.json").read_text()) if (DATA / "actions.json").exists() else []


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
