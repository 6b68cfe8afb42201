"""Files made after users' reports, in `inputs/` beside the real gauge files."""

import json
import os
import subprocess
import sys

import pytest

from tests.storage.formats.command import fails, succeeds
from tests.storage.formats.fields import real_file
from tests.support.case import ROOT


def cases():
    if not os.environ.get("MGSETUP_TEST_DATA"):
        return [{"file": "cases.json"}]  # Which `real_file` skips, with the reason.
    return json.loads(real_file("../inputs/cases.json").read_text())


@pytest.mark.parametrize("case", cases(), ids=lambda case: case["file"])
def test_a_file_is_read_or_refused_for_its_true_cause(case, capsys):
    path = real_file(f"../inputs/{case['file']}")
    command = ["inspect", path]
    if "given_dims" in case:
        command += ["--dims", "x".join(map(str, case["given_dims"]))]
    if "refused_for" in case:
        for flags in ([], ["--trust-links"]):
            message = fails(capsys, *command, *flags).replace(str(path), "")
            assert any(word in message for word in case["refused_for"])
        return
    if case.get("override"):
        assert "--trust-links" in fails(capsys, *command)
        command.append("--trust-links")
    found = succeeds(capsys, *command)
    assert found["dims"] == case["dims"]
    assert found["plaquette"] == pytest.approx(case["plaquette"], abs=1e-11)
    assert bool(found["overruled"]) == case.get("override", False)


def test_the_suite_says_when_it_skips_the_outside_references():
    test = f"{__file__}::{test_a_file_is_read_or_refused_for_its_true_cause.__name__}"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test]
    environment = {**os.environ, "MGSETUP_TEST_DATA": ""}
    printed = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    assert "the outside references are skipped" in printed and "1 skipped" in printed
