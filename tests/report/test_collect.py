import json
import os
import resource
import shutil
import tracemalloc

import h5py
import numpy as np
import pytest

from mgsetup.storage.folder import Folder
from mgsetup.storage.formats.collected import Labelled, collecting
from tests.reference.gauge import random_links
from tests.report.measured import HADRONS, KAPPAS, NOISE
from tests.support.case import call, flip_bit, result_of

FRONT = ["configuration", "target", "source"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new" / "out.h5"


def labels(dataset):
    """By the name of each axis, from its dimension scale."""
    scales = [dimension[0] for dimension in dataset.dims]
    return {
        scale.name.rpartition("/")[2]: list(scale.asstr() if scale.dtype == object else scale)
        for scale in scales
    }


def refusal(*arguments, status):
    found, _, err = call("collect", *arguments)
    assert found == status, err
    return err


def result_file(folder):
    [file] = folder.glob(f"measure-h/{'?' * 16}/*.h5")
    return file


def test_a_set_up_is_labelled_in_the_order_of_its_lists(measured, out):
    result = result_of("collect", measured.file, out)
    assert (result["configurations"], result["missing"]) == (["out"], {})
    assert result["datasets"]["hadrons/nucleon"] == [1, 3, 2, 2, 8]
    with h5py.File(out) as file:
        assert (file.attrs["format_version"], list(file.attrs["dims"])) == (1, [4, 4, 4, 8])
        group, noise = file["hadrons"], file[NOISE["name"]]
        assert list(labels(group["gammaX"]).items()) == [
            *zip(FRONT, [["out"], [1, 2, 3], [1, 2]], strict=True),
            ("momentum", ["1,0,-1", "0,0,0"]),
            ("t", list(range(8))),
        ]
        assert list(group["kappa"]) == KAPPAS
        assert json.loads(group.attrs["settings"])["momenta"] == HADRONS["momenta"]
        assert group["position"][0].tolist() == [HADRONS["positions"]] * 3
        assert 0 < group["residual"][()].min() <= group["residual"][()].max() <= 1e-8
        assert group["nucleon"].dtype == np.complex128
        for target, suffix in enumerate(["", "@2", "@3"]):
            for name in (*HADRONS["correlators"], "iterations"):
                stored = measured.array(f"measure-hadrons{suffix}", name)
                np.testing.assert_array_equal(group[name][0, target], stored)
        assert list(labels(noise["function_norms"]))[:3] == FRONT
        np.testing.assert_allclose(
            noise["function_norms"][()].sum(axis=(3, 4)), noise["gamma5"][()].sum(axis=(3, 4))
        )


@pytest.mark.parametrize("path", ["file", "output"])
def test_an_ensemble_has_no_row_for_what_is_missing(campaign, out, path):
    status, text, _ = call("collect", getattr(campaign, path), out)
    assert status == 0
    assert "missing cfg_7: failed: " in text
    assert "with 4 of 5 configurations" in text
    with h5py.File(out) as file:
        assert list(json.loads(file.attrs["missing"])) == ["cfg_7"]
        assert labels(file["h/gamma5"])["configuration"] == [f"cfg_{n}" for n in range(8, 12)]
        for row, number in enumerate(range(8, 12)):
            with h5py.File(result_file(campaign.folder(number))) as stored:
                for name in ("gamma5", "position"):
                    np.testing.assert_array_equal(file["h"][name][row, 0], stored[name])


def test_each_cause_of_absence_is_named(campaign, out):
    flip_bit(result_file(campaign.folder(8)))
    with h5py.File(campaign.gauge(9), "r+") as file:
        file["gauge"][...] = random_links((4, 4, 4, 8), 99, 0.3)
    shutil.rmtree(result_file(campaign.folder(10)).parent)
    campaign.add(12)
    result = result_of("collect", campaign.file, out)
    assert result["configurations"] == ["cfg_11"]
    assert str(result_file(campaign.folder(8))) in result["missing"]["cfg_8"]
    assert "is not the gauge field that was measured" in result["missing"]["cfg_9"]
    assert result["missing"]["cfg_10"] == "measure-h is partial: 2 of 2 sources are stored"
    assert result["missing"]["cfg_12"] == "it has not been run"


def test_results_outlive_gauge_files_and_vectors_but_not_the_pattern(campaign, out):
    campaign.gauge(10).unlink()
    os.utime(campaign.gauge(11), (1, 1))
    campaign.set(gauge="cfgs/cfg_{9..11}.h5", seed=5, level=[{"vectors": 8}])
    with Folder(campaign.folder(9)).locked():
        result = result_of("collect", campaign.file, out)
    assert (result["configurations"], result["missing"]) == (["cfg_9", "cfg_10", "cfg_11"], {})
    shutil.rmtree(campaign.gauges)
    assert "cfg_11" in result_of("collect", campaign.file, out)["configurations"]


def test_results_of_other_settings_are_not_taken(copy, out):
    copy.set(measure=[HADRONS | {"tolerance": 1e-9}, NOISE])
    assert "tolerance changed from 1e-08 to 1e-09" in refusal(copy.file, out, status=1)
    assert list(out.parent.iterdir()) == []
    result_of("collect", copy.folder, out)
    before = out.read_bytes()
    with (copy.file.parent / "mine.py").open("a") as function:
        function.write("# edited")
    assert "function changed" in refusal(copy.folder, out, status=1)
    assert out.read_bytes() == before


def test_only_an_earlier_collection_is_replaced_unasked(copy, finished, out):
    assert "no [[measure]] table" in refusal(finished.folder, out, status=2)
    for _ in range(2):
        result_of("collect", copy.folder, out)
    for own in (copy.gauge, copy.file, copy.file.with_name("mine.py"), copy.data_file("ghost")):
        assert "never replaced" in refusal(copy.file, own, "--force", status=2)
    shutil.copy(copy.gauge, out)
    assert "--force" in refusal(copy.folder, out, status=2)
    result_of("collect", copy.folder, out, "--force")


@pytest.mark.parametrize("room", [1000, 20_000])
def test_a_full_disk_leaves_no_file(measured, out, room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        assert f"{out}: File too large" in refusal(measured.folder, out, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(out.parent.iterdir()) == []


def test_rows_are_not_held_in_memory_and_never_cast(tmp_path):
    def row(values):
        return {"g/a": Labelled(("row", "column"), values)}

    tracemalloc.start()
    with collecting(tmp_path / "out.h5") as rows:
        assert {rows.append(row(np.full(4096, n / 2))) for n in range(1000)} == {""}
        assert "g/a is complex128" in rows.append(row(np.full(4096, 1j)))
        assert "g/a is nothing" in rows.append({})
        rows.finish({}, {})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (tmp_path / "out.h5").stat().st_size / 10
    with h5py.File(tmp_path / "out.h5") as file:
        assert (file["g/a"][()] == np.arange(1000)[:, None] / 2).all()
