"""Nothing is lost unasked."""

import errno
import json
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import h5py
import pytest

import mgsetup
from tests.reference.gauge import random_links
from tests.support.case import (
    ACTION,
    BACKEND,
    LEVELS,
    Case,
    call,
    computed,
    contents,
    finish,
    result_of,
    start,
)


def fail(case, **action):
    """A solve that does not converge would take its thousand iterations."""
    with patch("mgsetup.multigrid.solve.MOST_ITERATIONS", 0):
        case.set(action=action or {"kappa": 0.23, "csw": 4.5}).fails(1)


def solves(folder):
    return result_of("solve", folder)["residual"] < 1e-10


@pytest.mark.parametrize("is_remembered", [True, False], ids=["now", "by version 1"])
def test_clean_keeps_the_last_verified_set_up_until_another_is(case, is_remembered):
    case.run(seed=2)
    older = case.directory("null-0")
    case.run(seed=1)
    last = case.directory("null-0")
    fail(case)
    if not is_remembered:
        (case.folder / "mgsetup.verified.json").unlink()
    assert "it belongs to the last verified set-up" in call("clean", case.folder)[1]
    assert last.exists() and older.exists() != is_remembered
    assert not is_remembered or solves(case.folder / "mgsetup.verified.json")
    assert computed(case.run(action=ACTION)) == []

    case.run(seed=3)
    result_of("clean", case.folder)
    assert not last.exists()
    last = case.directory("null-0")
    fail(case)
    result_of("clean", case.folder, "--force")
    assert not last.exists()


def test_a_failing_run_spares_shared_vectors_that_are_verified(tmp_path):
    (first := Case(tmp_path / "first")).run()
    vectors = {"start_from": str(first.folder), "refresh_steps": 0, "kappa": ACTION["kappa"]}
    (case := Case(tmp_path / "second", vectors=vectors)).run()
    fail(case, kappa=0.23, csw=ACTION["csw"])
    result_of("clean", case.folder)
    assert computed(case.run(action=ACTION)) == []


@pytest.mark.parametrize("linked", ["stage", "key"])
def test_nothing_behind_a_link_is_deleted_or_replaced(tmp_path, linked):
    ours, theirs = (Case(tmp_path / name) for name in ("ours", "theirs"))
    theirs.run()
    shutil.copytree(theirs.folder, ours.folder)
    for name in ("null-0", "coarse-1"):
        link = ours.directory(name) if linked == "key" else ours.directory(name).parent
        shutil.rmtree(link)
        link.symlink_to(theirs.folder / link.relative_to(ours.folder))
    (theirs.directory("null-0") / "null-0.h5.0123456789ab.part").touch()
    before = contents(theirs.folder)

    assert computed(ours.run()) == []
    assert "symbolic link" in call("clean", ours.folder, "--drop", "null", "--force")[1]
    assert "remove the link" in call(*ours.command, "--restore")[2]
    ours.run(seed=2)
    result_of("clean", ours.folder, "--force")
    assert before.items() <= contents(theirs.folder).items()


def test_an_ensemble_leaves_a_linked_configuration_alone(campaign, tmp_path):
    campaign.add(1)
    campaign.run()
    campaign.folder(1).rename(elsewhere := tmp_path / "elsewhere")
    campaign.folder(1).symlink_to(elsewhere)
    before = contents(elsewhere)
    assert "symbolic link" in call("clean", campaign.output, "--drop", "null")[1]
    assert "symbolic link" in campaign.policy(drop=["null"]).run()["log"]
    assert contents(elsewhere) == before


@pytest.mark.parametrize("fate", ["removed", "replaced", "touched"])
def test_the_last_copy_of_the_links_stays(case, fate):
    case.run()
    if fate == "removed":
        case.gauge.unlink()
    elif fate == "replaced":
        case.write_gauge(random_links((4, 4, 4, 8), 2, 0.3))
    else:
        os.utime(case.gauge, (0, 0))
    links, said = (
        case.data_file("gauge"),
        call("clean", case.folder, "--drop", "gauge", "coarse")[1],
    )
    assert links.exists() == ("last copy of the links" in said) == (fate != "touched")
    assert not case.data_file("coarse-0").exists()
    if fate == "replaced":
        case.run()
        assert "last copy of the links" in call("clean", case.folder)[1] and links.exists()
        result_of("clean", case.folder, "--force")
        assert not links.exists()


def test_an_ensembles_drop_keeps_the_last_copy_of_the_links(campaign):
    campaign.add(1, 2)
    campaign.run()
    campaign.gauge(1).unlink()
    assert "last copy of the links" in campaign.policy(drop=["gauge"]).run()["log"]
    assert [path.parts[-4] for path in campaign.output.glob("*/gauge/*/*.h5")] == ["cfg_1"]


def test_stored_links_that_serve_as_the_gauge_file_stay(case):
    case.run()
    case.run(gauge=str(links := case.data_file("gauge")))
    assert "as an input" in call("clean", case.folder, "--force")[1] and links.exists()


def test_no_command_writes_over_its_input_or_into_a_set_up(case, tmp_path):
    case.run()
    (tmp_path / "soft.h5").symlink_to(case.gauge)
    (tmp_path / "hard.h5").hardlink_to(case.gauge)
    before = contents(tmp_path), case.file.read_text()
    for words in [
        *(("convert", case.gauge, tmp_path / name) for name in ("gauge.h5", "soft.h5", "hard.h5")),
        ("convert", tmp_path / "soft.h5", case.gauge),
        ("convert", case.gauge, case.data_file("null-0")),
        ("generate", case.folder / "mgsetup.json"),
        ("report", case.folder, "-o", case.gauge),
        ("report", case.file, "-o", case.file),
        ("scan", case.file, "-o", case.gauge),
    ]:
        status, _, err = call(*words, "--force")
        assert status == 2 and "never replaced" in err, words
    assert (contents(tmp_path), case.file.read_text()) == before


@pytest.mark.parametrize("name", ["mgsetup.json", "mgsetup.status.json", "mgsetup.error.json"])
@pytest.mark.parametrize("text", [json.dumps({"format_version": 1, "theirs": 2}), "not JSON"])
def test_another_programs_file_is_not_replaced(case, name, text):
    case.folder.mkdir()
    (case.folder / name).write_text(text)
    assert f"{name} is not a file of mgsetup's" in case.fails()
    assert {path.name: path.read_text() for path in case.folder.iterdir()} == {name: text}


def test_dropping_frees_a_full_disk(case, monkeypatch):
    case.run()
    vectors, real_open = case.data_file("null-0"), Path.open

    def open_on_a_full_disk(path, mode="r", *arguments, **options):
        if "w" in mode and vectors.exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real_open(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    assert result_of("clean", case.folder, "--drop", "null-0")["bytes"] > 0
    assert not vectors.exists() and case.manifest("null-0")["dropped"]


def test_dropped_fields_come_back(case):
    case.run()
    result_of("clean", case.folder, "--drop", "null-0", "coarse")
    assert "`run --restore`" in case.run()["notes"][-1]
    assert "--restore" in call("solve", case.folder)[2]
    assert "null-0" in computed(result_of(*case.command, "--restore")) and solves(case.folder)
    result_of("clean", case.folder, "--drop", "gauge")
    assert mgsetup.build(case.file, backend=BACKEND).levels == 3


def test_build_says_whose_links_it_uses(case, tmp_path):
    case.run()
    with pytest.warns(UserWarning, match=f"which came from {case.gauge}"):
        mgsetup.build(case.set(gauge=str(tmp_path / "other/gauge.h5")).file, backend=BACKEND)


def test_links_that_a_gauge_file_only_points_to_count_as_its_own(case, tmp_path):
    case.gauge.rename(real := tmp_path / "real.h5")
    with h5py.File(case.gauge, "w") as file:
        file["gauge"] = h5py.ExternalLink("real.h5", "gauge")
    case.run()
    assert "never replaced" in call("convert", case.gauge, real, "--force")[2]
    real.unlink()
    assert "last copy of the links" in call("clean", case.folder, "--drop", "gauge")[1]


def test_imported_vectors_outlast_their_file_a_drop_and_other_settings(case, tmp_path):
    case.run()
    result_of("export", case.folder, tmp_path / "v")
    case.run(level=[LEVELS[0], {**LEVELS[1], "quda_file": "v_level_1_nvec_4"}])
    (tmp_path / "v_level_1_nvec_4").unlink()
    said = call("clean", case.folder, "--drop", "gauge", "null", "transfer")[1]
    assert "kept null-0, null-1" in said and "could not be made again" in said
    restored = computed(result_of(*case.command, "--restore"))
    assert restored == ["gauge", "transfer-0", "transfer-1"] and solves(case.folder)
    imported = case.data_file("null-1")
    case.run(level=LEVELS)
    assert "last copy of its vectors" in call("clean", case.folder)[1] and imported.exists()


def test_bringing_fields_back_on_another_grid_replaces_no_vectors(case):
    case.set(vectors={"kappa": ACTION["kappa"]})
    finish(start(*case.command, "--grid", "1x1x1x2"))
    result_of("clean", case.folder, "--drop", "gauge", "ghost", "transfer")
    vectors = case.manifest("null-0"), case.manifest("null-1")
    fail(case, **{**ACTION, "kappa": 0.2})
    assert (case.manifest("null-0"), case.manifest("null-1")) == vectors
    assert solves(case.folder / "mgsetup.verified.json")


def test_the_verified_links_stand_in_after_a_failed_run_on_others(case, tmp_path):
    case.run()
    case.gauge.rename(tmp_path / "moved.h5")
    case.set(gauge="moved.h5").gauge = tmp_path / "moved.h5"
    case.write_gauge(random_links((4, 4, 4, 8), 2, 0.3))
    fail(case)
    assert result_of("plan", case.folder / "mgsetup.verified.json")["new_disk_bytes"] == 0
    assert computed(case.run(gauge="gauge.h5", action=ACTION)) == []


def test_earlier_links_go_while_their_file_exists(case, tmp_path):
    for number in range(3):
        case.gauge = tmp_path / f"{number}.h5"
        case.write_gauge(random_links((4, 4, 4, 8), number, 0.3))
        case.run(gauge=case.gauge.name)
    assert "kept" not in call("clean", case.folder)[1]
    assert len(list(case.folder.glob("gauge/*"))) == 1
