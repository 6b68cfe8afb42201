"""From a real set-up to files that other programs load, and back."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from mgsetup.cli import main
from tests.reference import wilson
from tests.storage.formats import gammas, lyncs, writers
from tests.storage.formats.command import fails, succeeds
from tests.storage.formats.fields import field
from tests.support.case import LEVELS, Case, call

DIMS = (4, 4, 8, 8)
KAPPA, CSW = 0.128, 1.0
CPU = ["--backend", "cpu"]


def run(folder, action="", imported=None):
    """A three-level set-up in `folder`/out, from a file that is not in the native format."""
    levels = [("2, 2, 2, 2", "vectors = 6"), ("1, 1, 2, 2", "vectors = 6")]
    if imported:
        levels = [(b, f"quda_file = '{f}'") for (b, _), f in zip(levels, imported, strict=True)]
    writers.ildg(folder / "cfg", field(DIMS))
    (folder / "setup.toml").write_text(
        f'gauge = "cfg"\noutput = "out"\n[action]\nkappa = {KAPPA}\ncsw = {CSW}\n{action}\n'
        + "".join(f"[[level]]\nblock = [{block}]\n{vectors}\n" for block, vectors in levels)
    )
    assert main(["run", str(folder / "setup.toml"), "--no-prefect", *CPU]) == 0
    return folder / "out"


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    return run(tmp_path_factory.mktemp("export"))


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """Verified at its first mass, while the solve at its second does not converge."""
    action = {"kappa": [0.05, 0.3], "csw": 4.5}
    case = Case(tmp_path_factory.mktemp("failed"), (4, 4, 4, 4), action=action, level=LEVELS[:1])
    assert "verify@2" in case.fails(status=1)
    return case.folder


def norms(spinors):
    return np.sqrt((abs(spinors.astype(complex)) ** 2).sum(axis=(0, 1, 2, 3, 5, 6)))


def residuals(spinors):
    """|M v| / |v|, which is above 1 for noise."""
    applied = wilson.apply_m(field(DIMS), spinors, kappa=KAPPA, csw_space=CSW, csw_time=CSW)
    return norms(applied) / norms(spinors)


def test_another_reader_finds_near_null_vectors_in_the_quda_files(setup, tmp_path, capsys):
    result = succeeds(capsys, "export", setup, tmp_path / "new/v", "--format", "quda")
    assert result["files"] == [f"{tmp_path}/new/v_level_{level}_nvec_6" for level in (0, 1)]
    assert sorted(map(str, (tmp_path / "new").iterdir())) == result["files"]
    assert result["warnings"] == []
    assert f"--mg-load-vec 1 {tmp_path}/new/v" in result["settings"]["QUDA"]
    assert "--kappa 0.128" in result["settings"]["QUDA"]
    fine, coarse = map(lyncs.quda_vectors, result["files"])
    assert (fine.shape, coarse.shape) == ((8, 8, 4, 4, 6, 4, 3), (4, 4, 2, 2, 6, 2, 6))
    np.testing.assert_allclose([norms(fine), norms(coarse)], 1, rtol=1e-5)
    assert residuals(fine).max() < 0.17


@pytest.mark.parametrize("fork", gammas.FORKS)
def test_ddalphaamg_vectors_are_as_near_null_in_the_forks_basis(
    fork, setup, tmp_path, capsys, monkeypatch
):
    arguments = ["export", setup, tmp_path / "v", "--format", "ddalphaamg", "--basis", fork]
    result = succeeds(capsys, *arguments)
    files, [settings] = result["files"], result["settings"].values()
    given = dict(line.split(": ") for line in settings.splitlines())
    stem = given.pop("test vector io file name")
    assert files == [f"{stem}.0{number}" for number in range(6)]
    assert given == {
        "d0 global lattice": "8 8 4 4",
        "d0 test vectors": "6",
        "d0 setup iter": "1",
        "interpolation": "4",
        "test vector io from single file": "0",
    }
    stored = b"".join(Path(file).read_bytes().partition(b"</header>\n")[2] for file in files)
    spinors = np.moveaxis(np.frombuffer(stored, "<c16").reshape(6, *DIMS[::-1], 4, 3), 0, 4)
    np.testing.assert_allclose(norms(spinors), 1, rtol=1e-5)
    ours = lyncs.quda_vectors(succeeds(capsys, "export", setup, tmp_path / "v")["files"][0])
    expected = residuals(ours)
    assert (residuals(spinors) > 1.3 * expected).all()
    monkeypatch.setattr(wilson, "GAMMA", gammas.FORKS[fork])
    np.testing.assert_allclose(residuals(spinors), expected, rtol=1e-9)


def test_exported_and_imported_vectors_solve_in_as_many_iterations(setup, tmp_path, capsys):
    files = succeeds(capsys, "export", setup, tmp_path / "v")["files"]
    imported = run(tmp_path, imported=files)
    capsys.readouterr()
    original, again = (succeeds(capsys, "solve", each, *CPU) for each in (setup, imported))
    assert again["iterations"] == original["iterations"]
    assert again["residual"] == pytest.approx(original["residual"], rel=1e-3)


def test_the_consumers_grid_is_checked(setup, tmp_path, capsys):
    export = ["export", setup, tmp_path / "v"]
    assert "grid 3x1x1x1 does not fit" in fails(capsys, *export, "--grid", "3x1x1x1")
    assert list(tmp_path.iterdir()) == []
    assert main([*map(str, export), "--grid", "1x1x1x2"]) == 0
    printed = capsys.readouterr().out
    assert "--dim 4 4 8 4 --gridsize 1 1 1 2" in printed
    assert "warning: QUDA would change level 1's 1x1x2x2 block to 1x1x2x1" in printed


def test_what_the_settings_cannot_say_is_warned_of(tmp_path, capsys):
    action = "anisotropy = 1.1\nstout_steps = 1\nstout_weight = 0.1\nboundary_spread = true"
    setup = run(tmp_path, action)
    capsys.readouterr()
    warnings = succeeds(capsys, "export", setup, tmp_path / "v")["warnings"]
    for warning, part in zip(warnings, ["stout", "spread", "anisotropic"], strict=True):
        assert part in warning


@pytest.mark.parametrize(
    ("format", "name"), [("quda", "v_level_1_nvec_6"), ("ddalphaamg", "v_test_vectors.05")]
)
def test_files_are_replaced_only_when_asked(format, name, setup, tmp_path, capsys):
    (tmp_path / name).write_text("precious")
    export = ["export", setup, tmp_path / "v", "--format", format]
    assert "--force" in fails(capsys, *export)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]
    succeeds(capsys, *export, "--force")
    assert (tmp_path / name).stat().st_size > 1000


def test_a_damaged_level_replaces_no_file(setup, tmp_path, capsys):
    copy, old = shutil.copytree(setup, tmp_path / "copy"), tmp_path / "out/v_level_0_nvec_6"
    old.parent.mkdir()
    old.write_text("precious")
    [stored] = copy.glob("null-1/*/null-1.h5")
    content = bytearray(stored.read_bytes())
    content[len(content) // 2] ^= 1
    stored.write_bytes(content)
    export = ["export", copy, old.parent / "v", "--force"]
    assert str(stored) in fails(capsys, *export, status=1)
    assert [file.read_text() for file in old.parent.iterdir()] == ["precious"]
    shutil.rmtree(copy / "null-1")
    assert "null-1 is missing" in fails(capsys, *export, status=1)


@pytest.mark.parametrize("format", ["quda", "ddalphaamg"])
def test_a_set_up_that_failed_at_any_mass_is_refused(format, failed, tmp_path):
    status, _, err = call("export", failed, tmp_path / "v", "--format", format)
    assert status == 1
    assert "failed its verification, so nothing is exported: verify@2" in err
    assert list(tmp_path.iterdir()) == []


def test_vectors_that_are_not_verified_yet_come_with_a_warning(setup, tmp_path, capsys):
    copy = shutil.copytree(setup, tmp_path / "copy", ignore=shutil.ignore_patterns("verify"))
    [warning] = succeeds(capsys, "export", copy, tmp_path / "v")["warnings"]
    assert "not verified" in warning


def test_bad_arguments(setup, tmp_path, capsys):
    prefix = tmp_path / "v"
    assert "not a set-up folder" in fails(capsys, "export", tmp_path, prefix)
    assert "is a folder" in fails(capsys, "export", setup, tmp_path)
    assert "target 2 is not among" in fails(capsys, "export", setup, prefix, "--target", "2")
    assert "--format ddalphaamg" in fails(capsys, "export", setup, prefix, "--basis", "mrottmann")
    assert list(tmp_path.iterdir()) == []
