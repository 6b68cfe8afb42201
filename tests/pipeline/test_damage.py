"""Damaged files, a full disk, a rival run and a diverging iteration."""

import errno
import json
import os

import numpy as np
import pytest

from mgsetup.multigrid import nullspace
from mgsetup.storage.folder import Folder
from tests.support.case import (
    LEVELS,
    STAGES,
    call,
    computed,
    contents,
    flip_bit,
    result_of,
    stages_from,
)

DAMAGES = {
    "flipped bit": flip_bit,
    "flipped header bit": lambda path: flip_bit(path, 100),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize(
    ("name", "damage"),
    [(name, "flipped bit") for name in STAGES] + [("null-0", kind) for kind in list(DAMAGES)[1:]],
)
def test_verify_names_damage_and_run_mends_from_there(case, name, damage):
    case.run()
    sound, path = contents(case.folder), case.data_file(name)
    DAMAGES[damage](path)
    status, out, err = call("verify", case.folder, "--json")
    assert (status, json.loads(out)["ok"]) == (1, False)
    assert str(path) in err.splitlines()[-1]
    assert computed(case.run()) == stages_from(name)
    assert contents(case.folder) == sound


@pytest.mark.parametrize("position", [100, 50_000])
def test_solve_refuses_a_damaged_field(case, position):
    case.run()
    flip_bit(case.data_file("coarse-0"), position)
    status, _, err = call("solve", case.folder)
    assert status == 1
    assert str(case.data_file("coarse-0")) in err


def test_a_damaged_manifest_or_record_is_mended(case):
    case.run()
    (case.directory("coarse-1") / "manifest.json").write_text("")
    (case.folder / "mgsetup.json").write_text("{")
    assert call("verify", case.folder)[0] == 1
    assert computed(case.run()) == ["coarse-1", "verify"]


def test_a_full_disk_leaves_earlier_stages_whole(case, monkeypatch):
    write, room = os.pwrite, 450_000

    def limited(descriptor, data, offset):
        nonlocal room
        if not room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        count = write(descriptor, data[:room], offset)
        room -= count
        return count

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", limited)
        message = case.fails(status=1)
    assert "null-0" in message
    assert "No space left on device" in message
    assert not list(case.folder.rglob("*.part"))
    assert computed(case.run()) == stages_from("null-0")


def test_a_second_run_on_a_busy_folder_is_turned_away(case):
    case.run()
    record = (case.folder / "mgsetup.json").read_bytes()
    with Folder(case.folder).locked():
        assert "another run is using" in case.set(seed=5).fails(status=1)
    assert (case.folder / "mgsetup.json").read_bytes() == record


FROM_NOISE = [LEVELS[0], {**LEVELS[1], "vectors": 5}]
"""Level 1 has too many vectors to start from the images of level 0's."""


def poison_noise(monkeypatch, keys):
    """Makes the noise of these streams NaN."""
    noise = nullspace.noise

    def poisoned(lattice, sites, components, vectors, precision, key, *rest):
        field = noise(lattice, sites, components, vectors, precision, key, *rest)
        if keys(key, components):
            lattice.backend.combine(field, np.full((1, field.vectors), np.nan, complex), [field])
        return field

    monkeypatch.setattr(nullspace, "noise", poisoned)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", ["filter", "cg", "bicgstab"])
def test_a_diverging_solve_is_retried_with_a_recorded_seed(case, monkeypatch, method):
    seen = []

    def first_on_level_1(key, components):
        seen.extend([key] * (components != 12))
        return seen[:1] == [key]

    poison_noise(monkeypatch, first_on_level_1)
    case.run(method=method, seed=7, level=FROM_NOISE)
    fine, coarse = case.manifest("null-0"), case.manifest("null-1")
    assert (fine["seed"], fine["diagnostics"]["failed_seeds"]) == (7, [])
    assert (coarse["seed"], coarse["diagnostics"]["failed_seeds"]) == (1_000_010, [7])
    assert np.isfinite(case.array("null-1", "vectors")).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_solve_that_always_diverges_is_never_committed(case, monkeypatch):
    with monkeypatch.context() as patch:
        poison_noise(patch, lambda key, components: components != 12)
        assert "null-1" in case.set(level=FROM_NOISE).fails(status=1)
    assert not (case.folder / "null-1").exists()
    assert computed(case.run()) == stages_from("null-1")


def test_a_failed_check_fails_the_run_and_is_not_reused(case, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("mgsetup.multigrid.verify.ORTHONORMALITY_TOLERANCE", 1e-12)
        assert "P†P = 1" in case.fails(status=1)
    assert not all(check["passed"] for check in case.manifest("verify")["diagnostics"]["checks"])
    assert call("verify", case.folder)[0] == 1
    assert computed(case.run()) == ["verify"]
    assert result_of("verify", case.folder)["ok"]
