"""The fine vectors are stored on one parity, and whatever reads them gets both."""

import errno
import json
import shutil

import h5py
import numpy as np
import pytest

import mgsetup
from mgsetup.ensemble.settings import load_ensemble
from mgsetup.lattice.field import to_array
from mgsetup.lattice.geometry import Lattice
from mgsetup.parallel.comm import SingleRank
from mgsetup.pipeline.loading import open_workspace
from mgsetup.storage.folder import Folder
from mgsetup.workspace.parities import can_split, parity_slabs, read_parities
from mgsetup.workspace.record import checkpoint_of, read_record
from tests.conftest import backend_named
from tests.support.case import ACTION, BACKEND, LEVELS, Case, call, computed, contents, result_of

QUICK = {"level": LEVELS[:1], "max_iterations": 6}
TWISTED = {"kappa": [0.11, 0.12], "csw": 1.0, "mu": -0.05, "rho": 0.1, "parity": "odd"}
TWISTED |= {"boundary_angles": [0.2, 0, 0, 1], "stout_steps": 1, "stout_weight": 0.1}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    case = Case(tmp_path_factory.mktemp("parities"), (6, 4, 4, 8), **QUICK)
    case.run()
    return case


@pytest.fixture
def copied(made, tmp_path):
    case = Case(tmp_path, (6, 4, 4, 8), **QUICK)
    shutil.copytree(made.folder, case.folder)
    return case


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-5 * abs(expected).max())


def versions(case, name):
    with h5py.File(case.data_file(name)) as file:
        return case.manifest(name)["format_version"], file.attrs["format_version"]


@pytest.mark.parametrize("action", [ACTION, TWISTED])
def test_the_other_parity_comes_back_in_thin_windows_and_on_the_device(case, action, monkeypatch):
    monkeypatch.setattr("mgsetup.workspace.rebuilding.WINDOW_SITES", 1)
    case.run(action=action, both_parities=True, **QUICK)
    whole, key = case.array("null-0", "vectors"), case.manifest("null-0")["key"]
    assert versions(case, "null-0") == (1, 1)
    case.run(both_parities=None, output="half")
    assert (versions(case, "null-0"), versions(case, "coarse-0")) == ((2, 2), (1, 1))
    parity = action.get("parity", "even")
    assert [*case.manifest("null-0")["arrays"], case.manifest("null-0")["key"]] == [
        f"vectors_{parity}",
        key,
    ]
    kept = np.indices(whole.shape[:4]).sum(axis=0) % 2 == (parity == "odd")
    half = case.array("null-0", f"vectors_{parity}")
    np.testing.assert_array_equal(half, whole[kept].reshape(8, 4, 4, 2, 4, 12))
    assert_close(case.vectors(), whole)
    work = open_workspace(case.folder, backend_named(BACKEND))
    first = work.operator(0, work.action.targets[0])
    loaded = to_array(work.lattice(), work.stored_vectors(0))
    assert_close(work.lattice().backend.to_host(loaded), whole)
    assert work.operator(0, work.action.targets[0]) is first


def test_a_run_from_stored_vectors_stores_the_same_bytes(copied, made):
    shutil.rmtree(copied.folder / "transfer-0")
    shutil.rmtree(copied.folder / "coarse-0")
    assert computed(copied.run())[0] == "transfer-0"
    assert contents(copied.folder) == contents(made.folder)


class OneOfTwo(SingleRank):
    size = 2

    def __init__(self, rank):
        self.rank = rank


@pytest.mark.parametrize("rank", [0, 1])
def test_ranks_that_share_pairs_of_sites_read_them_and_write_both_parities(made, backend, rank):
    folder = Folder(made.folder)
    stored = checkpoint_of(folder, read_record(folder).find("null"))
    lattice = Lattice((6, 4, 4, 8), backend, OneOfTwo(rank), (2, 1, 1, 1))
    found = backend.to_host(to_array(lattice, read_parities(stored, lattice)))
    even = np.indices((8, 4, 4, 6, 1, 1)).sum(axis=0) % 2 == 0
    np.testing.assert_array_equal(found, (made.vectors() * even)[:, :, :, 3 * rank :][:, :, :, :3])
    assert not can_split(lattice)
    whole = Lattice((6, 4, 4, 8), backend)
    [slab] = parity_slabs(whole, read_parities(stored, whole), 0).values()
    np.testing.assert_array_equal(
        np.concatenate(list(slab.chunks)), made.array("null-0", "vectors_even")
    )


@pytest.mark.parametrize(("parity", "steps"), [("even", 0), ("even", 2), ("odd", 2)])
def test_a_start_from_one_parity_is_as_good_as_from_both(made, copied, tmp_path, parity, steps):
    result_of("clean", copied.folder, "--drop", "gauge")
    found = []
    for start in (made, copied):
        vectors = {"start_from": str(start.folder), "refresh_steps": steps, "repair": False}
        case = Case(tmp_path / str(len(found)), (6, 4, 4, 8), vectors=vectors, **QUICK)
        case.run(action={"kappa": 0.1, "parity": parity})
        assert ("vectors" in case.manifest("null-0")["arrays"]) == (steps == 0)
        found.append(case.vectors())
    assert_close(*found)


def test_dropping_the_links_stores_the_other_parity_first(copied, made):
    foreseen = result_of("clean", copied.folder, "--drop", "gauge", "--dry-run")
    assert contents(copied.folder) == contents(made.folder)
    freed = result_of("clean", copied.folder, "--drop", "gauge")
    sizes = [sum(map(len, filter(None, contents(c.folder).values()))) for c in (made, copied)]
    assert foreseen["bytes"] == freed["bytes"] == sizes[0] - sizes[1]
    assert not copied.data_file("gauge").exists()
    np.testing.assert_array_equal(copied.vectors(), made.vectors())
    assert result_of("verify", copied.folder)["ok"] and computed(copied.run()) == []
    assert computed(result_of(*copied.command, "--restore")) == ["gauge"]
    assert result_of("verify", copied.folder)["ok"]


def test_links_that_go_with_the_vectors_add_nothing(copied):
    freed = result_of("clean", copied.folder, "--drop", "gauge", "null")
    assert [each["reason"] for each in freed["items"]] == ["fields dropped"] * 2


def test_the_links_stay_if_the_disk_has_no_room_for_the_other_parity(copied, made, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.pwrite", full)
    status, said, _ = call("clean", copied.folder, "--drop", "gauge")
    assert status == 0 and "kept gauge" in said and "full disk" in said
    assert contents(copied.folder) == contents(made.folder)


def test_an_update_before_any_solve_rebuilds_from_the_old_operator(made):
    reused, loaded = (
        mgsetup.build(made.file, backend=BACKEND),
        mgsetup.load(made.folder, backend=BACKEND),
    )
    source = np.ones(loaded.shape(), complex)
    for each in (reused, loaded):
        each.update(action={"kappa": 0.05})
    np.testing.assert_array_equal(reused.restrict(source), loaded.restrict(source))


@pytest.mark.parametrize(("drop", "both"), [(["gauge"], True), (["coarse"], False)])
def test_an_ensemble_that_drops_its_links_stores_both_from_the_start(tmp_path, drop, both):
    text = f'gauge = "cfg_*"\n[action]\nkappa = 0.1\n[ensemble]\ndrop = {json.dumps(drop)}\n'
    (tmp_path / "ensemble.toml").write_text(text)
    assert load_ensemble(tmp_path / "ensemble.toml").shared.both_parities == both
