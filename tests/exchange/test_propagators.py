"""From saved propagators to files that MILC reads."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from mgsetup.actions.wilson.action import Wilson
from mgsetup.lattice.shape import BY_HALF, FieldShape
from tests.storage.formats.command import fails, succeeds
from tests.storage.formats.propagators import milc_operator, read_pairs
from tests.support.case import LEVELS, Case, flip_bit

KAPPAS = [0.11, 0.12]
POINT = {"name": "p", "positions": [[0, 0, 0, 0], [1, 2, 3, 3]], "save": True}
NOISE = {"name": "n", "source": "noise", "dilution": [], "save": True}
USQCD = "--format", "usqcd"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    case = Case(tmp_path_factory.mktemp("saved"), (4, 4, 4, 4), level=LEVELS[:1])
    case.run(action={"kappa": KAPPAS, "csw": 1.0}, measure=[POINT, NOISE])
    return case


def test_each_file_solves_milcs_equation_at_its_mass(saved, tmp_path, capsys):
    result = succeeds(capsys, "export", saved.folder, tmp_path / "q", *USQCD)
    wanted = [(t, *source) for t in (1, 2) for source in [("p", 1), ("p", 2), ("n", 1)]]
    assert result["files"] == [f"{tmp_path}/q_{n}_target_{t}_source_{s}" for t, n, s in wanted]
    assert result["warnings"] == ["MILC reads source vectors in fours, and measure-n has 1"]
    for file, (target, name, number) in zip(result["files"], wanted, strict=True):
        sources, solutions = read_pairs(file)
        found = milc_operator(saved.links, solutions, kappa=KAPPAS[target - 1], csw=1.0)
        np.testing.assert_allclose(found, sources, atol=1e-8)
        if name == "p":
            assert sources[tuple(POINT["positions"][number - 1][::-1])].sum() == 12
        else:
            np.testing.assert_allclose(abs(sources), 1)


def test_one_target_and_existing_files(saved, tmp_path, capsys):
    command = "export", saved.folder, tmp_path / "q", *USQCD, "--target"
    files = succeeds(capsys, *command, 2)["files"]
    assert ["_target_2_" in file for file in files] == [True] * 3
    assert "--force" in fails(capsys, *command, 2)
    assert succeeds(capsys, *command, 2, "--force")["files"] == files
    assert "not among 1 to 2" in fails(capsys, *command, 3)


def test_what_is_damaged_or_not_saved_is_refused(saved, tmp_path, capsys):
    folder = Path(shutil.copytree(saved.folder, tmp_path / "copy"))
    command = "export", folder, tmp_path / "new/q", *USQCD
    file = next(folder.glob("measure-n/*-propagator/*.h5"))
    flip_bit(file)
    assert str(file) in fails(capsys, *command, status=1)
    assert list((tmp_path / "new").iterdir()) == []
    shutil.rmtree(file.parent)
    assert "has not saved source 1" in fails(capsys, *command, status=1)
    plain = Case(tmp_path / "plain", (4, 4, 4, 4), level=LEVELS[:1])
    plain.run()
    assert "save = true" in fails(capsys, "export", plain.folder, tmp_path / "q", *USQCD)


def test_other_fields_than_spinors_are_refused(saved, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Wilson, "shape", FieldShape((2, 4, 3), BY_HALF))
    assert "(2, 4, 3)" in fails(capsys, "export", saved.folder, tmp_path / "q", *USQCD)
