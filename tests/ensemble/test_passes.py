"""Passes with real workers on this machine."""

import os
import shutil
import signal
import threading
import time

import pytest

from mgsetup.ensemble.ledger import LEDGER_NAME
from mgsetup.storage.formats.write import write_gauge
from tests.reference.gauge import plaquette, random_links
from tests.support.campaign import running
from tests.support.case import ACTION, BACKEND, call, finish, flip_bit, result_of, toml, wait_for


def scramble(path):
    """Other bytes under the same size and time, so that whoever reads them fails."""
    before = path.stat()
    path.write_bytes(b"?" * before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_only_what_is_new_or_changed_is_set_up(campaign, monkeypatch):
    campaign.add(1, 2)
    assert campaign.policy(at_once=2).run()["computed"] == ["cfg_1", "cfg_2"]
    first = campaign.members()["cfg_1"]
    assert first.plaquette == pytest.approx(plaquette(random_links((4, 4, 4, 8), 1, 0.3)))
    assert first.bytes == sum(path.stat().st_size for path in first.folder.rglob("*.h5"))
    assert (first.attempts, first.iterations > 0, first.seconds > 0) == (1, True, True)

    with monkeypatch.context() as patch:
        patch.setattr("mgsetup.ensemble.survey.as_done", lambda *_: pytest.fail("looked"))
        assert campaign.policy(retries=1).run()["computed"] == []

    for path in [campaign.gauge(1), *campaign.folder(1).rglob("*.h5")]:
        scramble(path)
    flip_bit(campaign.output / LEDGER_NAME, 40)
    assert campaign.set(batch=2).run()["computed"] == []

    campaign.gauge(2).unlink()
    campaign.add(3)
    campaign.gauge(3).replace(campaign.gauge(1))
    assert campaign.run()["computed"] == ["cfg_1"]
    assert campaign.last_job(1)["gauge"] == "computed"
    assert list(campaign.states().items()) == [("cfg_1", "done"), ("cfg_2", "done")]

    for path in campaign.folder(1).glob("coarse-1/*/*.h5"):
        path.unlink()
    assert campaign.states()["cfg_1"] == "partial"
    assert campaign.run()["computed"] == ["cfg_1"]
    assert campaign.last_job(1)["transfer-1"] == "reused"

    assert campaign.set(action={"kappa": 0.12}).run()["computed"] == ["cfg_1"]
    assert campaign.states() == {"cfg_1": "done", "cfg_2": "waiting"}
    assert "its gauge file is gone" in campaign.members()["cfg_2"].message
    shutil.rmtree(campaign.folder(1))
    assert campaign.states()["cfg_1"] == "waiting"


def test_crashes_are_retried_within_a_limit_and_bad_input_is_not(campaign):
    campaign.add(1, 2, 3)
    flip_bit(campaign.gauge(1), -1001)
    campaign.crash(2, 1)
    campaign.crash(3, 2)
    result = campaign.policy(retries=1, at_once=2).run(status=1)
    assert result["failed"] == ["cfg_1", "cfg_3"]
    assert "2 failed: cfg_1, cfg_3" in result["log"].splitlines()[-1]
    members = campaign.members()
    assert [member.attempts for member in members.values()] == [1, 2, 2]
    assert "unitar" in members["cfg_1"].message
    assert "gave up after 2 attempts: the worker ended by signal 9" in members["cfg_3"].message
    assert campaign.last_job(2)["coarse-0"] == "reused"

    assert campaign.run(status=1)["failed"] == ["cfg_1", "cfg_3"]
    assert campaign.members() == members
    campaign.add(1)
    assert campaign.run(status=1)["computed"] == ["cfg_1"]
    assert campaign.run("--retry-failed")["computed"] == ["cfg_3"]


def test_a_time_out_is_retried_within_the_limit(campaign):
    campaign.add(1)
    campaign.hold(1)
    campaign.policy(retries=1, timeout_minutes=0.002).run(status=1)
    assert campaign.members()["cfg_1"].message.startswith("gave up after 2 attempts: timed out")


def test_a_growing_file_waits_for_the_next_pass(campaign):
    campaign.add(1)
    over = threading.Event()

    def keep_writing():
        while not over.wait(0.02):
            campaign.gauge(1).touch()

    (writer := threading.Thread(target=keep_writing)).start()
    try:
        campaign.policy(settle_seconds=1).run()
    finally:
        over.set()
        writer.join()
    member = campaign.members()["cfg_1"]
    assert (member.state, member.attempts) == ("waiting", 0)
    assert "being written" in member.message
    assert campaign.run()["computed"] == ["cfg_1"]


@pytest.mark.parametrize("kept", [0, 0.001, 0.5])
@pytest.mark.parametrize("kind", ["hdf5", "ildg", "nersc"])
def test_a_short_file_waits_once_unless_it_is_old(campaign, kind, kept):
    links = random_links((4, 4, 4, 8), 1, 0.3)
    for number in (1, 2):
        write_gauge(path := campaign.gauge(number), kind, (4, 4, 4, 8), [links], plaquette(links))
        os.truncate(path, int(kept * path.stat().st_size))
    os.utime(campaign.gauge(2), (0, time.time() - 7200))
    campaign.run(status=1)
    assert campaign.states() == {"cfg_1": "waiting", "cfg_2": "failed"}
    assert campaign.run(status=1)["failed"] == ["cfg_1", "cfg_2"]


def test_a_limited_number_run_at_once_and_passes_do_not_overlap(campaign):
    campaign.add(1, 2, 3)
    campaign.hold(1, 2)
    # Made-up names keep a real GPU out of it, and the workers fall back to the CPU.
    gpus = {"CUDA_VISIBLE_DEVICES": "GPU-left,GPU-right"}
    with running("ensemble", campaign.file, "--no-prefect", environment=gpus) as first:
        campaign.await_visit(1)
        campaign.await_visit(2)
        assert campaign.run()["skipped"]
        assert campaign.states() == {"cfg_1": "running", "cfg_2": "running", "cfg_3": "waiting"}
        assert "left out cfg_1: it is running" in call("clean", campaign.output)[1]
        campaign.release(2)
        campaign.await_visit(3)
        campaign.release(1)
        finish(first)
    used = [[visit["CUDA_VISIBLE_DEVICES"] for visit in campaign.visits(n)] for n in (1, 2, 3)]
    assert sorted(used[:2]) == [["GPU-left"], ["GPU-right"]] and used[2] == used[1]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 75), (signal.SIGKILL, -9)])
def test_a_stopped_or_killed_pass_is_continued(campaign, number, status):
    campaign.add(1, 2)
    campaign.hold(1)
    with running(*campaign.policy(at_once=1).command, "--no-prefect") as process:
        campaign.await_visit(1)
        process.send_signal(number)
        finish(process, status)
    wait_for(lambda: campaign.states() == {"cfg_1": "partial", "cfg_2": "waiting"})
    campaign.release(1)
    campaign.gauge(2).unlink()
    assert campaign.run()["computed"] == ["cfg_1"]
    assert campaign.last_job(1)["coarse-0"] == "reused"


def test_retention_and_clean(campaign):
    def kept():
        return {path.parent.parent.name for path in campaign.output.rglob("*.h5")}

    def size():
        return sum(path.stat().st_size for path in campaign.output.rglob("*.h5"))

    campaign.add(1)
    campaign.policy(drop=["ghost"]).run()
    assert "ghost" not in kept() and "coarse-0" in kept()
    campaign.policy(drop=["ghost", "coarse"])
    before, shown = size(), result_of("clean", campaign.file, "--dry-run")
    assert size() == before
    assert campaign.run()["computed"] == []
    assert before - size() == shown["bytes"] > 0
    assert not {"coarse-0", "coarse-1"} & kept()

    # New settings drop their own fields, and leave those of the old to `clean`.
    campaign.set(seed=2).run()
    assert len(list(campaign.output.glob("*/null-0/*/*.h5"))) == 2
    result_of("clean", campaign.output, "--drop", "gauge")
    # A set-up file stands for its own folder, though an ensemble's default folder holds that.
    (other := campaign.file.with_name("other.toml")).write_text(
        toml({"gauge": "cfgs/cfg_2.h5", "action": ACTION})
    )
    assert "cfg_2 is not a set-up folder" in call("clean", other, "--drop", "null")[2]
    assert len(list(campaign.output.glob("*/null-0/*/null-0.h5"))) == 1 and "gauge" not in kept()
    assert (campaign.states(), campaign.members()["cfg_1"].bytes) == ({"cfg_1": "done"}, size())
    assert call("clean", campaign.output, "--drop", "nul")[0] == 2


def test_an_unverified_set_up_keeps_its_fields(campaign):
    campaign.add(1)
    campaign.crash(1, 1)
    campaign.policy(retries=0, drop=["gauge"]).run(status=1)
    assert result_of("clean", campaign.file)["bytes"] == 0
    assert list(campaign.folder(1).glob("gauge/*/*.h5"))
    result_of("run", campaign.folder(1), "--no-prefect", "--backend", BACKEND)
    assert campaign.states() == {"cfg_1": "done"}
