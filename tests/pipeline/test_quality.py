"""Verified means usable."""

import json

import numpy as np
import pytest

import mgsetup
from mgsetup.errors import InputError
from tests.reference.gauge import gaussian, random_links, random_transform, transform_links
from tests.support.case import BACKEND, Case, call, computed, finish, result_of, start

DIMS = (4, 4, 4, 8)
ACTION = {"kappa": 0.145, "time_boundary": "periodic"}
LIGHT = {"action": ACTION, "level": [{"block": [2, 2, 2, 2], "vectors": 12}]}


def iterations(case):
    return case.manifest("verify")["diagnostics"]["iterations"]


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    (case := Case(tmp_path_factory.mktemp("fresh"), **LIGHT)).run()
    return case


@pytest.fixture
def unrelated(tmp_path, fresh):
    """The same physics in another gauge, so fresh vectors do as well, and the other's are noise."""
    case = Case(tmp_path, **LIGHT, vectors={"start_from": str(fresh.folder), "refresh_steps": 0})
    case.write_gauge(transform_links(fresh.links, random_transform(DIMS, 7)))
    return case


@pytest.mark.parametrize("settings", [{}, {"effort": 1.1}], ids=["like the other", "unlike it"])
def test_vectors_that_have_gone_bad_are_repaired(unrelated, fresh, settings):
    notes = "\n".join(unrelated.run(**settings)["notes"])
    assert "refreshing them" in notes and "warning" not in notes
    assert iterations(unrelated) <= 1.5 * iterations(fresh)
    assert computed(unrelated.run()) == [] and call("verify", unrelated.folder)[0] == 0


def test_they_are_made_anew_where_refreshing_fails(unrelated, fresh, monkeypatch):
    monkeypatch.setattr("mgsetup.stages.null.FURTHER_STEPS", 1)
    assert "making them anew" in unrelated.run()["notes"][-1]
    assert iterations(unrelated) <= 1.5 * iterations(fresh)


def test_ranks_and_memory_alone_repair_too(unrelated, fresh):
    result = json.loads(finish(start(*unrelated.command, "--grid", "1x1x1x2", "--json"))[0])
    assert "refreshing them" in "".join(result["notes"])
    assert iterations(unrelated) <= 1.5 * iterations(fresh)
    settings = {**LIGHT, "effort": 1.1, "vectors": unrelated.settings["vectors"]}
    assert mgsetup.build(settings, gauge=unrelated.links, backend=BACKEND).levels == 2


def test_where_the_settings_forbid_that_everything_warns(unrelated, fresh):
    [warning] = unrelated.run(vectors={**unrelated.settings["vectors"], "repair": False})["notes"]
    assert iterations(unrelated) > 1.5 * iterations(fresh)
    assert warning.startswith(f"warning: verify takes {iterations(unrelated)} iterations, where")
    assert unrelated.run()["notes"] == [warning]
    for command in ("verify", "inspect"):
        status, out, _ = call(command, unrelated.folder)
        assert status == 0 and warning in out
    with pytest.warns(UserWarning, match="these are poor"):
        mgsetup.build(unrelated.file, backend=BACKEND)


def test_imported_vectors_of_another_field_get_a_warning(unrelated, fresh, tmp_path):
    result_of("export", fresh.folder, tmp_path / "v")
    level = [{**LIGHT["level"][0], "quda_file": "v_level_0_nvec_12"}]
    assert "these are poor" in unrelated.run(vectors=None, level=level)["notes"][-1]
    assert "these are poor" in result_of("export", unrelated.folder, tmp_path / "w")["warnings"][0]
    assert "never replaced" in call("export", unrelated.folder, tmp_path / "v", "--force")[2]


def test_good_vectors_are_left_alone(tmp_path, fresh):
    case = Case(tmp_path, **LIGHT, vectors={"start_from": str(fresh.folder), "refresh_steps": 0})
    assert case.run(action={**ACTION, "kappa": 0.144})["notes"] == []
    np.testing.assert_allclose(case.vectors(), fresh.vectors(), atol=1e-7)


def test_a_slow_hierarchy_of_fresh_vectors_is_named_in_a_pass(campaign):
    campaign.add(1)
    campaign.set(action=ACTION, level=[{"block": [4, 4, 4, 4], "vectors": 1}], effort=-4)
    assert "so the hierarchy is poor" in campaign.run()["log"]
    assert "so the hierarchy is poor" in campaign.members()["cfg_1"].message


@pytest.mark.parametrize("sizes", [[1e-170], [1e170, 1, 0, 1e-170, 1e-300]], ids=str)
def test_a_source_may_have_any_size(fresh, sizes):
    multigrid = mgsetup.load(fresh.folder, backend=BACKEND)
    source = gaussian(multigrid.shape(), 1)
    unit = multigrid.solve(source)
    for size, found in zip(sizes, multigrid.solve(np.multiply.outer(sizes, source)), strict=True):
        np.testing.assert_allclose(found / (size or 1), unit * bool(size), atol=1e-7)


def test_single_precision_scales_what_it_can_hold_and_refuses_the_rest(fresh):
    multigrid = mgsetup.load(fresh.folder, backend=BACKEND)
    source = gaussian(multigrid.shape(), 1)
    for size in (2.0**-90, 2.0**90):
        np.testing.assert_array_equal(
            multigrid.cycle(size * source) / size, multigrid.cycle(source)
        )
    with pytest.raises(InputError, match="single precision"):
        multigrid.restrict(1e-170 * source)


def test_the_residual_on_the_progress_line_never_starts_again(tmp_path, monkeypatch):
    case, lines = Case(tmp_path, (4, 4, 8, 8), level=[{"block": [4] * 4, "vectors": 4}]), []
    monkeypatch.setattr(
        "mgsetup.workspace.progress.Reporter.progress", lambda *given: lines.append(given[-1])
    )
    case.run()
    residuals = [float(line.split("residual ")[1]) for line in lines if "residual" in line]
    assert residuals == sorted(residuals, reverse=True) and "coarse correction 1" in lines[-1]


def test_the_count_of_a_harder_field_does_not_excuse_its_vectors(tmp_path):
    hard = Case(tmp_path / "hard", **{**LIGHT, "action": {**ACTION, "kappa": 0.158}})
    hard.run()
    cases = [Case(tmp_path / name, **hard.settings) for name in ("reused", "fresh")]
    for case in cases:
        case.write_gauge(random_links(DIMS, 2, 0.45))
    cases[0].run(vectors={"start_from": str(hard.folder), "refresh_steps": 0})
    cases[1].run()
    fresh = cases[0].manifest("verify")["diagnostics"]["fresh_iterations"]
    assert fresh <= iterations(cases[1]) < iterations(hard)
    assert iterations(cases[0]) <= 1.5 * iterations(cases[1])


def test_a_list_of_masses_on_smeared_links_is_repaired_and_judged_for_each(tmp_path):
    action = {**ACTION, "kappa": [0.13, 0.134], "stout_steps": 1, "stout_weight": 0.1}
    first = Case(tmp_path / "first", **{**LIGHT, "action": action})
    first.run()
    vectors = {"start_from": str(first.folder), "refresh_steps": 0}
    case = Case(tmp_path / "second", **first.settings, effort=1.1, vectors=vectors)
    case.write_gauge(transform_links(first.links, random_transform(DIMS, 7)))
    assert "refreshing them" in case.run()["notes"][0]
    for name in ("verify", "verify@2"):
        found, fresh = (each.manifest(name)["diagnostics"]["iterations"] for each in (case, first))
        assert found <= 1.5 * fresh
    assert call("verify", case.folder)[0] == 0
