"""What a second run reuses, and what it does not."""

import shutil
from unittest.mock import DEFAULT, Mock

import h5py
import numpy as np
import pytest

from mgsetup.errors import DivergenceError
from mgsetup.multigrid.nullspace import null_space
from mgsetup.stages import null as null_stage
from tests.reference.gauge import random_links
from tests.support.case import (
    ACTION,
    LEVELS,
    STAGES,
    Case,
    call,
    computed,
    contents,
    result_of,
    stages_from,
)

COARSENING = ["coarse-0", "coarse-1", "verify"]


def levels(number, **changes):
    return [{**level, **changes} if n == number else level for n, level in enumerate(LEVELS)]


def test_a_second_run_reuses_every_stage(case):
    assert computed(case.run()) == STAGES
    before = contents(case.folder)
    assert [stage["status"] for stage in case.run()["stages"]] == ["reused"] * len(STAGES)
    assert contents(case.folder) == before


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"level": levels(1, vectors=6)}, stages_from("null-1")),
        ({"level": levels(1, block=[2, 1, 1, 2])}, stages_from("transfer-1")),
        ({"level": levels(0, block=[2, 2, 2, 1])}, stages_from("transfer-0")),
        ({"level": levels(0, effort=0)}, stages_from("null-0")),
        ({"level": LEVELS[:1]}, ["verify"]),
        ({"coarsening": "direct"}, stages_from("coarse-0")),
        ({"seed": 2}, stages_from("null-0")),
        ({"action": {**ACTION, "kappa": 0.12}}, stages_from("null-0")),
        ({"action": {**ACTION, "kappa": 0.12}, "vectors": {"kappa": 0.13}}, COARSENING),
        ({"action": {**ACTION, "mu": 0.02}, "vectors": {"mu": 0}}, COARSENING),
        ({"action": {**ACTION, "kappa": [0.13, 0.12]}}, [f"{name}@2" for name in COARSENING]),
        ({"action": {**ACTION, "stout_steps": 1, "stout_weight": 0.1}}, ["smear", *STAGES[1:]]),
        ({"action": {**ACTION, "mu": -0.0, "boundary_angles": [0, 0, 0, 1]}}, []),
        ({"batch": 2, "force_partition": "t", "checkpoint_seconds": 5, "tolerance": 5e-6}, []),
    ],
    ids=str,
)
def test_a_change_recomputes_only_what_depends_on_it_and_destroys_nothing(case, change, expected):
    original = dict(case.settings)
    case.run()
    planned = result_of("plan", case.set(**change).file)["stages"]
    assert [stage["name"] for stage in planned if stage["status"] != "reused"] == expected
    assert computed(case.run()) == expected
    assert result_of("verify", case.folder)["ok"]
    case.settings = original
    assert computed(case.run()) == []


def test_the_sign_of_mu_and_a_mu_factor_change_only_the_coarse_operators(case):
    case.run(action={**ACTION, "mu": 0.05})
    assert computed(case.run(action={**ACTION, "mu": -0.05})) == COARSENING
    assert computed(case.run(level=levels(1, mu_factor=3))) == ["coarse-1", "verify"]


def test_pinned_vectors_are_the_same_whichever_mass_is_the_target(tmp_path):
    own = Case(tmp_path / "own")
    other = Case(tmp_path / "other", action={**ACTION, "kappa": 0.11}, vectors={"kappa": 0.13})
    own.run()
    other.run()
    assert own.data_file("null-1").read_bytes() == other.data_file("null-1").read_bytes()


def test_each_of_a_list_of_masses_solves_as_it_does_alone(tmp_path):
    listed = Case(tmp_path / "list", action={**ACTION, "kappa": [0.11, 0.13]})
    listed.run()
    for number, kappa in enumerate([0.11, 0.13], 1):
        alone = Case(tmp_path / str(number), action={**ACTION, "kappa": kappa})
        alone.run()
        found = result_of("solve", listed.folder, "--source", "point", "--target", number)
        expected = result_of("solve", alone.folder, "--source", "point")
        np.testing.assert_allclose(found["pion"], expected["pion"], rtol=1e-8)
    assert call("solve", listed.folder, "--target", 3)[0] == 2


def test_the_gauge_key_follows_content_not_name(case):
    case.run()
    shutil.copy(case.gauge, case.gauge.with_name("renamed.h5"))
    assert computed(case.run(gauge="renamed.h5")) == []
    case.write_gauge(random_links((4, 4, 4, 8), 2, 0.3))
    assert computed(case.run(gauge="gauge.h5")) == STAGES


@pytest.mark.parametrize("virtual", [False, True])
def test_the_gauge_key_follows_links_that_lie_in_another_file(case, virtual):
    with h5py.File(case.gauge.with_name("index.h5"), "w") as file:
        if virtual:
            layout = h5py.VirtualLayout(case.links.shape, complex)
            layout[...] = h5py.VirtualSource("gauge.h5", "gauge", case.links.shape)
            file.create_virtual_dataset("gauge", layout)
        else:
            file["gauge"] = h5py.ExternalLink("gauge.h5", "gauge")
    case.run(gauge="index.h5")
    assert computed(case.run()) == []
    case.write_gauge(random_links((4, 4, 4, 8), 2, 0.3))
    assert computed(case.run()) == STAGES


def test_a_folder_works_when_moved_and_without_its_source(case):
    case.run()
    pion = result_of("solve", case.folder, "--source", "point")["pion"]
    case.gauge.unlink()
    case.folder.rename(case.folder.with_name("moved"))
    result = case.run(output="moved", level=levels(1, vectors=6))
    assert computed(result) == stages_from("null-1")
    assert any("is gone" in note for note in result["notes"])
    [note] = case.run(gauge="elsewhere/gauge.h5")["notes"]
    assert note.endswith(f"which came from {case.gauge}")
    assert "other.h5" in case.set(gauge="other.h5").fails()
    case.file.unlink()
    assert computed(result_of("run", case.folder, "--no-prefect")) == []
    found = result_of("solve", case.folder, "--source", "point")["pion"]
    np.testing.assert_allclose(found, pion, rtol=1e-8)


def test_stages_made_from_other_bits_under_the_same_key_are_not_reused(case, monkeypatch):
    case.run()
    path = case.data_file("null-0")
    first = path.read_bytes()
    shutil.rmtree(path.parent)
    # A solve that diverges once is retried with another seed, which is in no key.
    diverging_once = Mock(wraps=null_space, side_effect=[DivergenceError(), DEFAULT])
    monkeypatch.setattr(null_stage, "null_space", diverging_once)
    case.run(level=[{**LEVELS[0], "block": [2, 2, 2, 1]}])
    monkeypatch.setattr(null_stage, "null_space", null_space)
    assert path.read_bytes() != first
    assert computed(case.run(level=LEVELS)) == stages_from("transfer-0")


def test_refreshing_another_set_ups_vectors_beats_as_many_steps_from_noise(tmp_path):
    first = Case(tmp_path / "first")
    first.run()
    action, start = (
        {**ACTION, "kappa": 0.131},
        {"start_from": str(first.folder), "refresh_steps": 3},
    )
    refreshed = Case(tmp_path / "refreshed", action=action, vectors=start)
    cold = Case(tmp_path / "cold", action=action, max_iterations=3)
    refreshed.run()
    cold.run()
    found, other = (each.manifest("null-0")["diagnostics"] for each in (refreshed, cold))
    assert found["iterations"] == other["iterations"] == 3
    assert max(found["residual_ratios"]) < 0.9 * min(other["residual_ratios"])

    refreshed.run(vectors={**start, "refresh_steps": 0})
    assert refreshed.data_file("null-1").read_bytes() == first.data_file("null-1").read_bytes()
    assert "has 4 vectors" in refreshed.set(level=levels(0, vectors=5)).fails()
    result_of("clean", first.folder, "--drop", "null")
    assert computed(refreshed.run(level=LEVELS)) == []
    assert "were dropped" in Case(tmp_path / "late", vectors=start).fails()
    shutil.rmtree(first.folder)
    assert computed(refreshed.run()) == []


def test_exported_vectors_import_as_the_same_hierarchy(case, tmp_path):
    case.run()
    result_of("export", case.folder, tmp_path / "v", "--format", "quda")
    files = [str(tmp_path / f"v_level_{number}_nvec_4") for number in (0, 1)]
    listed = [
        {"block": level["block"], "quda_file": f} for level, f in zip(LEVELS, files, strict=True)
    ]
    imported = Case(tmp_path / "imported", level=listed)
    imported.run()
    assert imported.data_file("coarse-1").read_bytes() == case.data_file("coarse-1").read_bytes()
    assert "holds 4 vectors" in imported.set(level=[{**listed[0], "vectors": 6}]).fails()
    assert "8 components on 2x2x2x4" in imported.set(level=listed[1:]).fails()


def test_clean_removes_only_earlier_settings(case):
    case.run()
    old = case.directory("null-1")
    (old / "notes.txt").touch()
    case.run(level=levels(1, vectors=6))
    before = contents(case.folder)
    shown = result_of("clean", case.folder, "--dry-run")
    assert contents(case.folder) == before
    size = sum(path.stat().st_size for path in case.folder.rglob("*") if path.is_file())
    assert result_of("clean", case.folder)["items"] == shown["items"]
    left = sum(path.stat().st_size for path in case.folder.rglob("*") if path.is_file())
    assert size - left == shown["bytes"] > 0
    assert [path.name for path in old.iterdir()] == ["notes.txt"]
    assert computed(case.run()) == []


def test_dropped_fields_count_as_done_until_they_are_needed(case):
    case.run()
    result_of("clean", case.folder, "--drop", "coarse")
    assert not case.data_file("coarse-0").exists()
    assert computed(case.run()) == []
    assert result_of("solve", case.folder)["residual"] < 1e-10
    assert computed(case.run(level=levels(1, vectors=6))) == stages_from("coarse-0")
    result_of("clean", case.folder, "--drop", "null-0")
    status, _, err = call("solve", case.folder)
    assert status == 1
    assert "dropped" in err
    assert call("clean", case.folder, "--drop", "nul")[0] == 2
