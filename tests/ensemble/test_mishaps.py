"""What a pass makes of a wrong lattice, a failing machine and its own death."""

import errno
import os

import h5py
import pytest

from mgsetup.ensemble.ledger import CHANGES_NAME, LEDGER_NAME, Entry, read_ledger
from mgsetup.ensemble.ledger_writer import open_ledger
from mgsetup.ensemble.settings import load_ensemble
from tests.reference.gauge import random_links
from tests.support.campaign import running
from tests.support.case import LEVELS, finish


def test_a_file_of_another_lattice_fails_even_if_it_comes_first(campaign):
    campaign.add(2, 3)
    with h5py.File(campaign.gauge(1), "w") as file:
        file["gauge"] = random_links((4, 4, 4, 4), 1, 0.3)
    for _ in range(2):
        assert campaign.run(status=1)["failed"] == ["cfg_1"]
        message = campaign.members()["cfg_1"].message
        assert "is 4x4x4x4, and the ensemble's is 4x4x4x8" in message


FAULTS = {
    "full disk": f"OSError({errno.ENOSPC}, {os.strerror(errno.ENOSPC)!r})",
    "dead GPU": "RuntimeError('cudaErrorECCUncorrectable')",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failure_of_the_machine_is_tried_again_at_the_next_pass(campaign, tmp_path, fault):
    campaign.add(1)
    campaign.policy(retries=0)
    (tmp_path / "sitecustomize.py").write_text(
        "from mgsetup.storage import shards\n"
        f"def fail(*_): raise {FAULTS[fault]}\n"
        "shards.write_shard = fail\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", f"{tmp_path}:{os.environ['PYTHONPATH']}")
        assert campaign.run(status=1)["failed"] == ["cfg_1"]
    assert campaign.run()["computed"] == ["cfg_1"]

    with running(*campaign.command, environment={"PREFECT_HOME": str(tmp_path / "home")}) as idle:
        assert "1 of 1 done (0 new)" in finish(idle)[0]
    assert not (tmp_path / "home").exists()


def test_a_change_writes_one_line_and_survives_a_kill(campaign):
    ensemble, log = load_ensemble(campaign.file), campaign.output / CHANGES_NAME
    with open_ledger(ensemble) as ledger:
        ledger.begin({f"cfg_{n}": Entry(gauge=campaign.gauge(n)) for n in range(50)})
        whole = (campaign.output / LEDGER_NAME).read_bytes()
        ledger.update("cfg_7", state="failed", message="two\nlines")
        with log.open("a") as file:
            file.write('\n{"format_version": 1, "edi')
        ledger.update("cfg_8", attempts=3)
        assert (campaign.output / LEDGER_NAME).read_bytes() == whole
        assert read_ledger(campaign.output).entries == ledger.entries
        left = log.read_bytes()
        ledger.update("cfg_7", state="waiting")
    assert not log.exists()
    log.write_bytes(left)
    assert read_ledger(campaign.output).entries == ledger.entries


def test_a_set_up_that_was_verified_stays_listed_after_a_failing_pass(campaign):
    campaign.add(1)
    campaign.run()
    campaign.set(level=[{"block": [3, 3, 3, 3]}]).run(status=1)
    campaign.gauge(1).unlink()
    campaign.set(level=LEVELS).run()
    assert campaign.states() == {"cfg_1": "done"}


def test_a_changed_table_or_function_file_is_noticed(campaign):
    def measured(factor, **table):
        function = f"def scale(*_):\n    print('a word from scale')\n    return {{'x': {factor}}}\n"
        if not file.exists() or file.read_text() != function:
            file.write_text(function)
        table |= {"name": "own", "source": "point", "function": "own.py:scale"}
        result = campaign.set(checkpoints="results", measure=[table]).run()
        assert ("a word from scale" in result["log"]) == bool(result["computed"])
        return result["computed"]

    campaign.add(1)
    file = campaign.file.with_name("own.py")
    assert measured(1.0, tolerance=1e-2) == ["cfg_1"]
    assert measured(1.0, tolerance=1e-2) == []
    assert measured(2.0, tolerance=1e-2) == ["cfg_1"]
    assert measured(2.0, tolerance=1e-3) == ["cfg_1"]


def test_a_file_that_kills_its_reader_costs_no_other_configuration(campaign):
    campaign.add(1, 2)
    campaign.gauge(2).with_suffix(".fatal").touch()
    result = campaign.policy(at_once=1, retries=1).run(status=1)
    assert (result["computed"], result["failed"]) == (["cfg_1"], ["cfg_2"])
