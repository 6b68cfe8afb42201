import json
import os
import subprocess
import sys

import pytest

from tests.support.case import ROOT, STAGES, Case, stages_from


@pytest.mark.parametrize("ranks", [1, 2])
def test_sigkill_in_every_stage_and_at_every_step_of_a_commit(tmp_path, ranks):
    case = Case(tmp_path, (2, 2, 2, 8), max_iterations=1, action={"kappa": 0.02})
    process = subprocess.run(
        [sys.executable, "-m", "tests.pipeline.killing", case.file, str(ranks)],
        cwd=ROOT,
        env={**os.environ, "NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert process.returncode == 0, process.stderr
    found = json.loads(process.stdout)
    assert found["stages"] == [{"computed": stages_from(name), "same": True} for name in STAGES]
    assert [len(steps) >= 10 for steps in found["steps"]] == [True] * ranks
    assert all(trial["same"] for steps in found["steps"] for trial in steps)
    starts = [STAGES.index(trial["computed"][0]) for trial in found["steps"][0]]
    assert starts == sorted(starts)
    assert (STAGES[starts[0]], STAGES[starts[-1]]) == ("null-0", "transfer-0")
