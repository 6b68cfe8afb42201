"""The folders and the interface of ac2872a, as `record.py` stored them."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import mgsetup
from tests.released import interface
from tests.support.case import computed, contents, result_of, stages_from

RELEASED = json.loads(Path(__file__).with_name("v1.json").read_text())
FINISHED = ["twisted", "ranks", "every-setting"]


@pytest.fixture(autouse=True)
def released_folders(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("v1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def keys_in(folder):
    stages = json.loads(Path(folder, "mgsetup.json").read_text())["stages"]
    return [(each["name"], each["key"], each["inputs"], each["settings"]) for each in stages]


@pytest.mark.parametrize("solve", RELEASED["pions"])
def test_a_folder_verifies_and_gives_the_same_correlator(solve):
    folder, *flags = solve.split()
    assert result_of("verify", folder)["ok"]
    assert result_of("inspect", folder)["state"] == "verified"
    pion = result_of("solve", folder, *flags, "--source", "point")["pion"]
    np.testing.assert_allclose(pion, RELEASED["pions"][solve], rtol=1e-8)


@pytest.mark.parametrize("given", ["{}.toml", "{}"])
@pytest.mark.parametrize("name", FINISHED)
def test_a_folder_is_reused_under_the_same_keys(name, given):
    keys, files = keys_in(name), contents(Path(name))
    assert computed(result_of("run", given.format(name), "--no-prefect")) == []
    assert keys_in(name) == keys
    assert files.items() <= contents(Path(name)).items()


def test_a_part_way_checkpoint_resumes():
    result = result_of("run", "part-way.toml", "--no-prefect")
    assert computed(result) == stages_from("null-0")
    assert any("null-0 continues after step" in note for note in result["notes"])
    pion = result_of("solve", "part-way", "--source", "point")["pion"]
    np.testing.assert_allclose(pion, RELEASED["pions"]["ranks"], rtol=1e-8)


def test_an_ensemble_with_dropped_fields_stays_done():
    files = contents(Path("ensemble"))
    assert result_of("inspect", "ensemble")["counts"] == {"done": 2}
    assert result_of("verify", "ensemble/cfg_1")["ok"]
    result = result_of("ensemble", "ensemble.toml", "--no-prefect")
    assert [each["state"] for each in result["configurations"]] == ["done", "done"]
    stored = {name: data for name, data in contents(Path("ensemble")).items() if data}
    assert stored == {name: data for name, data in files.items() if data}


def test_a_folder_opens_in_python():
    multigrid = mgsetup.load("twisted", target=2)
    assert (multigrid.levels, multigrid.kappa) == (3, 0.12)
    assert [multigrid.shape(level) for level in (0, 2)] == [(4, 2, 2, 4, 4, 3), (2, 1, 1, 2, 2, 2)]
    assert issubclass(mgsetup.InputError, ValueError)
    assert issubclass(mgsetup.ComputationError, RuntimeError)


@pytest.mark.parametrize("name", RELEASED["exports"])
def test_an_export_still_warns_of_what_its_client_cannot_know(name):
    assert set(RELEASED["exports"][name]) <= set(result_of("export", name, "v")["warnings"])


@pytest.mark.parametrize("part", ["flags", "json_keys"])
def test_nothing_that_a_script_may_use_is_gone(part):
    now = getattr(interface, part)()
    gone = {name: set(had) - set(now.get(name, ())) for name, had in RELEASED[part].items()}
    assert {name: lost for name, lost in gone.items() if lost} == {}


def test_every_call_of_a_public_function_still_binds():
    now = interface.signatures()
    for name, had in RELEASED["signatures"].items():
        positional = [each for each in had if each[1] != "KEYWORD_ONLY"]
        assert now[name][: len(positional)] == positional
        assert all(each in now[name] for each in had)
        assert not [each for each in now[name] if each not in had and "_empty" in each[2]]
