"""What the commands make of a gauge file that is packed, wrongly headed or unfit."""

import gzip
import struct

import h5py
import numpy as np
import pytest

from mgsetup.stages import gauge as gauge_stage
from tests.storage.formats import writers
from tests.storage.formats.fields import field, plaquette
from tests.support.case import STAGES, call, computed, contents, result_of


def refusal(*arguments):
    status, out, err = call(*arguments)
    assert (status, out) == (2, "")
    return err


def with_wrong_checksum(path, links):
    writers.milc(path, links)
    content = bytearray(path.read_bytes())
    content[90] ^= 1
    path.write_bytes(content)


def with_wrong_plaquette(path, links, writer=writers.openqcd):
    writer(path, links)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack("<d", 0.75)
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("write", "check"),
    [
        (with_wrong_checksum, "checksum"),
        (with_wrong_plaquette, "plaquette"),
        (lambda *file: with_wrong_plaquette(*file, writers.ddalphaamg), "plaquette"),
    ],
)
def test_every_command_offers_the_option_and_takes_it(case, write, check):
    write(case.gauge, field((4, 4, 4, 8)))
    out = case.gauge.with_name("mended.ildg")
    for command in [("inspect", case.gauge), ("convert", case.gauge, out), ("plan", case.file)]:
        message = refusal(*command)
        assert "--trust-links" in message and "trust_links = true" in message
        status, printed, _ = call(*command, "--trust-links")
        assert status == 0 and f"{check} is " in printed
    assert result_of("inspect", out)["plaquette"] == pytest.approx(plaquette(field((4, 4, 4, 8))))


def test_the_option_is_recorded_and_needed_in_every_run(case):
    with_wrong_checksum(case.gauge, case.links)
    assert "trust_links = true" in case.fails()
    assert any("although its checksum" in note for note in case.run(trust_links=True)["notes"])
    figures = case.manifest("gauge")["diagnostics"]
    assert figures["trust_links"] and "its checksum is" in figures["overruled"]

    before = contents(case.folder)
    assert "its checksum is" in case.set(trust_links=None).fails()
    assert "its checksum is" in refusal("plan", case.file)
    assert result_of("inspect", case.file)["stages"][0]["state"] == "stale"
    assert before.items() <= contents(case.folder).items()
    assert result_of("verify", case.folder)["ok"]
    assert computed(result_of(*case.command, "--trust-links")) == []
    case.gauge.unlink()
    assert "its checksum is" in case.fails()


def test_the_option_does_not_pass_links_that_are_not_unitary(case):
    with_wrong_checksum(case.gauge, 0.93 * case.links)
    assert "not unitary" in case.set(trust_links=True).fails()


def test_an_ensemble_is_planned_and_needs_the_option_for_the_bad_file_alone(campaign):
    campaign.set(gauge="cfgs/cfg_*.h5.gz")
    for number, write in enumerate([with_wrong_checksum, writers.hirep]):
        writers.gzipped(campaign.gauges / f"cfg_{number}.h5.gz", field((4, 4, 4, 8)), write)

    def plan(*flags):
        found = result_of("plan", campaign.file, *flags)
        return found, [each["status"] for each in found["configurations"]]

    assert plan()[1] == ["refused", "pending"]
    first, statuses = plan("--trust-links")
    assert statuses == ["pending", "pending"] and not campaign.output.exists()
    assert [stage["name"] for stage in first["stages"]] == STAGES
    size = sum(stage["bytes"] for stage in first["stages"])
    assert first["disk_bytes"] == first["new_disk_bytes"] == 2 * size

    assert campaign.run("--trust-links")["computed"] == ["cfg_0", "cfg_1"]
    last, statuses = plan("--trust-links")
    assert (statuses, last["new_disk_bytes"]) == (["done", "done"], 0)
    again = campaign.run(status=1)
    assert (again["computed"], again["failed"]) == ([], ["cfg_0"])
    assert "trust_links = true" in campaign.members()["cfg_0"].message


def test_the_plan_of_a_long_ensemble_opens_only_its_first_files(campaign, monkeypatch):
    monkeypatch.setattr("mgsetup.ensemble.preview.MOST_CHECKED", 1)
    assert "no file matches" in refusal("plan", campaign.file)
    campaign.gauge(2).write_text("no gauge file")
    assert "not a gauge file" in refusal("plan", campaign.file)
    campaign.add(1)
    plan = result_of("plan", campaign.policy(drop=["coarse"]).file)
    assert [each["status"] for each in plan["configurations"]] == ["pending", "pending"]
    kept = sum(stage["bytes"] for stage in plan["stages"] if "coarse" not in stage["name"])
    assert plan["disk_bytes"] == plan["new_disk_bytes"] == 2 * kept
    assert "the last 1 pending ones were not checked" in call("plan", campaign.file)[1]


def test_ranks_read_their_boxes_of_a_gzipped_file(case):
    with_wrong_checksum(case.gauge, case.links)
    case.gauge.write_bytes(gzip.compress(case.gauge.read_bytes()))
    result_of(*case.command, "--grid", "2x1x1x1", "--trust-links")
    figures = case.manifest("gauge")["diagnostics"]
    assert figures["plaquette"] == pytest.approx(plaquette(case.links), abs=1e-6)
    assert (
        figures["overruled"]
        == result_of("inspect", case.gauge, "--trust-links")["overruled"]["checksum"]
    )


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    ("where", "factor", "cause"),
    [
        (np.s_[:], 0.93, "not unitary"),
        (np.s_[-1], 0, "some links are zero"),
        (np.s_[:], np.nan, "not finite"),
    ],
)
def test_inspect_and_plan_object_as_a_run_would(case, where, factor, cause, large, monkeypatch):
    if large:
        monkeypatch.setattr(gauge_stage, "PREVIEW_BYTES", 0)
    stated = plaquette(case.links)
    case.links[where] *= factor
    case.write_gauge(case.links, plaquette=stated)
    assert cause in refusal("inspect", case.gauge)
    assert cause in refusal("plan", case.file)


def test_links_that_cannot_be_compressed_are_refused_before_any_stage(case):
    with h5py.File(case.gauge, "w") as file:
        file["gauge"] = case.links.astype(np.complex64)
    assert "links = 12 needs" in case.set(links=12).fails()
    assert not list(case.folder.glob("*/*"))
    assert "links = 12 needs" in refusal("plan", case.file)
    case.run(links="auto")
    assert "links = 12 needs" in case.set(links=12).fails()
    assert result_of("verify", case.folder)["ok"]


def test_a_built_in_time_sign_is_no_obstacle_to_compression(case):
    case.links[-1, :, :, :, 3] *= -1
    case.write_gauge(case.links)
    assert result_of("plan", case.set(links=12).file)["fits"]
