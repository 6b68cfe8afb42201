"""One set-up is one batch job, on a mock of several clusters."""

import errno
import itertools
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from mgsetup.config.file import load_setup
from mgsetup.jobs import slurm as launcher
from mgsetup.jobs.attempts import Attempts
from mgsetup.jobs.job import Job
from mgsetup.storage.documents import write_document
from tests.support.mock_slurm import MockSlurm, Record

FAST = {"poll_seconds": 0.1, "save_seconds": 1}


@pytest.fixture
def slurm(monkeypatch):
    monkeypatch.setattr(subprocess, "run", mock := MockSlurm())
    monkeypatch.setattr(launcher, "SAVING_SECONDS", 0.1)
    return mock


@contextmanager
def following(case, killed=False, **settings):
    """Yields after a first look at the queue. A `killed` follower leaves its job behind."""
    with pytest.MonkeyPatch.context() as patch:
        setup = load_setup(case.set(slurm=FAST | settings).file)
        with Attempts(Job(setup=setup)) as attempts:
            look(attempts)
            yield attempts
            if killed:
                patch.setattr(launcher._BatchJob, "end", lambda *arguments: None)


def look(attempts, times=1):
    count = itertools.count(1)
    attempts.wait(lambda status: next(count) >= times)


@pytest.mark.parametrize(
    ("environment", "options", "cluster"),
    [
        ("SQUEUE_ACCOUNT=a SQUEUE_QOS=q SQUEUE_PARTITION=p SCANCEL_STATE=RUNNING", "", "home"),
        ("SBATCH_ARRAY_INX=1,2 SBATCH_WAIT=1", "--wait --quiet --cluster-constraint=x", "home"),
        ("SBATCH_CLUSTERS=east", "", "east"),
        ("SLURM_CLUSTERS=east,west", "", "west"),
        ("SLURM_CLUSTERS=west", "-M east", "east"),
        ("", "-Meast", "east"),
        ("", "--cluster=west,east", "east"),
        ("", "--clusters all", "west"),
    ],
)
@pytest.mark.parametrize("mute", [[], ["sbatch"]], ids=["answer", "time-out"])
def test_one_job_is_followed_taken_over_and_cancelled(
    case, slurm, monkeypatch, environment, options, cluster, mute
):
    others = [name for name in slurm.clusters if name != cluster]
    slurm.records, slurm.mute = [Record(name, "101", "another") for name in others], [*mute]
    with monkeypatch.context() as shell:
        for pair in environment.split():
            shell.setenv(*pair.split("="))
        for _ in range(2):
            with following(case, killed=True, options=options.split()):
                assert slurm.active()[2:] == [(cluster, "101")]
    monkeypatch.setenv("SCANCEL_PARTITION", "p")
    with following(case, options=options.split()):
        assert slurm.submitted == 1
    assert slurm.active() == [(name, "101") for name in others]


def test_a_job_for_another_cluster_replaces_the_last(case, slurm):
    with following(case, killed=True, options=["-Meast"]):
        pass
    with following(case, killed=True, options=["-Mwest"]):
        assert slurm.active() == [("west", "101")]
    slurm.clusters.remove("west")
    assert "delete " in case.set(slurm=FAST).fails()


@pytest.mark.parametrize("options", [[], ["--clusters=east"]])
def test_a_job_that_a_sibling_runs_is_alive_until_it_ends_there(case, slurm, options):
    slurm.federated = True
    with following(case, killed=True, options=options):
        slurm.start_on_sibling("west")
    with following(case, options=options) as attempts:
        sibling = slurm.records.pop()  # Its controller is away.
        look(attempts, 3)
        slurm.records.append(sibling)
        look(attempts, 3)
        assert slurm.submitted == 1
        sibling.state = "TIMEOUT"
        look(attempts, 3)
        assert slurm.submitted == 2
        slurm.start_on_sibling("west")
    assert slurm.active() == []


def test_no_job_joins_one_that_cannot_be_cancelled(case, slurm):
    with following(case, killed=True):
        slurm.deaf = {"scancel"}
    assert "could not cancel Slurm job 101" in case.set(seed=2).fails()
    assert slurm.submitted == 1


def test_an_array_is_refused(case, slurm):
    assert "a set-up is one job" in case.set(slurm={"options": ["--array=1-4"]}).fails()
    assert slurm.submitted == 0


def test_the_latest_of_an_earlier_versions_jobs_is_taken_over(case, slurm):
    with following(case, killed=True, options=["-Meast"]) as attempts:
        write_document(case.folder / "mgsetup.slurm.json", attempts.job)
        slurm.records.append(Record("east", "102", slurm.records[0].name))
    with following(case, options=["-Meast"]):
        assert (slurm.active(), slurm.submitted) == ([("east", "102")], 1)


def test_stale_file_handles_cancel_no_job(case, slurm, monkeypatch):
    with following(case, killed=True):
        pass
    is_stale, read = itertools.cycle([True, True, False]), Path.read_bytes

    def read_over_nfs(path):
        if path.parent == case.folder and next(is_stale):
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", read_over_nfs)
    with following(case):
        assert (slurm.active(), slurm.submitted) == ([("home", "101")], 1)


def test_a_follower_that_has_lost_its_lock_leaves_the_job_to_the_next(case, slurm):
    with following(case):
        [claim] = case.folder.glob("mgsetup.slurm.lock.*")
        claim.unlink()
    assert slurm.active() == [("home", "101")]
